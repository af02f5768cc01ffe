"""A graph whose nodes have been looked up and checked once, to be run many times."""

import contextvars
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.numerics.faults import Place
from touchstone.numerics.floats import widen
from touchstone.numerics.refusals import Refused, refusing, require
from touchstone.numerics.values import Value
from touchstone.oracle.graph.nodes import KernelNode, SchemaNode, VendorNode
from touchstone.oracle.graph.operators import control_flow, table
from touchstone.oracle.graph.operators.family import Operator
from touchstone.oracle.graph.protos import (
    ABSENT,
    Typed,
    instantiate,
    named_subgraphs,
    read_attributes,
    read_constant,
)
from touchstone.oracle.graph.steps import Hook, InnerSteps, Step

# Every evaluator in this thread calls this before each node. To end a long run, the function may
# raise a BaseException. An Exception would count as a refusal.
WATCHDOG = contextvars.ContextVar[Callable[[], None]]("watchdog", default=lambda: None)

# An initializer of the main graph with at least this many elements counts as a weight, and is read
# only when a node needs it.
_SMALLEST_WEIGHT = 2**14

_FunctionName: TypeAlias = tuple[str, str, str]  # Its domain, name and overload.


@dataclasses.dataclass(frozen=True)
class _Library:
    """What gives a node its meaning: the imported opsets, and the model's functions."""

    opsets: Mapping[str, int]
    functions: Mapping[_FunctionName, onnx.FunctionProto]
    callers: tuple[_FunctionName, ...] = ()


@dataclasses.dataclass(frozen=True)
class Frame:
    """The state of one run of one graph: the values that are alive, and the hook to call."""

    values: dict[str, Typed]
    hook: Hook | None
    depth: int


class PreparedGraph:
    """A main graph, a subgraph or a function's body.

    Attributes:
        constants: The initializers that are not among the `weights`.
        weights: The large initializers, which have not been read.
        nodes: In the order in which to run them.
    """

    def __init__(self, proto: onnx.GraphProto, library: _Library, home: Place = ()) -> None:
        self.proto = proto
        self.inputs = [info.name for info in proto.input]
        self.outputs = [info.name for info in proto.output]
        self._captures = set(graphs.captures(proto))
        self.weights = {
            tensor.name: tensor
            for tensor in proto.initializer
            if not home
            and math.prod(tensor.dims) >= _SMALLEST_WEIGHT
            and tensor.name not in self.outputs
        }
        self.constants = {
            **{
                t.name: read_initializer(t.name, t)
                for t in proto.initializer
                if t.name not in self.weights
            },
            **{t.values.name: read_initializer(t.values.name, t) for t in proto.sparse_initializer},
        }
        self.nodes = [PreparedNode(node, library, (*home, i)) for i, node in enumerate(proto.node)]
        if self.weights and not self._captures:
            self.nodes = list(_defer_weight_nodes(self.nodes, self.weights, self.constants))

        last_use = {name: node for node in self.nodes for name in (*node.reads, *node.outputs)}
        for name in last_use.keys() - self.outputs:
            last_use[name].ends.append(name)

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "PreparedGraph":
        functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        _require_every_operator(model, functions)
        return cls(model.graph, _Library(_versions(model.opset_import), functions))

    def start(self, arguments: Mapping[str, Typed], outer: Frame) -> Frame:
        if undefined := self._captures - outer.values.keys():
            raise Refused(f"{min(undefined)!r} is used before anything defines it")
        captured = {name: outer.values[name] for name in self._captures}
        WATCHDOG.get()()  # A loop's body may have no node.
        return Frame({**captured, **self.constants, **arguments}, outer.hook, outer.depth)

    def run(self, arguments: Sequence[Typed], outer: Frame) -> list[Typed]:
        """Runs a subgraph or a function's body, neither of which has weights."""
        frame = self.start(dict(zip(self.inputs, arguments, strict=False)), outer)
        for node in self.nodes:
            inputs = node.read(frame)
            node.write(node.hooked(inputs, node.compute(inputs, frame), frame), frame)
        return [frame.values[name] for name in self.outputs]


