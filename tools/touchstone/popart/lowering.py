"""Converts a model, for the shapes of one input set, into one that PopART can load.

What is known before the model runs is folded, since PopART needs shapes, axes and bounds as
constants. An output is never folded: a pass would then be ours, and not PopART's.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from touchstone.cases import graphs, traits
from touchstone.cases.rewriting import Unfit
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operators import table
from touchstone.oracle.graph.protos import instantiate
from touchstone.popart import old_forms, workarounds
from touchstone.popart.graph import (
    STANDARD_DOMAINS,
    DeviceGraph,
    Scope,
    TensorType,
    attributes,
    infer,
    needed_nodes,
    opset_of,
)
from touchstone.popart.operators import NEWEST_OPSET, OLDEST_OPSET, PARAMETERS, VERSIONS

# Lowers a node that has bodies, given its scope and opset.
LowerBodies: TypeAlias = Callable[["Lowering", onnx.NodeProto, Scope, int], None]

_LARGEST_FIXED_INPUT = 64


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
    output_types: dict[str, TensorType]
    weight_bytes: int


class _NeedsValues(Exception):
    def __init__(self, inputs: frozenset[str]) -> None:
        self.inputs = inputs


def lower(
    model: onnx.ModelProto,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    known: Mapping[str, TensorType],
    lower_bodies: LowerBodies,
) -> Lowered:
    """Converts a model for one input set, or raises Unfit.

    `known` has the types of outputs, for those whose shapes ONNX cannot infer.
    """
    if opset_of(model) < OLDEST_OPSET:
        raise Unfit(f"PopART has no opset {opset_of(model)}, nor any below {OLDEST_OPSET}")
    fixed: frozenset[str] = frozenset()
    while True:
        try:
            return Lowering(model, inputs, known, fixed, lower_bodies).run(outputs)
        except _NeedsValues as need:
            fixed |= need.inputs


class Lowering:
    """One attempt to convert a model, with the inputs in `fixed` taken for constants."""

    def __init__(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, Tensor],
        known: Mapping[str, TensorType],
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
                graph.types[name], self._sources[name] = TensorType.of(value), frozenset([name])
        self.define_initializers(source, self._scope)
        self.walk(source.node, outputs, self._scope, opset_of(self._model))
        for name in outputs:
            if name in graph.constants:
                maker = next((n.op_type for n in source.node if name in n.output), "the model")
                raise Unfit(
                    f"the output {name!r} of {maker} is known before it runs, which leaves PopART "
                    "nothing to compute"
                )
        nodes = needed_nodes(graph.nodes, outputs)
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
            # An initializer of the main graph that is also fed is only a default.
            if scope is not self._scope or tensor.name not in self._inputs:
                self.graph.define(self.rename(tensor.name, scope), numpy_helper.to_array(tensor))

    def rename(self, name: str, scope: Scope) -> str:
        if name and name not in scope:
            scope[name] = self.graph.fresh_name(name)
        return scope[name] if name else ""

    def walk(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope, opset: int
    ) -> None:
        """Lowers those of a graph's or a function's nodes that its `outputs` need."""
        for source in needed_nodes(nodes, outputs):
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

    def computed(self, name: str, result: TensorType, inputs: Sequence[str]) -> None:
        """Records a tensor that PopART is to compute from `inputs`."""
        self.graph.types[name] = result
        self._sources[name] = frozenset().union(*(self._sources.get(i, ()) for i in inputs))

    def constant(self, name: str, operator: str) -> Tensor:
        """The value of an input that must be constant.

        If small inputs of the model decide it, the conversion starts over with those fixed.
        """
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
        if operator in table.RANDOM:
            raise Unfit(f"the values of {operator} are PopART's own choice")
        if any(graphs.subgraphs(node)):
            return self._lower_bodies(self, node, scope, opset)
        if _fold_constants(self.graph, node, opset):
            return None
        if operator in VERSIONS and onnx.defs.has(operator, self.graph.opset):
            return self._convert(node, opset)
        if not onnx.defs.has(operator, self.graph.opset):
            if function := _standard_body(node, opset, self.graph.types):
                self.expanded.add(operator)
                return self._inline(function, node, opset)
        elif onnx.defs.get_schema(operator, opset).since_version <= self.graph.opset:
            # The node is valid at PopART's opset, so it is kept for PopART itself to refuse.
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
            results = {n: TensorType(results[n].element, shapes[n]) for n in outputs} | self._known
        for name in outputs:
            wanted = results[name].on_device()
            # An output whose type was not inferred has not been narrowed either.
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


def _fold_constants(graph: DeviceGraph, node: onnx.NodeProto, opset: int) -> bool:
    """If no input's values affect `node`, has the oracle compute its outputs as constants."""
    feeds: Values = {}
    for position, name in enumerate(node.input):
        if name in graph.constants:
            feeds[name] = graph.constants[name]
        elif position == traits.of(node.op_type).unread:
            found = graph.types[name]
            feeds[name] = np.broadcast_to(np.zeros((), found.dtype), found.shape)
        elif name:
            return False
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        graph.define(node.output[0], numpy_helper.to_array(node.attribute[0].t))
        return True
    inputs = [helper.make_value_info(name, graph.types[name].proto()) for name in feeds]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    alone = helper.make_graph([node], "fold", inputs, outputs)
    model = helper.make_model(alone, opset_imports=[helper.make_opsetid("", opset)])
    try:
        values = Evaluator(model).run(feeds)
    except Refused as error:
        if node.op_type not in VERSIONS:
            raise Unfit(f"PopART has no {node.op_type}") from error
        raise Unfit(f"Touchstone cannot fold this constant {node.op_type}: {error}") from error
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            raise Unfit(f"PopART has no {node.op_type}")
        graph.define(name, value)
    return True


