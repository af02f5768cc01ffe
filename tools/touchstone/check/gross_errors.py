"""Finds elements that pass far from their value, as where a Log magnifies a Sigmoid's error.

A golden's own notes are about whole outputs, and miss a few loose elements among sharp ones.
"""

import collections
from collections.abc import Sequence

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.golden import Allowance
from touchstone.cases.values import Tensor, Values, is_inexact, leaves
from touchstone.oracle.weakness import LOOSE
from touchstone.verdicts import tensors


def of_pass(case: Case, output_sets: Sequence[Values], backend: str) -> list[str]:
    """One for each tensor that has any. What a hand-set tolerance allows is the user's choice."""
    usual, found = _usual_sizes(case), dict[str, str]()
    for index, (answer, actual) in enumerate(zip(case.answers, output_sets, strict=True)):
        derived = {name: y for name, y in actual.items() if not case.tolerance(name, backend)}
        expected = dict(leaves(answer.expected))
        for label, tensor in leaves(derived):
            allowance = answer.allowances.get(label, Allowance())
            if worst := _worst(tensor, expected[label], allowance, usual[label]):
                found.setdefault(label, f"on input set {index}, {label!r} passes with {worst}")
    return list(found.values())


def _worst(actual: Tensor, expected: Tensor, allowance: Allowance, usual: float) -> str | None:
    if not usual or allowance.error is None or (allowance.error <= LOOSE * usual).all():
        return None
    errors = tensors.measure(actual, expected, allowance)
    gross = errors.distance > LOOSE * np.maximum(tensors.finite_sizes(expected), usual)
    if not gross.any():
        return None
    at = np.unravel_index(np.argmax(errors.distance * gross), expected.shape)
    return (
        f"{actual[at]!s} at {list(map(int, at))}, expected {expected[at]!s}, "
        f"since rounding could explain an error of {errors.allowed[at]:.3g} there"
    )


def _usual_sizes(case: Case) -> dict[str, float]:
    """Each tensor's largest mean size: what has cancelled or vanished is no measure of an error."""
    usual: dict[str, float] = collections.defaultdict(float)
    for answer in case.answers:
        for label, tensor in leaves(answer.expected):
            if label in answer.allowances and is_inexact(tensor.dtype) and tensor.size:
                usual[label] = max(usual[label], (tensors.finite_sizes(tensor) / tensor.size).sum())
    return usual
