"""Converts a model, for the shapes of one input set, into one that PopART can load.

What is known before the model runs is folded, since PopART needs shapes, axes and bounds as
constants. An output is never folded: a pass would then be ours, and not PopART's.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import onnx
from onnx import helper, numpy_helper

from touchstone.cases import graphs
from touchstone.cases.rewriting import Unfit
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.functions import instantiate
from touchstone.popart import folding, functions, old_forms
from touchstone.popart.graph import DeviceGraph, Scope, Type, infer
from touchstone.popart.nodes import STANDARD_DOMAINS, needed, opset_of
from touchstone.popart.operators import NEWEST_OPSET, OLDEST_OPSET, PARAMETERS, VERSIONS
from touchstone.popart.workarounds import table as workarounds

# Lowers a node that has bodies, given its scope and opset.
LowerBodies: TypeAlias = Callable[["Lowering", onnx.NodeProto, Scope, int], None]

_LARGEST_FIXED_INPUT = 64
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclasses.dataclass(frozen=True)
class Lowered:
    """A converted graph.

    Attributes:
        fixed: The inputs whose values became constants in it.
        expanded: The operators that it has only as the simpler ones that they stand for.
        reworked: The operators that PopART would not have taken as they were.
        output_types: As the source model has them, before any narrowing.
    """

    graph: onnx.GraphProto
    opset: int
    fixed: frozenset[str]
    expanded: frozenset[str]
    reworked: frozenset[str]
    output_types: dict[str, Type]
    weight_bytes: int


class _NeedsValues(Exception):
    def __init__(self, inputs: frozenset[str]) -> None:
        self.inputs = inputs


def lower(
    model: onnx.ModelProto,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    known: Mapping[str, Type],
    lower_bodies: LowerBodies,
) -> Lowered:
    """Raises Unfit. `known` stands in where ONNX cannot infer the shape of an output."""
    if opset_of(model) < OLDEST_OPSET:
        raise Unfit(f"PopART has no opset {opset_of(model)}, nor any below {OLDEST_OPSET}")
    fixed: frozenset[str] = frozenset()
    while True:
        try:
            return Lowering(model, inputs, known, fixed, lower_bodies).run(outputs)
        except _NeedsValues as need:
            fixed |= need.inputs


class Lowering:
    """One attempt at a model, with the inputs in `fixed` taken for constants."""

    def __init__(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, Tensor],
        known: Mapping[str, Type],
        fixed: frozenset[str],
        lower_bodies: LowerBodies,
    ) -> None:
        self._lower_bodies = lower_bodies
        self._model, self._inputs, self._known, self._fixed = model, inputs, dict(known), fixed
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        names = [*inputs, *(tensor.name for tensor in model.graph.initializer)]
        names += [name for node in model.graph.node for name in node.output]
        self._scope = {name: name for name in names}  # The main graph keeps its names.
        # For each tensor that is not a constant: the inputs that it depends on.
        self._sources: dict[str, frozenset[str]] = {}
        self.graph = DeviceGraph(min(opset_of(model), NEWEST_OPSET), names)
        self.expanded: set[str] = set()
        self._reworked: set[str] = set()

    def run(self, outputs: Sequence[str]) -> Lowered:
        graph, source = self.graph, self._model.graph
        for name, value in self._inputs.items():
            if name in self._fixed:
                graph.define(name, value)
            else:
                graph.types[name], self._sources[name] = Type.of(value), frozenset([name])
        self.define_initializers(source, self._scope)
        self.walk(source.node, outputs, self._scope, opset_of(self._model))
        for name in outputs:
            if name in graph.constants:
                maker = next((n.op_type for n in source.node if name in n.output), "the model")
                raise Unfit(
                    f"the output {name!r} of {maker} is known before it runs, which leaves PopART "
                    "nothing to compute"
                )
        nodes = needed(graph.nodes, outputs)
        read = {name for node in nodes for name in graphs.names_read(node)} | set(outputs)
        fed = [name for name in self._inputs if name in read and name not in self._fixed]
        proto = graph.proto(source.name or "main", nodes, fed, outputs)
        weights = {name: value for name, value in graph.initializers.items() if name in read}
        for name, value in weights.items():
            proto.initializer.add().CopyFrom(numpy_helper.from_array(value, name))
        types = {name: graph.types[name] for name in outputs}
        size = sum(value.nbytes for value in weights.values())
        changes = self._fixed, frozenset(self.expanded), frozenset(self._reworked)
        return Lowered(proto, graph.opset, *changes, types, size)

    def define_initializers(self, source: onnx.GraphProto, scope: Scope) -> None:
        if source.sparse_initializer:
            raise Unfit("PopART has no sparse initializers")
        for tensor in source.initializer:
            if scope is not self._scope or tensor.name not in self._inputs:  # Else only a default.
                self.graph.define(self.rename(tensor.name, scope), numpy_helper.to_array(tensor))

    def rename(self, name: str, scope: Scope) -> str:
        if name and name not in scope:
            scope[name] = self.graph.fresh_name(name)
        return scope[name] if name else ""

    def walk(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope, opset: int
    ) -> None:
        """Lowers those of a graph's or a function's nodes that its `outputs` need."""
        for source in needed(nodes, outputs):
            node = onnx.NodeProto()
            node.CopyFrom(source)
            for name in set(source.input) - scope.keys() - {""}:
                raise Unfit(f"{source.op_type} reads {name!r}, which nothing before it gives")
            node.input[:] = [scope[name] if name else "" for name in source.input]
            node.output[:] = [self.rename(name, scope) for name in source.output]
            self._lower(node, scope, opset)

    def emit(self, operator: str, inputs: Sequence[str], output: str, **attributes: object) -> str:
        """Lowers a node of our own making, which is written at the newest of PopART's opsets."""
        node = helper.make_node(operator, inputs, [output], **attributes)  # type: ignore[arg-type]
        self._lower(node, {}, NEWEST_OPSET)
        return output

    def computed(self, name: str, result: Type, inputs: Sequence[str]) -> None:
        """Records a tensor that PopART is to compute from `inputs`."""
        self.graph.types[name] = result
        self._sources[name] = frozenset().union(*(self._sources.get(i, ()) for i in inputs))

    def constant(self, name: str, operator: str) -> Tensor:
        """The value of a parameter. If it comes from small inputs, starts over with those fixed."""
        if name in self.graph.constants:
            return self.graph.constants[name]
        values = [self._inputs[source] for source in self._sources[name]]
        if not values or any(v.ndim > 1 or v.size > _LARGEST_FIXED_INPUT for v in values):
            raise Unfit(f"PopART needs a constant where {operator} has the computed {name!r}")
        raise _NeedsValues(self._sources[name])

    def _lower(self, node: onnx.NodeProto, scope: Scope, opset: int) -> None:
        operator = node.op_type
        if function := self._functions.get((node.domain, operator, node.overload)):
            return self._inline(function, node, opset)
        if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(operator, opset):
            raise Unfit(f"PopART has no {node.domain or 'ai.onnx'}.{operator}")
        node.ClearField("domain")
        if operator.startswith(_RANDOM):
            raise Unfit(f"the values of {operator} are PopART's own choice")
        if any(graphs.subgraphs(node)):
            return self._lower_bodies(self, node, scope, opset)
        if folding.fold(self.graph, node, opset):
            return None
        if operator in VERSIONS and onnx.defs.has(operator, self.graph.opset):
            return self._convert(node, opset)
        if not onnx.defs.has(operator, self.graph.opset):
            if function := functions.standard(node, opset, self.graph.types):
                self.expanded.add(operator)
                return self._inline(function, node, opset)
        elif onnx.defs.get_schema(operator, opset).since_version <= self.graph.opset:
            # It can be put to PopART as it stands, so PopART gets to refuse it itself.
            with contextlib.suppress(Unfit):
                return self._convert(node, opset)
        raise Unfit(f"PopART has no {operator}")

    def _convert(self, node: onnx.NodeProto, opset: int) -> None:
        graph = self.graph
        for position, name in enumerate(node.input):
            if name and position in PARAMETERS.get(node.op_type, []):
                self.constant(name, node.op_type)
        outputs = [name for name in node.output if name]
        try:
            results = self._known | infer(node, opset, graph.types, graph.constants)
        except Unfit:  # ONNX's inference refuses a few valid nodes.
            if not self._known.keys() >= set(outputs):
                raise
            results = self._known
        if not all(name in results for name in outputs):
            raise Unfit(f"the shape that {node.op_type} gives is not known before it runs")
        draft = old_forms.draft(graph, node, opset, results)
        is_reworked = workarounds.apply(draft)
        draft.finish()
        if is_reworked:
            self._reworked.add(node.op_type)
            # ONNX's inference errs on some of these nodes, but not on the plain ones they become.
            shapes = {name: graph.types.get(name, results[name]).shape for name in outputs}
            results = {n: Type(results[n].element, shapes[n]) for n in outputs} | self._known
        for name in outputs:
            wanted = results[name].on_device()
            # Where no type could be inferred, nothing has narrowed it.
            if (found := graph.types.get(name, results[name])) != wanted:
                raise Unfit(f"{node.op_type} gives {found} at opset {graph.opset}, not {wanted}")
            self.computed(name, results[name], node.input)

    def _inline(self, function: onnx.FunctionProto, call: onnx.NodeProto, opset: int) -> None:
        nodes = instantiate(function, call).node
        made = {name for node in nodes for name in node.output}
        scope = dict.fromkeys(function.input, "")
        scope.update(zip(function.input, call.input, strict=False))
        results = [pair for pair in zip(function.output, call.output, strict=False) if pair[1]]
        scope.update(pair for pair in results if pair[0] in made)
        self.walk(nodes, [inner for inner, _ in results], scope, opset_of(function, opset))
        for inner, outer in results:
            if scope[inner] != outer:
                self.emit("Identity", [scope[inner]], outer)
