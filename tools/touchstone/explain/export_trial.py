"""Puts torch's ONNX exporters on trial, with the oracle in place of a backend."""

import contextlib
import dataclasses
from collections.abc import Iterable
from importlib import metadata

from touchstone.cases.case import Case, Format
from touchstone.cases.verdict import Verdict
from touchstone.explain import expected
from touchstone.explain.lab import Lab
from touchstone.explain.reduction import Failure
from touchstone.explain.symptom import UNDEFINED, Symptom
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.reduce.pieces import Piece
from touchstone.verdicts import outputs
from touchstone.verdicts.result import Result


def judge(case: Case) -> Result:
    """Whether the export exists and, on the oracle, gives torch's values. Raises Refused."""
    versions = {name: metadata.version(name) for name in ("torch", "onnxscript")}
    result = Result(case.name, "torch.onnx.export", Verdict.PASS, versions=versions)
    if failure := case.export_failures.get(Format.ONNX):
        innermost = failure.partition("\n")[0].removeprefix("fails ONNX's full check: ")
        return dataclasses.replace(result, verdict=Verdict.ERROR, message=innermost, log=failure)
    try:
        actual = expected.graph_outputs(case)
    except Undefined as refusal:
        return dataclasses.replace(result, verdict=Verdict.ERROR, message=f"{UNDEFINED}{refusal}")
    if case.answers and (found := outputs.compare(case, actual, None)):
        return dataclasses.replace(
            result,
            verdict=Verdict.MISMATCH,
            message=str(found[0]),
            differences=found,
            actual=actual,
        )
    return result


def failures(sets: Iterable[Case]) -> list[Failure]:
    """Those of a case's input sets on which its export fails, the grossest first."""
    found = []
    for case in sets:
        with contextlib.suppress(Refused):
            if (result := judge(case)).verdict is not Verdict.PASS:
                found.append(Failure(case, result))
    return sorted(found, key=lambda failure: -failure.severity)


def reproduce(piece: Piece, original: Failure, lab: Lab) -> Failure | None:
    """The failure of a new export of `piece`, if it is like that of the original's export."""
    with contextlib.suppress(Refused):
        case = piece.draft(lab.new_folder())
        if recorded := original.case.export_failures.get(Format.ONNX):  # A part of the message.
            result = judge(case)
            recorded = recorded.removeprefix("the model ")
            told = Symptom(dataclasses.replace(result, message=recorded)).told_in(result.log)
            alike = result.verdict is Verdict.ERROR and (told or recorded in result.log)
        else:
            result = judge(case := piece.complete(case))
            alike = Symptom(original.result).shown_by(result)
        return Failure(case, result, piece) if alike else None
    return None
