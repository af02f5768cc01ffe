"""Finds the nodes of an ONNX model in which a fault can be planted, and runs it with faults."""

import collections
import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence

import onnx

from touchstone.cases import graphs, traits
from touchstone.numerics.fault_runs import Hook
from touchstone.numerics.faults import NodeRun, Place, Site
from touchstone.numerics.values import Value, Values
from touchstone.oracle.graph import evaluator, operations
from touchstone.oracle.graph.evaluator import Evaluator, Follower, Step
from touchstone.oracle.graph.protos import instantiate, named_subgraphs


class _Depends(enum.IntEnum):
    ON_NOTHING = 0
    ON_SIZES = 1
    ON_VALUES = 2


@dataclasses.dataclass(eq=False)
class _TracedValue:
    depends: _Depends
    sources: Sequence["_TracedValue"] = ()
    maker: Place | None = None


@dataclasses.dataclass(frozen=True)
class _TracedNode:
    proto: onnx.NodeProto
    reads: Mapping[int, _TracedValue]
    results: Sequence[_TracedValue]
    guard: _Depends  # What the choice to run this node depends on.


class FaultyGraph:
    """A `FaultyModel`, with the nodes of its subgraphs and functions. `fed` names its inputs."""

    def __init__(self, graph: Evaluator, fed: Collection[str]) -> None:
        self._evaluator, model = graph, graph.model
        self._fed = {info.name for info in model.graph.input} & {*fed}  # An export may drop inputs.
        self.weights = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._nodes: dict[Place, _TracedNode] = {}
        scope = {name: _TracedValue(_Depends.ON_VALUES) for name in self._fed}
        outputs = self._walk(model.graph, (), scope, _Depends.ON_NOTHING)
        self.sites: Mapping[Place, Site] = dict(self._sites(outputs))
        self.fixed_outputs: Collection[str] = {
            info.name
            for info, value in zip(model.graph.output, outputs, strict=True)
            if value.depends is not _Depends.ON_VALUES
        }

    def run_wide(self, inputs: Values, hook: Hook) -> Values:
        return self.run_together(inputs, hook, ())[0]

    def run_together(
        self, inputs: Values, hook: Hook | None, faulty: Sequence[tuple[Place, Hook]]
    ) -> tuple[Values, Sequence[Callable[[], Values]]]:
        outputs, results = self._evaluator.run_together(
            {name: inputs[name] for name in self._fed},
            _on_steps(hook) if hook else None,
            [_faulty_at(place, each) for place, each in faulty],
        )
        return outputs.wide(), results

    def _sites(self, outputs: Sequence[_TracedValue]) -> Iterator[tuple[Place, Site]]:
        live, waiting = set(outputs), list(outputs)
        while waiting:
            new = set(waiting.pop().sources) - live
            live |= new
            waiting += new
        for place, node in self._nodes.items():
            used = tuple(i for i, value in enumerate(node.results) if value in live)
            varying = {i: x.maker for i, x in node.reads.items() if x.depends is _Depends.ON_VALUES}
            # Exporters choose by rank or size between a value and a view of it.
            is_view = node.proto.op_type in ("Constant", "Identity", "Squeeze")
            is_optional = node.guard > (_Depends.ON_SIZES if is_view else _Depends.ON_NOTHING)
            if used and (varying or is_optional):
                is_last = not set(outputs).isdisjoint(node.results)
                label, role = graphs.describe(node.proto), traits.of(node.proto.op_type).role
                yield place, Site(label, varying, used, is_last, is_optional, role)

    def _walk(
        self,
        graph: onnx.GraphProto,
        home: Place,
        scope: MutableMapping[str, _TracedValue],
        guard: _Depends,
    ) -> list[_TracedValue]:
        def value(name: str) -> _TracedValue:
            return scope.get(name) or _TracedValue(_Depends.ON_NOTHING)

        for index, node in enumerate(graph.node):
            place, inputs = (*home, index), [value(name) for name in node.input]
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                arguments = dict(zip(function.input, inputs, strict=False))
                results = self._walk(instantiate(function, node), place, arguments, guard)
            elif any(named_subgraphs(node)):
                results = self._control(node, place, inputs, scope, guard)
            else:
                reads = {i: x for i, x in enumerate(inputs) if i != traits.of(node.op_type).unread}
                sizes = [min(x.depends, _Depends.ON_SIZES) for x in inputs]
                made = _made_from([*reads.values()], *sizes)
                results = [dataclasses.replace(made, maker=place) for _ in node.output]
                self._nodes[place] = _TracedNode(node, reads, results, guard)
            scope.update((n, y) for n, y in zip(node.output, results, strict=False) if n)
        return [value(info.name) for info in graph.output]

    def _control(
        self,
        node: onnx.NodeProto,
        place: Place,
        inputs: Sequence[_TracedValue],
        scope: MutableMapping[str, _TracedValue],
        guard: _Depends,
    ) -> list[_TracedValue]:
        deciding = {"If": inputs[:1], "Loop": inputs[:2]}.get(node.op_type, inputs)
        guard = _made_from(deciding, guard).depends
        bodies = []
        for name, graph in named_subgraphs(node):
            # A value that one iteration passes to the next may depend on the model's inputs, even
            # if it starts as a constant.
            own = {info.name: _TracedValue(_Depends.ON_VALUES) for info in graph.input}
            if node.op_type == "Loop":
                counter, condition = (info.name for info in graph.input[:2])
                own |= {counter: _TracedValue(guard), condition: _TracedValue(_Depends.ON_NOTHING)}
            inner = collections.ChainMap(own, scope)
            bodies.append(self._walk(graph, (*place, name), inner, guard))
        if node.op_type == "If":
            return [_made_from([*inputs, *pair]) for pair in zip(*bodies, strict=True)]
        return [_made_from([*inputs, *bodies[0]]) for _ in node.output]


def _faulty_at(place: Place, hook: Hook) -> Follower:
    return Follower(_on_steps(hook), place, acts_on=lambda node: node.place == place)


def _on_steps(hook: Hook) -> evaluator.Hook:
    def on_step(step: Step) -> list[Value]:
        node = NodeRun(
            step.place,
            step.inputs,
            step.outputs,
            step.input_dtypes,
            step.output_dtypes,
            step.compute,
            functools.partial(operations.decides, step),
            step.node.input,
        )
        return list(hook(node))

    return on_step


def _made_from(sources: Sequence[_TracedValue], *least: _Depends) -> _TracedValue:
    return _TracedValue(max([_Depends.ON_NOTHING, *least, *(x.depends for x in sources)]), sources)
