"""The one pair of tolerances that comes nearest to derived allowances, for other runners."""

import decimal
from collections.abc import Iterable

import numpy as np

from touchstone.cases.golden import Answer
from touchstone.numerics.values import Tensor, leaves


def fair_tolerance(answers: Iterable[Answer]) -> tuple[float, float]:
    """An `(rtol, atol)` with `atol + rtol * abs(expected)` at least each element's allowed error.

    The larger values set `rtol`, and `atol` covers what is left. No pair can express the
    alternatives of a near tie, so they are left out.
    """
    outputs = [output for answer in answers for output in _magnitudes_and_errors(answer)]
    rtol = _round_up(max((_relative_error(*output) for output in outputs), default=0.0))
    atol = max((float((error - rtol * size).max()) for size, error in outputs), default=0.0)
    return rtol, _round_up(max(atol, 0.0))


def _magnitudes_and_errors(answer: Answer) -> Iterable[tuple[Tensor, Tensor]]:
    for label, tensor in leaves(answer.expected):
        allowance = answer.allowances.get(label)
        if allowance is None or allowance.error is None:
            continue
        magnitude = np.abs(tensor.astype(np.complex128))
        finite = np.isfinite(magnitude)
        if finite.any():
            error = np.broadcast_to(allowance.error, tensor.shape)
            yield magnitude[finite], error[finite].astype(np.float64)


def _relative_error(magnitude: Tensor, error: Tensor) -> float:
    # Values that are mostly noise are for atol: a ratio taken from them would excuse anything.
    large = (magnitude >= np.median(magnitude)) & (magnitude > 10 * error)
    # The largest ratio: what rtol left of a huge value's error would fall to atol, for all to use.
    return float(np.max(error[large] / magnitude[large], initial=0))


def _round_up(value: float) -> float:
    two_digits = decimal.Context(prec=2, rounding=decimal.ROUND_CEILING)
    return float(two_digits.create_decimal(repr(value)))
