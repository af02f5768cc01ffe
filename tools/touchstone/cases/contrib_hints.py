"""Which integers the operators of com.microsoft take."""

from collections.abc import Mapping, Sequence

import onnx

from touchstone.cases.draws import Draw, Indices, Lengths, Mask
from touchstone.cases.signature import Dimension

DOMAIN = "com.microsoft"
Shapes = Mapping[str, Sequence[Dimension]]

# By operator and input: the input whose rows it picks.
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
    **{"Attention": 3, "MultiHeadAttention": 4, "QAttention": 5},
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


def draw(node: onnx.NodeProto, position: int, shapes: Shapes) -> Draw | None:
    """For one input of a node, if it cannot take any integer."""
    if node.domain != DOMAIN:
        return None
    use, name = _Use(node, shapes), node.op_type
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


class _Use:
    """A size that is not known counts as the least that it can be."""

    def __init__(self, node: onnx.NodeProto, shapes: Shapes) -> None:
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
