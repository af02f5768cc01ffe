"""Reads from a graph which values its inputs can take, so that drawn ones are valid and telling."""

import collections
import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import onnx

from touchstone.cases import graphs, signature, traits
from touchstone.cases.case import OpenSizes
from touchstone.cases.decoding import decoder, first
from touchstone.cases.draws import AtLeast, Draw, Indices, Lengths, Mask, Shape
from touchstone.cases.golden import Note
from touchstone.cases.inputs import InputPlan
from touchstone.cases.signature import Dimension, Port
from touchstone.cases.tabular import hints as tabular
from touchstone.numerics.values import Values, is_inexact

# Operators with an input that indexes their first, and along which axis by default.
_INDEXED_AXIS = {
    **dict.fromkeys(("Gather", "GatherElements", "RoiAlign", "Scatter", "ScatterElements"), 0),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), 1),
    **dict.fromkeys(("GatherND", "ScatterND"), None),
}
_MASK_NAME = re.compile(r"(?<![a-z])mask(?![a-z])|Mask(?![a-z])")
_ROWS_TO_INDEX = 8
# Shape inference reads the values of small constants, and only the shapes of larger ones.
_SMALL = 64

_Shapes = Mapping[str, Sequence[Dimension]]
_Use = tuple[onnx.NodeProto, int]

_MICROSOFT = "com.microsoft"
# The rest is about that domain's operators. For each index input, the input whose rows it picks.
_TABLES = {
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
    "GatherBlockQuantized": {1: 0},
    "GroupQueryAttention": {9: 7},
    "RotaryEmbedding": {1: 2},
}
# The input that says which keys are padding: by a mask, or by their number in each row.
_PADDING = {
    **dict.fromkeys(("EmbedLayerNormalization", "QEmbedLayerNormalization"), 7),
    "Attention": 3,
    "MultiHeadAttention": 4,
    "QAttention": 5,
}
# The input with the cache, and its axis of tokens.
_PAST = {
    "Attention": (4, 3),
    "QAttention": (8, 3),
    "MultiHeadAttention": (6, 2),
    "GroupQueryAttention": (3, 2),
}
_PAST_LENGTH = {"Attention": 6, "MultiHeadAttention": 8}
_LAST_PLACE, _TOTAL_LENGTH = 5, 6  # Of GroupQueryAttention.


def make(
    plan: InputPlan, ports: Sequence[Port], model: onnx.ModelProto
) -> tuple[tuple[Values, ...], tuple[Note, ...]]:
    """The plan's input sets and notes, with several rows where one would leave nothing to index."""
    hints = Hints(model)
    if tabular.is_classical(model):
        plan = dataclasses.replace(plan, first_axis=tabular.ROWS)

    def attempt(plan: InputPlan) -> tuple[int, tuple[tuple[Values, ...], tuple[Note, ...]]]:
        found: list[Draw] = []

        def defaults(shapes: Mapping[str, Shape]) -> Mapping[str, Draw]:
            draws = hints.for_inputs(shapes)
            found.extend(draws.values())
            return draws

        made = plan.make(ports, defaults)
        return sum(map(_is_all_zeros, found)), made

    idle, made = attempt(plan)
    if idle:
        still_idle, larger = attempt(dataclasses.replace(plan, first_axis=_ROWS_TO_INDEX))
        return larger if still_idle < idle else made
    return made


def for_decoder(
    plan: InputPlan, model: onnx.ModelProto, steps: int
) -> tuple[InputPlan, tuple[Note, ...]]:
    """The plan as it is, unless the model is a decoder with a cache."""
    found = decoder.of_model(model)
    if steps:
        decoder.for_steps(found)
    if not found:
        return plan, ()
    prompt, positions = first.PROMPT, found.playing(decoder.InputRole.POSITIONS)
    draw = Hints(model).draws({}).get(positions.name) if positions else None
    if isinstance(draw, Indices) and not _is_all_zeros(draw):  # It has only so many positions.
        prompt = max(min(prompt, min(draw.ends) - max(steps, 1)), 1)
    return first.planned(found, plan, steps, prompt)


