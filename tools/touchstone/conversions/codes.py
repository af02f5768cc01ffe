"""Follows quantised tensors from the node that writes each to those that read it."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from touchstone.cases import graphs, traits
from touchstone.conversions.flow import Flow
from touchstone.conversions.formats import MILD_CLIP, Storage, is_code
from touchstone.conversions.mishaps import Cause, Kind, clips
from touchstone.numerics.floats import DType, finite, limits
from touchstone.numerics.values import Tensor, Value, is_float
from touchstone.oracle.graph.evaluator import Step

# Codes that reach under this share of the way to an end of their type have too large a scale.
_WASTED = 0.14
_FEWEST = 16  # Fewer values may be small by chance.


class _Use(NamedTuple):
    node: onnx.NodeProto
    verb: str
    levels: Storage


class Codes:
    """`levels` say what the codes of each tensor stand for, if one scale serves all of it."""

    def __init__(self) -> None:
        self.levels: dict[str, Storage] = {}
        self._writers: dict[str, onnx.NodeProto] = {}
        self._reaches: dict[str, tuple[float, float]] = {}

    def follow(self, step: Step) -> Iterator[Cause]:
        """For a node that reads or writes codes."""
        stated = dict(_stated_levels(step))
        for index, levels in stated.items():
            if index and (name := step.node.input[index - 1]) in self.levels:
                yield from self._read(step.node, name, levels)
        dtype = step.output_dtypes[0]
        is_writer = traits.of(step.node.op_type).quantises
        if stated and is_writer and dtype is not None and dtype.itemsize <= 2:
            index = 0 if step.node.op_type == "QLinearConcat" else max(stated)
            yield from self._write(step, dataclasses.replace(stated[index], dtype=dtype))

    def _write(self, step: Step, levels: Storage) -> Iterator[Cause]:
        name, values = step.node.output[0], finite(np.asarray(step.inputs[0], float))
        if step.node.op_type != "QuantizeLinear":
            values = levels.real(np.asarray(step.outputs[0]))
        reach = float(values.min(initial=0)), float(values.max(initial=0))
        self.levels[name], self._writers[name], self._reaches[name] = levels, step.node, reach
        if any(end and x / end > MILD_CLIP for x, end in zip(reach, levels.span, strict=True)):
            yield Cause(step.node, clips(levels, reach), Kind.CLIP)

    def _read(self, node: onnx.NodeProto, name: str, levels: Storage) -> Iterator[Cause]:
        written = _Use(self._writers[name], "writes", self.levels[name])
        read = _Use(node, "reads", dataclasses.replace(levels, dtype=written.levels.dtype))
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
            yield Cause(wrong.node, f"{wrong.verb} {name!r} with {these}, but {other}")


def wasted_ranges(step: Step, flow: Flow) -> Iterator[tuple[str, str]]:
    """The tensors of a node that use few of their steps, each with words that say so.

    So coarse a step would explain a loss that the right scale does not have.
    """
    for name, codes, dtype, scale, zero in _coded_tensors(step, flow):
        if dtype is None or not is_code(dtype) or _has_fixed_range(name, flow):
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


def _coded_tensors(step: Step, flow: Flow) -> Iterator[tuple[str, Value, DType | None, Value, Any]]:
    """What a node may read as codes, or write for no other node, with scale and zero point."""
    node, own = step.node, traits.of(step.node.op_type)
    operands = collections.defaultdict[int, Any](int)
    operands |= {index: x for index, x in enumerate(step.inputs) if x is not None}
    if node.op_type == "QuantizeLinear" and not flow.readers[node.output[0]]:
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


def _has_fixed_range(name: str, flow: Flow) -> bool:
    """Whether quantisers ignore a tensor's values, as they give a probability the range 0 to 1."""
    while name in flow.maker and (node := flow.nodes[flow.maker[name]]).op_type == "QuantizeLinear":
        name = node.input[0]
    return name in flow.maker and flow.traits(name).has_fixed_range


def _stated_levels(step: Step) -> Iterator[tuple[int, Storage]]:
    """By the index of each scale among a node's inputs, where it serves a whole tensor."""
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
