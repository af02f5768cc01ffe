"""Goldens that test the conversion itself, on an engine other than PopART."""

import dataclasses

from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.verdict import Gap, Verdict

_NOTE = Note(NoteKind.CONVERSION_CHECK, "this tests the conversion for PopART; PopART did not run")


def golden(fitted: Case, engine_gap: Gap | None) -> Case:
    """A fitted case without what is predicted of PopART, which must excuse nothing here.

    Args:
        engine_gap: The other engine's known gap on the case as it was before the conversion.
    """
    gap = fitted.gaps.get(Format.ONNX)
    if gap and gap.predicted:
        has_model = Format.ONNX in fitted.models
        gap = None if has_model else dataclasses.replace(gap, predicted=False)
    if engine_gap and not gap and Format.ONNX in fitted.models:
        # The conversion may well have taken away what the engine stumbled on.
        verdicts = tuple(dict.fromkeys([*engine_gap.verdicts, Verdict.PASS]))
        gap = dataclasses.replace(engine_gap, verdicts=verdicts)
    gaps = {Format.ONNX: gap} if gap else {}
    return dataclasses.replace(fitted, gaps=gaps, notes=(*fitted.notes, _NOTE))