def open_sizes(
    plan: InputPlan, ports: Sequence[Port], made: Sequence[Values], model: onnx.ModelProto
) -> dict[int, OpenSizes]:
    """As `plan.open_sizes`; but of a decoder, only its batch and its prompt's length vary."""
    found = plan.open_sizes(ports, made)
    if not (with_cache := decoder.of_model(model)):
        return found

    def of_tokens(sizes: OpenSizes) -> OpenSizes:
        batch, *rest = sizes.draws.get(with_cache.tokens.name, Draw()).shape or (None,)
        chosen = {n: x for n, x in sizes.chosen.items() if n == batch or (n in rest and x > 1)}
        return dataclasses.replace(sizes, chosen=chosen)

    return {index: x for index, sizes in found.items() if (x := of_tokens(sizes)).chosen}


def default_draws(model: onnx.ModelProto) -> dict[str, Draw]:
    return Hints(model).draws({})


class Hints:
    """Draws for the inputs that are masks, indices, lengths, tables, or what starts a loop."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._declared = _shapes(model)
        self._tables = tabular.draws(model)
        self._uses: dict[str, list[_Use]] = collections.defaultdict(list)
        for node in graphs.all_nodes(model):
            for position, name in enumerate(node.input):
                self._uses[name].append((node, position))

    def for_inputs(self, input_shapes: Mapping[str, Shape]) -> dict[str, Draw]:
        """The draws at those input shapes. Inner shapes are inferred if a hint needs them."""
        draws = self.draws({})
        if any(_is_all_zeros(d) or isinstance(d, Lengths) for d in draws.values()):
            return self.draws({**_inferred_shapes(self._model, input_shapes), **input_shapes})
        return draws

    def draws(self, known: _Shapes) -> dict[str, Draw]:
        """The draw of each input that has a hint. `known` adds to the model's declared shapes."""
        shapes = {**self._declared, **known}
        draws = dict(self._tables)
        for port in signature.inputs(self._model):
            if port.dtype is None or port.dtype.kind == "O" or port.name in draws:
                continue
            uses = [] if is_inexact(port.dtype) else list(self._final_uses(port.name))
            hinted = [_contrib_draw(node, position, shapes) for node, position in uses]
            indices = [_indices(node, shapes) for node, at in uses if _is_index(node, at)]
            indices += [each for each in hinted if isinstance(each, Indices)]
            lengths = [each for each in hinted if isinstance(each, Lengths)]
            loop_roles = {position for node, position in uses if node.op_type == "Loop"}
            if lengths and not (_MASK_NAME.search(port.name) and len(port.shape or ()) > 1):
                draws[port.name] = lengths[0]
            elif _MASK_NAME.search(port.name) or Mask() in hinted:
                draws[port.name] = Mask()
            elif indices:
                draws[port.name] = functools.reduce(_both, indices)
            elif loop_roles & {0, 1}:
                draws[port.name] = AtLeast(2 if 0 in loop_roles else 1)
        return draws

    def _final_uses(self, start: str) -> Iterator[_Use]:
        pending, seen = [start], {start}
        while pending:
            for node, position in self._uses[pending.pop()]:
                passes_on = node.op_type == "Cast" or traits.of(node.op_type).moves_values
                if node.op_type == "Concat" or (position == 0 and passes_on):
                    pending += [name for name in node.output if name not in seen]
                    seen.update(node.output)
                else:
                    yield node, position


def _is_index(node: onnx.NodeProto, position: int) -> bool:
    return node.op_type in _INDEXED_AXIS and position == (2 if node.op_type == "RoiAlign" else 1)


def _indices(node: onnx.NodeProto, shapes: _Shapes) -> Indices:
    """What a node's indices must stay below. Only index 0 is safe in an unknown size."""
    given = {attribute.name: attribute for attribute in node.attribute}
    sizes = [max(size, 1) if isinstance(size, int) else 1 for size in shapes.get(node.input[0], ())]
    axis = given["axis"].i if "axis" in given else _INDEXED_AXIS[node.op_type]
    reduces = "reduction" in given and given["reduction"].s != b"none"
    is_distinct = node.op_type.startswith("Scatter") and not reduces
    if axis is not None:
        return Indices((*sizes[axis:], 1)[:1], distinct_along=axis if is_distinct else None)
    ends, depth = [min(sizes, default=1)], (None, *shapes.get(node.input[1], ()))[-1]
    if ends == [1] and isinstance(depth, int):
        ends = sizes[given["batch_dims"].i if "batch_dims" in given else 0 :][:depth] or ends
    return Indices(tuple(ends), distinct_rows=is_distinct)


