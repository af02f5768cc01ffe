"""Finds the goldens that a wrong backend could pass."""

from collections.abc import Collection, Mapping

import numpy as np

from touchstone.cases.golden import Allowance, Answer, Note, NoteKind
from touchstone.cases.values import Tensor, Values, is_inexact, leaves

# An output is too loose when most of it may be off by this share of its mean magnitude.
LOOSE = 0.1


def weak_notes(expected: Values, allowed: Mapping[str, Tensor]) -> tuple[Note, ...]:
    """A note for each output that is constant, all NaN, or allowed too much error.

    Args:
        allowed: The absolute error allowed, by the labels of `values.leaves`; none if absent.
    """
    return judged(expected, {label: Allowance(error) for label, error in allowed.items()}).notes


def judged(
    expected: Values, allowances: dict[str, Allowance], blunted: Collection[str] = ()
) -> Answer:
    """The answer of these parts, with a note for each weak output.

    Args:
        blunted: The labels of outputs whose allowed error is mostly due to near ties.
    """
    notes = []
    for label, tensor in leaves(expected):
        with np.errstate(all="ignore"):
            weakness = _weakness(tensor, allowances.get(label, Allowance()))
        if not weakness and label in blunted and tensor.size > 1:
            weakness = "is allowed far more than rounding noise, because of near ties"
        if weakness:
            notes.append(Note(NoteKind.WEAK_GOLDEN, f"output {label!r} {weakness}"))
    return Answer(expected, allowances, tuple(notes))


def _weakness(tensor: Tensor, allowance: Allowance) -> str | None:
    if tensor.size <= 1:
        return None
    inexact = is_inexact(tensor.dtype)
    values = (
        tensor.astype(np.complex128 if tensor.dtype.kind == "c" else float) if inexact else tensor
    )
    if inexact and np.isnan(values).all():
        return "is all NaN"
    if (values == values.flat[0]).all():
        return f"is constant ({tensor.flat[0]!s})"
    if allowance.alternatives is not None:
        others = allowance.alternatives.astype(values.dtype)
        undecided = ((others != values) & (values == values)).any(axis=0).mean()
        if undecided > 0.5:
            return f"has more than one right value in {undecided:.0%} of its elements"
    if inexact and allowance.error is not None:
        return _looseness(values, np.broadcast_to(allowance.error, values.shape).astype(float))
    return None


def _looseness(values: Tensor, error: Tensor) -> str | None:
    finite = np.isfinite(values)
    if not finite.any():
        return None
    # Zeros that must be exact, as after a ReLU, say nothing about the values around them.
    telling = finite & (values != 0) if values[finite].any() else finite
    typical_error, magnitude = np.median(error[telling]), np.abs(values[telling]).mean()
    if typical_error > LOOSE * magnitude > 0:
        return f"may be off by {typical_error:.2g} where its values are about {magnitude:.2g}"
    if (
        finite.all()
        and values.dtype.kind == "f"
        and (values - error).max() <= (values + error).min()
    ):
        return "varies by less than its allowed error"
    return None
