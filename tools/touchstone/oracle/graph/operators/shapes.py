"""Operators that reshape, cut or pad a tensor, and those on sequences and optionals.

A sequence is a list. An optional is its content, or None.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor, Value
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import axes_of, axis_of, integers, one_of
from touchstone.oracle.graph.operators.family import Family, NodeCall

OPERATORS = Family()

OPERATORS.add("Identity", Rounding.PASSIVE, lambda x: x)

# Older versions take these lists as attributes, under the names of the later inputs.
_Integers = Tensor | Sequence[int]


@OPERATORS.define("Flatten", Rounding.PASSIVE)
def flatten(x: Tensor, *, axis: int) -> Tensor:
    require_defined(abs(axis) <= x.ndim, f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@OPERATORS.define("Squeeze", Rounding.PASSIVE)
def squeeze(x: Tensor, axes: _Integers | None = None) -> Tensor:
    require(
        axes is None or len(integers(axes)) or 1 not in x.shape, "empty axes may mean none or all"
    )
    return x.squeeze(None if axes is None else axes_of(axes, x.ndim))


@OPERATORS.define("Unsqueeze", Rounding.PASSIVE, scalar_inputs="axes")
def unsqueeze(x: Tensor, axes: _Integers) -> Tensor:
    return np.expand_dims(x, integers(axes))


@OPERATORS.define("Expand", Rounding.PASSIVE)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, integers(shape))).copy()


@OPERATORS.define("Tile", Rounding.PASSIVE)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    require_defined(repeats.shape == (x.ndim,), "repeats must have one entry for each axis")
    return np.tile(x, integers(repeats))


@OPERATORS.define("Slice", Rounding.PASSIVE, vector_inputs="starts ends steps")
def slice_(
    x: Tensor,
    starts: _Integers,
    ends: _Integers,
    axes: _Integers | None = None,
    steps: _Integers | None = None,
) -> Tensor:
    count = len(integers(starts))
    chosen = range(count) if axes is None else axes_of(axes, x.ndim)
    strides = [1] * count if steps is None else integers(steps)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        chosen, integers(starts), integers(ends), strides, strict=True
    ):
        # Going backward from before the first element, Python gives nothing and ONNX starts at it.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@OPERATORS.define("Split", Rounding.PASSIVE)
def split(
    x: Tensor, split: _Integers | None = None, *, axis: int, num_outputs: int = 0, call: NodeCall
) -> tuple[Tensor, ...]:
    length, count = x.shape[axis], len(call.output_dtypes)
    require_defined(num_outputs in (0, count), "num_outputs is not the number of outputs")
    if split is None:
        require_defined(num_outputs or length % count == 0, f"{length} is not {count} equal parts")
        size = math.ceil(length / count)
        split = [size] * (count - 1) + [length - size * (count - 1)]
    require_defined(len(split) == count, "split must have one entry for each output")
    return tuple(_cut(x, integers(split), axis))


def _cut(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    require_defined(
        min(sizes, default=0) >= 0 and sum(sizes) == x.shape[axis],
        f"parts of sizes {list(sizes)} do not make up {x.shape[axis]}",
    )
    return np.split(x, np.cumsum(sizes, dtype=np.int64), axis)[:-1]


@OPERATORS.define("Pad", Rounding.PASSIVE)
def pad(
    x: Tensor, pads: _Integers, value: Any = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    one_of("mode", mode, ["constant", "reflect", "edge", "wrap"])
    chosen = range(x.ndim) if axes is None else axes_of(axes, x.ndim)
    added, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, (before, after) in zip(chosen, np.reshape(pads, (2, -1)).T.tolist(), strict=True):
        # Cropping comes first. One that goes past the data goes on into the other end's pad.
        start, end = max(-before, 0), x.shape[axis] + min(after, 0)
        excess = max(start - end, 0)
        require_defined(before + x.shape[axis] + after >= 0, "the pads remove more than there is")
        kept[axis] = slice(start, max(start, end))
        added[axis] = (max(before - excess, 0), max(after - excess, 0))
    if x.ndim == 0:
        return x
    options: dict[str, Any] = {"mode": mode}
    if mode == "constant":
        given = value is not None and np.size(value) > 0
        options["constant_values"] = np.asarray(value if given else _zero(x), x.dtype).item()
    return np.pad(x[tuple(kept)], added, **options)


@OPERATORS.define("Trilu", Rounding.PASSIVE, scalar_inputs="k")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonal = np.arange(columns) - np.arange(rows)[:, None]
    first = 0 if k is None else k.item()
    return np.where(diagonal >= first if upper else diagonal <= first, x, _zero(x))


@OPERATORS.define("ReverseSequence", Rounding.PASSIVE)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    require(
        lengths.shape == (x.shape[batch_axis],)
        and ((lengths >= 0) & (lengths <= x.shape[axis_of(time_axis, x.ndim)])).all(),
        "sequence_lens does not fit the input",
    )
    return reference.run(
        "ReverseSequence", 10, x, lengths, batch_axis=batch_axis, time_axis=time_axis
    )


def _zero(like: Tensor) -> Tensor:
    return np.array("" if like.dtype == object else 0, like.dtype)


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
        parts = _cut(x, [1] * x.shape[axis], axis)
        return parts if keepdims else [part.squeeze(axis) for part in parts]
    if split.ndim:
        return _cut(x, integers(split), axis)
    count, rest = divmod(x.shape[axis], split.item())
    return _cut(x, [split.item()] * count + ([rest] if rest else []), axis)
