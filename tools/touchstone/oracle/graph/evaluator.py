"""Evaluates an ONNX model in float64, keeping track of the type that each value is declared as."""

import collections
import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.values import Value, Values, leaves
from touchstone.oracle.graph import control_flow
from touchstone.oracle.graph.attributes import read_attributes, read_constant
from touchstone.oracle.graph.errors import Refused, require
from touchstone.oracle.graph.functions import instantiate, subgraphs
from touchstone.oracle.graph.nodes import KernelNode, SchemaNode, VendorNode
from touchstone.oracle.graph.operators import table
from touchstone.oracle.graph.operators.family import Operator
from touchstone.oracle.graph.steps import Hook, InnerSteps, Place, Step
from touchstone.oracle.graph.types import ABSENT, Type, Typed, narrow, wide_dtype, widen

__all__ = ["WATCHDOG", "Evaluator", "Hook", "Place", "Step"]

# Called before every node, by any evaluator in this thread. To end a long run it may raise, though
# not an Exception, which would count as a refusal.
WATCHDOG = contextvars.ContextVar[Callable[[], None]]("watchdog", default=lambda: None)

_FunctionName: TypeAlias = tuple[str, str, str]  # Its domain, name and overload.


class Evaluator:
    """A model that is prepared once and run many times. Whatever it cannot answer is `Refused`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        _require_every_operator(model, functions)
        self._graph = _PreparedGraph(
            model.graph, _Library(_versions(model.opset_import), functions)
        )
        self._input_types = {}
        for info in model.graph.input:
            with _refusing(f"input {info.name!r}"):
                self._input_types[info.name] = Type.from_proto(info.type)

    def run(self, inputs: Values, hook: Hook | None = None) -> Values:
        """The graph's outputs, rounded to their declared types."""
        return {
            name: narrow(value, type_.dtype) if type_ else None
            for name, (value, type_) in self._run(inputs, hook).items()
        }

    def run_wide(self, inputs: Values, hook: Hook | None = None) -> Values:
        """The graph's outputs, with floats left in float64."""
        return {name: output.value for name, output in self._run(inputs, hook).items()}

    def _run(self, inputs: Values, hook: Hook | None) -> dict[str, Typed]:
        for name in inputs:
            require(name in self._input_types, f"the model has no input {name!r}")
        arguments = [self._argument(name, inputs) for name in self._input_types]
        with np.errstate(all="ignore"):  # Infinities and NaN are results like any other.
            outputs = self._graph.run(arguments, _Frame({}, hook, depth=0))
        for info, output in zip(self._graph.proto.output, outputs, strict=True):
            if element := info.type.tensor_type.elem_type:
                declared = onnx.helper.tensor_dtype_to_np_dtype(element)
                require(
                    output.dtype == declared,
                    f"output {info.name!r} is declared as {declared} but is {output.dtype}",
                )
        return dict(zip(self._graph.outputs, outputs, strict=True))

    def _argument(self, name: str, inputs: Values) -> Typed:
        type_ = self._input_types[name]
        if name not in inputs and name in self._graph.constants:
            return self._graph.constants[name]
        require(name in inputs or "optional_type" in type_.containers, f"input {name!r} is missing")
        value = widen(inputs.get(name))
        for label, tensor in leaves({name: value}):
            require(
                tensor.dtype == wide_dtype(type_.dtype),
                f"input {label!r} is not of its declared type, {type_.dtype}",
            )
        return Typed(value, type_)


@dataclasses.dataclass(frozen=True)
class _Library:
    """What gives a node its meaning: the imported opsets, and the model's functions."""

    opsets: Mapping[str, int]
    functions: Mapping[_FunctionName, onnx.FunctionProto]
    callers: tuple[_FunctionName, ...] = ()


@dataclasses.dataclass(frozen=True)
class _Frame:
    """One run of one graph."""

    values: Mapping[str, Typed]
    hook: Hook | None
    depth: int


class _PreparedGraph:
    def __init__(self, proto: onnx.GraphProto, library: _Library, home: Place = ()) -> None:
        self.proto = proto
        self.inputs = [info.name for info in proto.input]
        self.outputs = [info.name for info in proto.output]
        self.captures = set(graphs.captures(proto))
        self.constants = {}
        initializers: list[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]] = [
            *((tensor.name, tensor) for tensor in proto.initializer),
            *((tensor.values.name, tensor) for tensor in proto.sparse_initializer),
        ]
        for name, stored in initializers:
            with _refusing(f"initializer {name!r}"):
                self.constants[name] = read_constant(stored)
        self._nodes = [_Node(node, library, (*home, i)) for i, node in enumerate(proto.node)]

        last_use = {
            name: index
            for index, node in enumerate(self._nodes)
            for name in (*node.reads, *node.outputs)
        }
        self._dead_after = collections.defaultdict(list)
        for name in last_use.keys() - self.outputs:
            self._dead_after[last_use[name]].append(name)

    def run(self, arguments: Sequence[Typed], outer: _Frame) -> list[Typed]:
        if undefined := self.captures - outer.values.keys():
            raise Refused(f"{min(undefined)!r} is used before anything defines it")
        values = {name: outer.values[name] for name in self.captures} | self.constants
        values.update(zip(self.inputs, arguments, strict=False))
        frame = _Frame(values, outer.hook, outer.depth)
        watchdog = WATCHDOG.get()
        watchdog()  # A loop's body may have no node.
        for index, node in enumerate(self._nodes):
            watchdog()
            inputs = [values[name] if name else ABSENT for name in node.inputs]
            values.update(zip(node.outputs, node.run(inputs, frame), strict=True))
            for name in self._dead_after[index]:
                values.pop(name, None)
        return [values[name] for name in self.outputs]


