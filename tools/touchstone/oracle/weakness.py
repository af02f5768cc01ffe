"""Finds the outputs that a wrong backend could give, whatever the graph behind them."""

from collections.abc import Collection, Sequence

import numpy as np

from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.numerics.judge import LOOSE, Allowance
from touchstone.numerics.values import Tensor, is_inexact, leaves


def of_outputs(
    answers: Sequence[Answer], fixed: Collection[str] = (), *, alone: bool = False
) -> list[Note]:
    """A note for each output that says next to nothing in every input set.

    Args:
        fixed: The names of outputs to leave out.
        alone: Whether the outputs are all that is known, there being no graph to measure.
    """
    found: dict[str, list[str | None]] = {}
    for answer in answers:
        for label, tensor in leaves({n: y for n, y in answer.expected.items() if n not in fixed}):
            allowance = answer.allowances.get(label, Allowance()).without_overflow()
            with np.errstate(all="ignore"):
                weakness = _weakness(tensor, allowance) if tensor.size > (not alone) else None
                weakness = weakness or (_emptiness(tensor) if alone else None)
            found.setdefault(label, []).append(weakness)
    sets = "input set 0" if len(answers) == 1 else "input set 0, and no better in the others"
    return [
        Note(NoteKind.WEAK_GOLDEN, f"output {label!r} {each[0]} in {sets}")
        for label, each in found.items()
        if all(each)
    ]


def _emptiness(tensor: Tensor) -> str | None:
    if not tensor.size:
        return "is empty"
    is_lost = is_inexact(tensor.dtype) and not np.isfinite(tensor.astype(complex)).any()
    return "has nothing finite" if is_lost else None


def _weakness(tensor: Tensor, allowance: Allowance) -> str | None:
    inexact = is_inexact(tensor.dtype)
    values = (
        tensor.astype(np.complex128 if tensor.dtype.kind == "c" else float) if inexact else tensor
    )
    if inexact and np.isnan(values).all():
        return "is all NaN"
    if tensor.size > 1 and (values == values.flat[0]).all():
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
        and values.size > 1
        and values.dtype.kind == "f"
        and (values - error).max() <= (values + error).min()
    ):
        return "varies by less than its allowed error"
    return None
