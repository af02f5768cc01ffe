"""What can go wrong at a single node, whatever the other model does.

A value may leave its type's range or become NaN, a quantiser may clip or waste its range, and a
node may read codes with another scale than they were written with.
"""

import collections
import dataclasses
import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from touchstone.cases import graphs, traits
from touchstone.conversions import formats
from touchstone.conversions.formats import MILD_CLIP, Storage, is_code
from touchstone.conversions.layers import LayeredGraph
from touchstone.numerics.floats import DType, finite, limits, precision
from touchstone.numerics.runs import overflows
from touchstone.numerics.values import Tensor, Value, is_float
from touchstone.oracle.graph.evaluator import Step

# Some values of most tensors are too small for float16. This share of them is an anomaly.
VANISHED = 0.1

# Codes that reach under this share of the way to an end of their type have too large a scale.
_WASTED = 0.14
_FEWEST = 16  # Fewer values may be small by chance.


class AnomalyKind(enum.Enum):
    RANGE = enum.auto()  # A value or a constant does not fit a float type.
    CLIP = enum.auto()
    NO_NUMBER = enum.auto()
    OTHER = enum.auto()


@dataclasses.dataclass(frozen=True)
class Anomaly:
    """What went wrong at a node. `words` follow the node's name, and `dtype` is for a RANGE.

    Attributes:
        may_be_a_mask: Whether it is only that a value is hugely negative, which seldom matters.
    """

    node: onnx.NodeProto
    words: str
    kind: AnomalyKind = AnomalyKind.OTHER
    dtype: DType | None = None
    may_be_a_mask: bool = False

    def __str__(self) -> str:
        return f"{graphs.describe(self.node)} {self.words}"


def clips(levels: Storage, reach: tuple[float, float]) -> str:
    low, high = levels.span
    return (
        f"clips: its values run from {reach[0]:.3g} to {reach[1]:.3g}, "
        f"but its {levels} range is {low:.3g} to {high:.3g}"
    )


def out_of_range(step: Step, outputs: list[Value]) -> Anomaly | None:
    """A step's overflow, underflow or NaN, if any. `outputs` are the step's, once rounded."""
    for exact, y, dtype in zip(
        formats.exact_outputs(step), outputs, step.output_dtypes, strict=True
    ):
        if not (isinstance(y, np.ndarray) and dtype is not None and is_float(dtype)):
            continue
        exact, ends = np.asarray(exact), precision(dtype)
        if not np.isfinite(y).all():
            if (lost := overflows(exact, y)).any():
                peak = max(exact[lost].min(), exact[lost].max(), key=abs)
                words = f"reaches {_short(peak)}, over {dtype}'s {ends.largest:g}"
                return Anomaly(
                    step.node, words, AnomalyKind.RANGE, dtype, bool(exact[lost].max() < 0)
                )
            floats = [x for x in step.inputs if isinstance(x, np.ndarray) and is_float(x.dtype)]
            if all(np.isfinite(x).all() for x in floats):
                words = f"gives {y[~np.isfinite(y)][0]} from finite values"
                return Anomaly(step.node, words, AnomalyKind.NO_NUMBER)
        elif dtype.itemsize < 4 and exact is not y:
            some = np.count_nonzero(exact)
            if some - np.count_nonzero(y) > VANISHED * some:
                peak = np.abs(exact[y == 0]).max()
                words = f"falls to {_short(peak)}, under {dtype}'s {_short(ends.smallest)}"
                return Anomaly(step.node, words, AnomalyKind.RANGE, dtype)
    return None


def _short(number: float) -> str:
    """Such as `9.0e6`."""
    digits, _, exponent = f"{number:.1e}".partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


class _CodeUse(NamedTuple):
    node: onnx.NodeProto
    verb: str
    levels: Storage


class Codes:
    """Follows quantised tensors from the node that writes each to those that read it.

    `levels` has the scale and zero point of each tensor that has only one of each.
    """

    def __init__(self) -> None:
        self.levels: dict[str, Storage] = {}
        self._writers: dict[str, onnx.NodeProto] = {}
        self._reaches: dict[str, tuple[float, float]] = {}

    def follow(self, step: Step) -> Iterator[Anomaly]:
        """Records a node that reads or writes codes, and yields its clipping or wrong scales."""
        stated = dict(_stated_levels(step))
        for index, levels in stated.items():
            if index and (name := step.node.input[index - 1]) in self.levels:
                yield from self._read(step.node, name, levels)
        dtype = step.output_dtypes[0]
        is_writer = traits.of(step.node.op_type).quantises
        if stated and is_writer and dtype is not None and dtype.itemsize <= 2:
            index = 0 if step.node.op_type == "QLinearConcat" else max(stated)
            yield from self._write(step, dataclasses.replace(stated[index], dtype=dtype))

    def _write(self, step: Step, levels: Storage) -> Iterator[Anomaly]:
        name, values = step.node.output[0], finite(np.asarray(step.inputs[0], float))
        if step.node.op_type != "QuantizeLinear":
            values = levels.real(np.asarray(step.outputs[0]))
        reach = float(values.min(initial=0)), float(values.max(initial=0))
        self.levels[name], self._writers[name], self._reaches[name] = levels, step.node, reach
        if any(end and x / end > MILD_CLIP for x, end in zip(reach, levels.span, strict=True)):
            yield Anomaly(step.node, clips(levels, reach), AnomalyKind.CLIP)

    def _read(self, node: onnx.NodeProto, name: str, levels: Storage) -> Iterator[Anomaly]:
        written = _CodeUse(self._writers[name], "writes", self.levels[name])
        read = _CodeUse(node, "reads", dataclasses.replace(levels, dtype=written.levels.dtype))
        if read.levels != written.levels:
            # Calibration fits the levels to the values, so those that fit worse are wrong.
            right, wrong = sorted(
                (written, read),
                key=lambda use: np.abs(np.subtract(use.levels.span, self._reaches[name])).sum(),
            )
            these, those = (
                f"scale {use.levels.scale:.3g} and zero point {use.levels.zero:g}"
                for use in (wrong, right)
            )
            other = f"{graphs.describe(right.node)} {right.verb} it with {those}"
            yield Anomaly(wrong.node, f"{wrong.verb} {name!r} with {these}, but {other}")