def _standard_body(
    node: onnx.NodeProto, opset: int, types: Mapping[str, TensorType]
) -> onnx.FunctionProto | None:
    """How ONNX defines `node` in terms of other operators, if it does."""
    if node.op_type == "LayerNormalization":
        return _layer_normalization(node, types)
    schema = onnx.defs.get_schema(node.op_type, opset)
    fixed = schema.function_opset_versions  # type: ignore[attr-defined]
    varying = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if version := max((v for v in varying if v <= opset), default=0):
        given = [types[name].proto() if name else onnx.TypeProto() for name in node.input]
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), [each.SerializeToString() for each in given]
        )
    elif version := max((v for v in fixed if v <= opset), default=0):
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        return None
    function = onnx.FunctionProto.FromString(body)
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.name)
    return function if function.node else None


def _layer_normalization(
    node: onnx.NodeProto, types: Mapping[str, TensorType]
) -> onnx.FunctionProto:
    """A body for LayerNormalization. ONNX's own loses the variance in a difference of squares."""
    given, x = attributes(node), types[node.input[0]]
    axes = list(range(len(x.shape)))[given.get("axis", -1) :]
    stash = given.get("stash_type", onnx.TensorProto.FLOAT)
    has_bias = len(node.input) > 2 and node.input[2]
    return onnx.parser.parse_function(f"""
        <domain: "touchstone", opset_import: ["" : 11]>
        LayerNormalization (X, Scale, B) => (Y, Mean, InvStdDev) {{
            stashed = Cast <to = {stash}> (X)
            Mean = ReduceMean <axes = {axes}> (stashed)
            centered = Sub (stashed, Mean)
            squares = Mul (centered, centered)
            variance = ReduceMean <axes = {axes}> (squares)
            given_epsilon = Constant <value = float {{{given.get("epsilon", 1e-5)!r}}}> ()
            epsilon = Cast <to = {stash}> (given_epsilon)
            padded = Add (variance, epsilon)
            deviation = Sqrt (padded)
            InvStdDev = Reciprocal (deviation)
            quotient = Div (centered, deviation)
            normalized = Cast <to = {x.element}> (quotient)
            scaled = Mul (normalized, Scale)
            Y = {"Add (scaled, B)" if has_bias else "Identity (scaled)"}
        }}
    """)
