"""Sequences, which are lists, and optionals, which are their content or None."""

import onnx
import torch
from torch import Tensor

from touchstone.runtimes.torch.adapters import on_bits
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import Value, ints


@operator("SequenceEmpty", 11, 11)
def sequence_empty(*, dtype: int = 0) -> list[Value]:
    del dtype  # A list has no element type.
    return []


@operator("SequenceConstruct", 11, 11, any_type=True)
def sequence_construct(*items: Value) -> list[Value]:
    return list(items)


@operator("SequenceLength", 11, 11)
def sequence_length(sequence: list[Value]) -> Tensor:
    return torch.tensor(len(sequence))


@operator("SequenceAt", 11, 11)
def sequence_at(sequence: list[Value], position: Tensor) -> Value:
    return sequence[int(position)]


@operator("SequenceInsert", 11, 11, any_type=True)
def sequence_insert(
    sequence: list[Value], item: Value, position: Tensor | None = None
) -> list[Value]:
    index = len(sequence) if position is None else int(position)
    if abs(index) > len(sequence):
        raise ValueError(f"position {index} is out of range for {len(sequence)} items")
    return [*sequence[:index], item, *sequence[index:]]


@operator("SequenceErase", 11, 11)
def sequence_erase(sequence: list[Value], position: Tensor | None = None) -> list[Value]:
    rest = list(sequence)
    del rest[-1 if position is None else int(position)]
    return rest


@operator("SplitToSequence", 11, 24, any_type=True)
@on_bits
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> list[Tensor]:
    if split is None:
        return [item.unsqueeze(axis) if keepdims else item for item in x.unbind(axis)]
    return list(torch.split(x, ints(split) if split.ndim else int(split), axis))


@operator("ConcatFromSequence", 11, 11)
@on_bits
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int) -> Tensor:
    return torch.stack(sequence, axis) if new_axis else torch.cat(sequence, axis)


@operator("Optional", 15, 28, any_type=True)
def optional(content: Value = None, *, type: onnx.TypeProto | None = None) -> Value:
    del type  # None has no element type.
    return content


@operator("OptionalHasElement", 15, 28, any_type=True)
def optional_has_element(content: Value = None) -> Tensor:
    return torch.tensor(content is not None)


@operator("OptionalGetElement", 15, 28, any_type=True)
def optional_get_element(content: Value) -> Value:
    if content is None:
        raise ValueError("the optional is empty")
    return content