class PreparedNode:
    """One node of a prepared graph.

    Attributes:
        operator: None for a call of one of the model's functions.
        ends: The values that no later node reads.
        is_plain: Whether it has no subgraph and no inner steps, so that `compute` calls no hook.
        makes_weights: Whether it computes from weights and constants alone.
    """

    def __init__(self, proto: onnx.NodeProto, library: _Library, place: Place) -> None:
        self.place = place
        self._proto = proto
        self.inputs = list(proto.input)
        self.outputs = list(proto.output)
        domain = _canonical(proto.domain)
        self._opset = library.opsets.get(domain, 0)
        operator = f"{domain}.{proto.op_type}" if domain else proto.op_type
        name = proto.name or next(filter(None, proto.output), "")
        self._label = f"node {name!r} ({operator}, opset {self._opset})"
        self.operator: Operator | None = None
        self.reads = graphs.names_read(proto)
        self.ends: list[str] = []
        self.is_plain = self.makes_weights = False
        with refusing(self._label):
            self._evaluate = self._prepare(domain, library)

    def read(self, frame: Frame) -> list[Typed]:
        WATCHDOG.get()()
        return [frame.values[name] if name else ABSENT for name in self.inputs]

    def compute(self, inputs: Sequence[Typed], frame: Frame) -> list[Typed]:
        try:
            outputs = self._evaluate(inputs, frame)
            return [outputs[i] if name else ABSENT for i, name in enumerate(self.outputs)]
        except Exception:
            with refusing(self._label):  # To enter it for every node would cost as the node does.
                raise

    def write(self, outputs: Sequence[Typed], frame: Frame) -> None:
        frame.values.update(zip(self.outputs, outputs, strict=True))
        for name in self.ends:
            frame.values.pop(name, None)

    def hooked(self, inputs: Sequence[Typed], outputs: list[Typed], frame: Frame) -> list[Typed]:
        """Calls the frame's hook on this node, and gives the outputs that the hook returns."""
        if frame.hook is None:
            return outputs
        # A step may outlive the run, so it keeps hold of what its subgraphs read.
        unhooked = Frame({name: frame.values[name] for name in self.reads}, None, frame.depth)

        def compute(values: Sequence[Value]) -> list[Value]:
            with np.errstate(all="ignore"):
                return [item.value for item in self.compute(_replace(inputs, values), unhooked)]

        step = Step(
            node=self._proto,
            opset=self._opset,
            inputs=[item.value for item in inputs],
            outputs=[item.value for item in outputs],
            input_dtypes=[item.dtype for item in inputs],
            output_dtypes=[item.dtype for item in outputs],
            depth=frame.depth,
            compute=compute,
            place=self.place,
            operator=self.operator,
        )
        values = frame.hook(step)
        return outputs if values is step.outputs else _replace(outputs, values)

    def _prepare(
        self, domain: str, library: _Library
    ) -> Callable[[Sequence[Typed], Frame], list[Typed]]:
        node = self._proto
        called = (node.domain, node.op_type, node.overload)
        if function := library.functions.get(called):
            require(called not in library.callers, "the function calls itself")
            opsets = {**library.opsets, **_versions(function.opset_import)}
            inner = _Library(opsets, library.functions, (*library.callers, called))
            body = PreparedGraph(instantiate(function, node), inner, self.place)
            omitted = [ABSENT] * len(body.inputs)
            return lambda inputs, frame: body.run(
                [*inputs, *omitted], Frame({}, frame.hook, frame.depth + 1)
            )

        schema, self.operator = table.find(domain, node.op_type, self._opset)
        if not schema:
            return self._with_steps(VendorNode(node, self.operator))
        if self.operator not in control_flow.OPERATORS:
            return self._with_steps(SchemaNode(node, schema, library.opsets, self.operator))

        kernel, attributes = self.operator.kernel, read_attributes(node, schema)
        prepared = {
            name: PreparedGraph(graph, library, (*self.place, name))
            for name, graph in named_subgraphs(node)
        }

        def run_subgraphs(inputs: Sequence[Typed], frame: Frame) -> list[Typed]:
            inner = Frame(frame.values, frame.hook, frame.depth + 1)
            bodies = {
                name: control_flow.Body(graph.proto, functools.partial(graph.run, outer=inner))
                for name, graph in prepared.items()
            }
            return list(kernel(*inputs, **attributes | bodies))

        return run_subgraphs

    def _with_steps(self, node: KernelNode) -> Callable[[Sequence[Typed], Frame], list[Typed]]:
        self.is_plain = not node.takes_steps
        if self.is_plain:
            return lambda inputs, _: node(inputs)
        return lambda inputs, frame: node(
            inputs,
            InnerSteps(self._proto, self.place, node.call(inputs), frame.hook, frame.depth + 1),
        )


def read_initializer(name: str, stored: onnx.TensorProto | onnx.SparseTensorProto) -> Typed:
    with refusing(f"initializer {name!r}"):
        return read_constant(stored)


def _defer_weight_nodes(
    nodes: Sequence[PreparedNode], weights: Collection[str], constants: Collection[str]
) -> Iterator[PreparedNode]:
    """Moves each node that computes from weights alone to just before its first reader.

    Quantisers put all such nodes first, which would hold every dequantised weight in memory.
    """
    heavy, fixed = set(weights), {*weights, *constants}
    waiting: dict[str, PreparedNode] = {}

    def due(names: Sequence[str]) -> list[PreparedNode]:
        found, names = set(), list(names)
        while names:
            if maker := waiting.pop(names.pop(), None):
                found.add(maker)
                names += [*maker.reads, *maker.outputs]
        return sorted(found, key=lambda node: node.place)

    for node in nodes:
        if fixed.issuperset(node.reads):
            fixed.update(node.outputs)
            node.makes_weights = not heavy.isdisjoint(node.reads)
        if node.makes_weights:
            heavy.update(node.outputs)
            waiting |= dict.fromkeys(filter(None, node.outputs), node)
        else:
            yield from (*due(node.reads), node)
    yield from due([*waiting])


def _require_every_operator(model: onnx.ModelProto, functions: Collection[_FunctionName]) -> None:
    """Refuses a model with several unknown operators by naming them all, not only the first."""
    missing = {
        f"{domain}.{node.op_type}".removeprefix("."): None
        for node in graphs.all_nodes(model)
        if table.is_missing(domain := _canonical(node.domain), node.op_type)
        and (node.domain, node.op_type, node.overload) not in functions
    }
    require(
        len(missing) < 2, f"these operators have not been audited: {', '.join(sorted(missing))}"
    )


def _replace(originals: Sequence[Typed], values: Sequence[Value]) -> list[Typed]:
    return [
        original if value is original.value else Typed(widen(value), original.type)
        for original, value in zip(originals, values, strict=True)
    ]


def _canonical(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _versions(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_canonical(opset.domain): opset.version for opset in imports}
