"""Completes a draft into a golden, by asking an oracle or taking the values that it came with."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import ml_dtypes
import numpy as np

from touchstone.cases import folder, model_files
from touchstone.cases.case import PENDING, SUPPLIED, Case, Format, Tolerance
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Allowance, Answer, Note, NoteKind
from touchstone.cases.values import Tensor, describe, is_inexact, leaves
from touchstone.compare import outputs
from touchstone.oracle import fixed, weakness
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.graph.errors import RandomModel, Refused

Oracle = Callable[[], Sequence[Answer]]

_MAYBE_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")


def onnx_golden(draft: Case) -> Case:
    """Raises Refused if there is no answer that the oracle can stand by."""

    def oracle() -> Sequence[Answer]:
        return onnx_answer(model_files.load(draft.models[Format.ONNX]), draft.input_sets)

    return complete(draft, oracle, "onnx.reference in float64, corrected")


def complete(draft: Case, oracle: Oracle, oracle_name: str) -> Case:
    if draft.oracle != PENDING:
        return _note_weakness(_with_supplied_values(draft, oracle))
    golden = dataclasses.replace(draft, answers=tuple(oracle()), oracle=oracle_name)
    _check_known_values(draft.answers, golden)
    return _note_weakness(golden)


def save(case: Case, destination: Path) -> None:
    folder.write(case, destination, _tolerance_for_other_runners(case))


def advice(refusal: Refused) -> str:
    """What to tell someone whose model has no golden."""
    if isinstance(refusal, RandomModel):
        return f"{NoteKind.RANDOM_MODEL}: {refusal}"
    return f"the oracle refuses the model: {refusal}"


def _check_known_values(known: Sequence[Answer], golden: Case) -> None:
    for index, (stated, answer) in enumerate(zip(known, golden.answers, strict=False)):
        last_bit = tuple(
            Tolerance(float(ml_dtypes.finfo(value.dtype).eps), 0, "the last bit", name)
            for name, value in stated.expected.items()
            if isinstance(value, np.ndarray) and is_inexact(value.dtype)
        )
        strict = dataclasses.replace(golden, answers=(stated,), tolerances=last_bit)
        given = {name: answer.expected[name] for name in stated.expected}
        for difference in outputs.compare(strict, [given], None):
            where = dataclasses.replace(difference, input_set=index)
            raise InputError(f"the oracle disagrees with the known value: {where}")


def _with_supplied_values(draft: Case, oracle: Oracle) -> Case:
    """Supplied values stay as they are, but the oracle can still say how much error is fair."""
    maybe_random = draft.dropout or any(op.startswith(_MAYBE_RANDOM) for op in draft.operators)
    if _all_hand_set(draft) and not maybe_random:
        return draft
    try:
        answers = tuple(map(_borrow_allowances, draft.answers, oracle()))
    except RandomModel as refusal:
        note = Note(NoteKind.RANDOM_MODEL, str(refusal))
        return dataclasses.replace(draft, notes=(*draft.notes, note))
    except Refused:
        return draft
    return draft if _all_hand_set(draft) else dataclasses.replace(draft, answers=answers)


def _borrow_allowances(supplied: Answer, right: Answer) -> Answer:
    right_tensors = dict(leaves(right.expected))
    allowances = {}
    for label, tensor in leaves(supplied.expected):
        if label in right.allowances and describe(tensor) == describe(right_tensors[label]):
            allowance = right.allowances[label]
            # The engine that the values came from rounded too, and perhaps the other way.
            error = None if allowance.error is None else 2 * allowance.error
            ties = _near_ties(tensor, right_tensors[label], allowance.alternatives)
            allowances[label] = Allowance(error, ties)
    return Answer(supplied.expected, allowances)


def _near_ties(supplied: Tensor, right: Tensor, alternatives: Tensor | None) -> Tensor | None:
    """Every right value where there are several. Elsewhere only the supplied one counts."""
    if alternatives is None:
        return None
    undecided = (alternatives != right).any(axis=0)
    return np.where(undecided, np.concatenate([right[np.newaxis], alternatives]), supplied)


def _note_weakness(case: Case) -> Case:
    """Judges each output under the allowance that will really apply to it."""
    if case.weak_reason and case.oracle == SUPPLIED:
        return case
    answers = []
    for answer in case.answers:
        applied = _applied(dataclasses.replace(case, dropout=None), answer)
        found = {*answer.notes, *weakness.judged(answer.expected, applied.allowances).notes}
        answers.append(dataclasses.replace(answer, notes=tuple(sorted(found, key=str))))
    notes = dict.fromkeys([*case.notes, *(note for answer in answers for note in answer.notes)])
    return dataclasses.replace(case, answers=tuple(answers), notes=tuple(notes))


def _tolerance_for_other_runners(case: Case) -> tuple[float, float]:
    if not _all_hand_set(case):
        return fixed.fair_tolerance(map(functools.partial(_applied, case), case.answers))
    stated = [t for name in case.output_names if (t := case.tolerance(name, None))]
    return max(t.rtol for t in stated), max(t.atol for t in stated)


def _applied(case: Case, answer: Answer) -> Answer:
    allowances: dict[str, Allowance] = {}
    for name in answer.expected:
        allowances |= outputs.allowance_for(case, answer, name, None)
    return Answer(answer.expected, allowances)


def _all_hand_set(case: Case) -> bool:
    return all(case.tolerance(name, None) for name in case.output_names)