class _Node:
    def __init__(self, proto: onnx.NodeProto, library: _Library, place: Place) -> None:
        self._place = place
        self._proto = proto
        self.inputs = list(proto.input)
        self.outputs = list(proto.output)
        domain = _canonical(proto.domain)
        self._opset = library.opsets.get(domain, 0)
        operator = f"{domain}.{proto.op_type}" if domain else proto.op_type
        name = proto.name or next(filter(None, proto.output), "")
        self._label = f"node {name!r} ({operator}, opset {self._opset})"
        self._operator: Operator | None = None
        self.reads = graphs.names_read(proto)
        with _refusing(self._label):
            self._evaluate = self._prepare(domain, library)

    def run(self, inputs: Sequence[Typed], frame: _Frame) -> list[Typed]:
        outputs = self._outputs(inputs, frame)
        if frame.hook is None:
            return outputs
        # A step may outlive the run, so it keeps hold of what its subgraphs read.
        unhooked = _Frame({name: frame.values[name] for name in self.reads}, None, frame.depth)

        def compute(values: Sequence[Value]) -> list[Value]:
            with np.errstate(all="ignore"):
                return [item.value for item in self._outputs(_replace(inputs, values), unhooked)]

        step = Step(
            node=self._proto,
            opset=self._opset,
            inputs=[item.value for item in inputs],
            outputs=[item.value for item in outputs],
            input_dtypes=[item.dtype for item in inputs],
            output_dtypes=[item.dtype for item in outputs],
            depth=frame.depth,
            compute=compute,
            place=self._place,
            operator=self._operator,
        )
        return _replace(outputs, frame.hook(step))

    def _outputs(self, inputs: Sequence[Typed], frame: _Frame) -> list[Typed]:
        with _refusing(self._label):
            outputs = self._evaluate(inputs, frame)
            return [outputs[i] if name else ABSENT for i, name in enumerate(self.outputs)]

    def _prepare(
        self, domain: str, library: _Library
    ) -> Callable[[Sequence[Typed], _Frame], list[Typed]]:
        node = self._proto
        called = (node.domain, node.op_type, node.overload)
        if function := library.functions.get(called):
            require(called not in library.callers, "the function calls itself")
            opsets = {**library.opsets, **_versions(function.opset_import)}
            inner = _Library(opsets, library.functions, (*library.callers, called))
            body = _PreparedGraph(instantiate(function, node), inner, self._place)
            omitted = [ABSENT] * len(body.inputs)
            return lambda inputs, frame: body.run(
                [*inputs, *omitted], _Frame({}, frame.hook, frame.depth + 1)
            )

        schema, self._operator = table.find(domain, node.op_type, self._opset)
        kernel = self._operator.kernel
        if not schema:
            return self._with_steps(VendorNode(node, self._operator))
        if self._operator not in control_flow.OPERATORS:
            return self._with_steps(SchemaNode(node, schema, library.opsets, kernel))

        attributes = read_attributes(node, schema)
        prepared = {
            name: _PreparedGraph(graph, library, (*self._place, name))
            for name, graph in subgraphs(node)
        }

        def run_subgraphs(inputs: Sequence[Typed], frame: _Frame) -> list[Typed]:
            inner = _Frame(frame.values, frame.hook, frame.depth + 1)
            bodies = {
                name: control_flow.Body(graph.proto, functools.partial(graph.run, outer=inner))
                for name, graph in prepared.items()
            }
            return list(kernel(*inputs, **attributes | bodies))

        return run_subgraphs

    def _with_steps(self, node: KernelNode) -> Callable[[Sequence[Typed], _Frame], list[Typed]]:
        if not node.takes_steps:
            return lambda inputs, _: node(inputs)
        return lambda inputs, frame: node(
            inputs,
            InnerSteps(self._proto, self._place, node.call(inputs), frame.hook, frame.depth + 1),
        )


def _require_every_operator(model: onnx.ModelProto, functions: Collection[_FunctionName]) -> None:
    """Names all that are missing, where the first node to fail would name only its own."""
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


@contextlib.contextmanager
def _refusing(subject: str) -> Iterator[None]:
    """Turns any failure into a refusal that names its subject."""
    try:
        yield
    except Refused as refusal:
        raise type(refusal)(f"{subject}: {refusal}") from refusal
    except Exception as error:
        raise Refused(f"{subject}: {type(error).__name__}: {error}") from error
