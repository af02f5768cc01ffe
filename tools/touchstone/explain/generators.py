"""Explains a failure of a lifted case that lies in the backend's own random generators."""

import dataclasses

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.check import generators, own_noise
from touchstone.explain import optimizer
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.explain.lab import Lab
from touchstone.reduce.pieces import Node
from touchstone.verdicts.result import Result


def narrow(case: Case, result: Result, lab: Lab, found: Explanation) -> tuple[Case, Result] | None:
    """The model that fails, lifted or as it was written, and how. None if nothing is left."""
    if not case.original or result.verdict in (Verdict.PASS, Verdict.UNAVAILABLE):
        return case, result
    lifted = dataclasses.replace(case, original=None)
    if (alone := lab.check(lifted)).verdict is not Verdict.PASS:
        found.evidence.append("It fails with its noise lifted to inputs, so that form is examined.")
        return lifted, alone
    found.evidence.append("It passes with its noise lifted to inputs, but not with its own.")
    if result.verdict is not Verdict.MISMATCH:
        return own_noise.as_written(case), result
    if isinstance(first := result.differences[0], generators.WrongDraws):
        found.node = Node(first.op_type, first.name)
    if (off := optimizer.off(lab)) and optimizer.cured_by(lab, case, off):
        found.blame(Culprit.OPTIMIZER, "It passes with the optimiser off.")
        optimizer.find_passes(lab, case, found)
    else:
        found.blame(Culprit.KERNEL, f"{first}.")
    found.evidence.append("There is no repro, since no expected values could show that.")
    return None
