"""Follows quantised tensors from the node that writes each to those that read it."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.values import is_float
from touchstone.conversions.formats import MILD_CLIP, Storage
from touchstone.conversions.mishaps import Cause, Kind, clips
from touchstone.oracle.graph.evaluator import Step
from touchstone.oracle.noise.rounding import finite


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
        is_writer = step.node.op_type != "DequantizeLinear"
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


def _stated_levels(step: Step) -> Iterator[tuple[int, Storage]]:
    """By the index of each scale among a node's inputs, where it serves a whole tensor."""
    operands = [*step.inputs, None]
    for index, dtype in enumerate(step.input_dtypes):
        scale, zero = operands[index : index + 2]
        is_data = index == 0 and step.node.op_type != "QLinearConcat"
        if is_data or dtype is None or not is_float(dtype) or getattr(scale, "size", 0) != 1:
            continue
        is_after_scale = step.node.op_type.endswith("uantizeLinear") and index == 2
        if not is_after_scale and getattr(zero, "size", 1) == 1:
            numbers = (
                np.asarray(0 if x is None else x).astype(float).item() for x in (scale, zero)
            )
            yield index, Storage(dtype, *numbers)
