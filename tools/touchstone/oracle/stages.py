"""Splits a model where it magnifies rounding, so that each stage can be judged sharply.

The sine of a large phase, the angle of a tiny complex number and a rounded duration all turn last
bits into large changes. Their operands are still accurate, and so is all that follows from those.
"""

import collections
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs, traits
from touchstone.numerics.floats import DType, finite, is_wide, precision
from touchstone.numerics.operation import Rounding
from touchstone.numerics.values import Tensor, Value, Values
from touchstone.oracle.graph.evaluator import Evaluator, Step
from touchstone.oracle.graph.operations import as_operation, decides

# A stage ends before a node that multiplies noise by `_GAIN`, to more than so many last places.
_GAIN, _LAST_PLACES = 4, 256
# For narrow types, no more than this share of the values.
_SHARE = 1 / 64
# The noise here is only a sketch of what is allowed, so decisions are pushed much further.
_TIE_REACH = 128
_NO_NOISE = (Rounding.PASSIVE, Rounding.EXACT, Rounding.STEP)
_OWN_SIZE = (Rounding.ARITHMETIC, Rounding.SCALING, Rounding.FUNCTION, Rounding.CAST)


def find_cuts(
    model: onnx.ModelProto, input_sets: Sequence[Values], wanted: Collection[str] = ()
) -> dict[str, DType]:
    """The tensors of the main graph at which stages end, with their types. Raises Refused.

    Args:
        wanted: Float tensors that end one in any case.
    """
    evaluator, cuts = Evaluator(model), dict[str, DType]()
    for inputs in input_sets:
        evaluator.run_wide(inputs, _NoiseTracker(model.graph, cuts, wanted))
    return cuts


def staged(
    model: onnx.ModelProto, cuts: Mapping[str, DType], followed: Collection[str]
) -> onnx.ModelProto:
    """A copy that gives the `cuts`, and reads the input `given(name)` for each of `followed`."""
    opened = graphs.exposing(model, cuts)
    for name in followed:
        graphs.add_input(opened.graph, given(name), cuts[name])
    graphs.redirect(opened.graph, {name: given(name) for name in followed})
    return opened


def given(name: str) -> str:
    return f"{name} as the backend gave it"


def source(model: onnx.ModelProto, name: str) -> str:
    """The last node that computed a tensor's values, and did not only move them."""
    found = "the model"
    for node in reversed(model.graph.node):
        if name in node.output:
            found = graphs.describe(node)
            if not traits.of(node.op_type).moves_values:
                break
            name = node.input[0]
    return found


class _NoiseTracker:
    """A hook that follows an exact run with a noisy one, which starts afresh at each cut."""

    def __init__(
        self, graph: onnx.GraphProto, cuts: dict[str, DType], wanted: Collection[str]
    ) -> None:
        self._cuts, self._wanted = cuts, wanted
        self._noisy: dict[str, Tensor] = {}
        self._readers = collections.Counter(name for node in graph.node for name in node.input)
        self._rng = np.random.default_rng(0)

    def __call__(self, step: Step) -> list[Value]:
        if step.depth:
            return step.outputs
        names = step.node.input
        moved = {i: self._noisy[n] for i, n in enumerate(names) if n in self._noisy}
        outputs = _unless_magnified(step, moved) if moved else step.outputs
        if outputs is None:
            outputs = step.outputs
            for index in moved:
                self._cuts[names[index]] = np.dtype(step.input_dtypes[index])
                self._noisy.pop(names[index], None)
        for index, name in enumerate(step.node.output):
            y, exact = outputs[index], step.outputs[index]
            if name in self._wanted:
                self._cuts[name] = np.dtype(step.output_dtypes[index])
            if name not in self._cuts and isinstance(y, np.ndarray) and is_wide(y) and y.size:
                y = self._rounded(step, y, np.dtype(step.output_dtypes[index]))
                if y is not exact and not np.array_equal(y, np.asarray(exact), equal_nan=True):
                    self._noisy[name] = y
        self._readers.subtract(names)
        for name in (each for each in names if not self._readers[each]):
            self._noisy.pop(name, None)
        return step.outputs

    def _rounded(self, step: Step, y: Tensor, dtype: DType) -> Tensor:
        rounding = as_operation(step).rounding if step.operator else Rounding.GENERAL
        if rounding in _NO_NOISE:
            return y
        size = np.abs(finite(y))
        if rounding not in _OWN_SIZE:  # Its terms may have cancelled.
            size = size + size.mean()
        return np.asarray(y + precision(dtype).epsilon * size * self._rng.uniform(-1, 1, y.shape))


def _unless_magnified(step: Step, moved: Mapping[int, Tensor]) -> list[Value] | None:
    """A node's outputs on its noisy operands, or None if it makes too much of their noise."""
    exact = {index: np.asarray(step.inputs[index]) for index in moved}
    before = max(_distance(moved[index], x) for index, x in exact.items())
    outputs = step.outputs
    for reach in (_TIE_REACH, -_TIE_REACH) if decides(step) else (1,):
        pushed = {i: np.asarray(x + reach * finite(moved[i] - x)) for i, x in exact.items()}
        try:
            outputs = step.compute([pushed.get(i, x) for i, x in enumerate(step.inputs)])
        except Exception:  # Noise has taken an operand out of its domain.
            return None
        for y, right, dtype in zip(outputs, step.outputs, step.output_dtypes, strict=True):
            if not (isinstance(y, np.ndarray) and isinstance(right, np.ndarray)):
                continue
            after = _distance(y, right)
            is_smooth = reach == 1 and is_wide(y)
            most = (
                min(_LAST_PLACES * precision(np.dtype(dtype)).epsilon, _SHARE) if is_smooth else 0
            )
            # Noise that grows by small steps must end a stage too, in the end.
            if after > most and (not is_smooth or after > _GAIN * min(before, _GAIN * most)):
                return None
    return outputs


def _distance(noisy: Tensor, exact: Tensor) -> float:
    """As a share of the whole tensor's size."""
    if noisy.shape != exact.shape or not is_wide(exact):
        return 0 if np.array_equal(noisy, exact) else math.inf
    if (np.isfinite(noisy) != np.isfinite(exact)).any():
        return math.inf
    error = float(np.linalg.norm(finite(noisy - exact).ravel()))
    return error and error / (float(np.linalg.norm(finite(exact).ravel())) or 1e-300)