def wasted_ranges(step: Step, graph: LayeredGraph) -> Iterator[tuple[str, str]]:
    """The tensors of a node that use few of their steps, each with words that say so.

    So coarse a step would explain a loss that the right scale does not have.
    """
    for name, codes, dtype, scale, zero in _coded_tensors(step, graph):
        if dtype is None or not is_code(dtype) or _has_fixed_range(name, graph):
            continue
        rows, zeros = _by_scale(step.node, np.asarray(codes), scale), np.ravel(zero).astype(int)
        if rows.shape[1] < _FEWEST or zeros.size not in (1, len(rows)):
            continue
        reach = np.maximum(rows.max(1).astype(int) - zeros, zeros - rows.min(1).astype(int))
        used = reach / np.maximum(int(limits(dtype).max) - zeros, zeros - int(limits(dtype).min))
        is_wasted = (used > 0) & (used < _WASTED)
        if len(rows) > 1:  # A channel that is all but dead may get a larger scale, for its bias.
            is_wasted &= np.asarray(scale) >= np.median(np.asarray(scale))
        for row in np.flatnonzero(is_wasted)[:1]:
            what = f"channel {row} of " * (len(rows) > 1) + repr(name)
            yield name, f"{what} uses {used[row]:.0%} of its {dtype} range: its scale is too large"


def _coded_tensors(
    step: Step, graph: LayeredGraph
) -> Iterator[tuple[str, Value, DType | None, Value, Any]]:
    """What a node may read as codes, or write for no other node, with scale and zero point."""
    node, own = step.node, traits.of(step.node.op_type)
    operands = collections.defaultdict[int, Any](int)
    operands |= {index: x for index, x in enumerate(step.inputs) if x is not None}
    if node.op_type == "QuantizeLinear" and not graph.readers[node.output[0]]:
        yield node.output[0], step.outputs[0], step.output_dtypes[0], operands[1], operands[2]
    elif own.zero_point_offset or own.has_scales:
        for i in own.code_operands:
            scale = operands[i + 1] if own.has_scales else None
            zero = operands[i + (own.zero_point_offset or 2)]
            yield node.input[i], operands[i], step.input_dtypes[i], scale, zero


def _by_scale(node: onnx.NodeProto, codes: Tensor, scale: Value) -> Tensor:
    """A row for each channel, if each has its own scale; or else one row."""
    if not (isinstance(scale, np.ndarray) and scale.ndim == 1 < scale.size and codes.size):
        return codes.reshape(1, -1)
    axis = next(
        (a.i for a in node.attribute if a.name == "axis"), traits.of(node.op_type).scale_axis
    )
    if any(a.name == "transB" and a.i for a in node.attribute):
        axis = 0
    axis = min(axis, codes.ndim - 1)
    return np.moveaxis(codes, axis, 0).reshape(scale.size, -1)


def _has_fixed_range(name: str, graph: LayeredGraph) -> bool:
    """Whether quantisers ignore a tensor's values, as they give a probability the range 0 to 1."""
    while (
        name in graph.maker and (node := graph.nodes[graph.maker[name]]).op_type == "QuantizeLinear"
    ):
        name = node.input[0]
    return name in graph.maker and graph.traits(name).has_fixed_range


def _stated_levels(step: Step) -> Iterator[tuple[int, Storage]]:
    """Each scale that serves a whole tensor, with its zero point, by its index among the inputs."""
    operands = [*step.inputs, None]
    for index, dtype in enumerate(step.input_dtypes):
        scale, zero = operands[index : index + 2]
        is_data = index == 0 and step.node.op_type != "QLinearConcat"
        if is_data or dtype is None or not is_float(dtype) or getattr(scale, "size", 0) != 1:
            continue
        is_after_scale = traits.of(step.node.op_type).converts and index == 2
        if not is_after_scale and getattr(zero, "size", 1) == 1:
            numbers = (
                np.asarray(0 if x is None else x).astype(float).item() for x in (scale, zero)
            )
            yield index, Storage(dtype, *numbers)