def _both(one: Indices, other: Indices) -> Indices:
    ends = one.ends if one.ends == other.ends else (min(*one.ends, *other.ends),)
    along = other.distinct_along if one.distinct_along is None else one.distinct_along
    return Indices(ends, along, one.distinct_rows or other.distinct_rows)


def _is_all_zeros(draw: Draw) -> bool:
    return isinstance(draw, Indices) and max(draw.ends) == 1


def _shapes(model: onnx.ModelProto) -> _Shapes:
    inner = [graph for node in graphs.all_nodes(model) for graph in graphs.subgraphs(node)]
    shapes: dict[str, tuple[Dimension, ...]] = {}
    for graph in (*inner, model.graph):
        for value in (*graph.value_info, *graph.output, *graph.input):
            if dims := value.type.tensor_type.shape.dim:
                shapes[value.name] = tuple(d.dim_value or None for d in dims)
        shapes |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    for node in graphs.all_nodes(model):
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            shapes[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif node.op_type in ("Cast", "DequantizeLinear", "Identity") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return shapes


def _inferred_shapes(model: onnx.ModelProto, input_shapes: Mapping[str, Shape]) -> _Shapes:
    source, declare = model.graph, onnx.helper.make_tensor_value_info
    light = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    light.graph.node.extend(source.node)
    for info in graphs.real_inputs(model):
        element, shape = info.type.tensor_type.elem_type, input_shapes.get(info.name)
        light.graph.input.append(declare(info.name, element, shape) if element else info)
    for tensor in source.initializer:
        light.graph.input.append(declare(tensor.name, tensor.data_type, tensor.dims))
        if math.prod(tensor.dims) <= _SMALL and not tensor.external_data:
            light.graph.initializer.append(tensor)
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = _shapes(onnx.shape_inference.infer_shapes(light, data_prop=True))
        return {name: shape for name, shape in inferred.items() if all(shape)}
    return {}


def _contrib_draw(node: onnx.NodeProto, position: int, shapes: _Shapes) -> Draw | None:
    """How to draw one input of a com.microsoft operator, unless any integer will do."""
    if node.domain != _MICROSOFT:
        return None
    use, name = _ContribNode(node, shapes), node.op_type
    if position in _TABLES.get(name, {}):
        return use.rows(position, _TABLES[name][position])
    if position == _PADDING.get(name):
        return use.padding(position)
    if position == _PAST_LENGTH.get(name):
        return Lengths(*[max(use.past - use.new, 0) // 2] * 2)
    if name == "GroupQueryAttention" and position in (_LAST_PLACE, _TOTAL_LENGTH):
        total = max(use.past, use.new) if use.is_buffered else use.past + use.new
        return Lengths(*[total - (position == _LAST_PLACE)] * 2)
    return None


class _ContribNode:
    """The sizes of a com.microsoft node's operands. One that is not known counts as the least."""

    def __init__(self, node: onnx.NodeProto, shapes: _Shapes) -> None:
        self._node, self._shapes = node, shapes
        self.new = self._size(0, 1) or 1
        self.past = self._size(*_PAST[node.op_type]) if node.op_type in _PAST else 0

    @property
    def is_buffered(self) -> bool:
        """Whether the cache that it returns is declared to be no longer than the one it takes."""
        present = self._shapes.get([*self._node.output, ""][1], ())
        return tuple(present[2:3]) == (self.past,)

    def rows(self, position: int, table: int) -> Indices:
        axis = next((a.i for a in self._node.attribute if a.name == "gather_axis"), 0)
        end = self._size(table, axis)
        if self._node.op_type == "RotaryEmbedding" and len(self._shape(position)) < 2:
            end -= (self._size(0, -2) or end) - 1  # It is the first of as many as there are tokens.
        return Indices((max(end, 1),))

    def padding(self, position: int) -> Draw:
        if len(self._shape(position)) != 1:
            return Mask()
        new = self.new
        if self._node.op_type == "MultiHeadAttention":  # Its keys may be another sequence's.
            new = self._size(1, 2 if len(self._shape(1)) == 4 else 1) or new
        keys = self.past + new
        return Lengths((keys + 1) // 2, max(keys - 1, 1), rows=self._size(0, 0) or None)

    def _shape(self, position: int) -> Sequence[Dimension]:
        inputs = self._node.input
        return self._shapes.get(inputs[position], ()) if position < len(inputs) else ()

    def _size(self, position: int, axis: int) -> int:
        shape = self._shape(position)
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) else 0
