"""Sequences and optionals. An optional is its content, or None."""

import onnx

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.values import Tensor, Value
from touchstone.oracle.graph.operators.checks import integers
from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.operators.shapes import cut

OPERATORS = Family()


@OPERATORS.define("Optional", Rounding.PASSIVE)
def optional(content: Value = None, *, type: onnx.TypeProto | None = None) -> Value:
    del type
    return content


@OPERATORS.define("SequenceAt", Rounding.PASSIVE)
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[int(position.item())]


@OPERATORS.define("SequenceErase", Rounding.PASSIVE)
def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    rest = list(sequence)
    del rest[-1 if position is None else position.item()]
    return rest


@OPERATORS.define("SequenceInsert", Rounding.PASSIVE)
def sequence_insert(
    sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None
) -> list[Tensor]:
    index = len(sequence) if position is None else position.item()
    require_defined(abs(index) <= len(sequence), f"position {index} is out of range")
    return [*sequence[:index], tensor, *sequence[index:]]


@OPERATORS.define("SplitToSequence", Rounding.PASSIVE)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> list[Tensor]:
    if split is None:
        parts = cut(x, [1] * x.shape[axis], axis)
        return parts if keepdims else [part.squeeze(axis) for part in parts]
    if split.ndim:
        return cut(x, integers(split), axis)
    count, rest = divmod(x.shape[axis], split.item())
    return cut(x, [split.item()] * count + ([rest] if rest else []), axis)
