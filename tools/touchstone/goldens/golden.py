"""Completes a draft into a golden, by asking an oracle or taking the values that it came with."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import ml_dtypes
import numpy as np

from touchstone.cases import lifting, random_nodes
from touchstone.cases.case import PENDING, SUPPLIED, Case, Format, Freedom, Scratch, Tolerance
from touchstone.cases.decoding import decoder, steps
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import folder, model_files
from touchstone.cases.rewriting import Unfit
from touchstone.check import weak_golden
from touchstone.goldens import redraw, sizes
from touchstone.numerics import judge
from touchstone.numerics.fault_runs import FaultyModel
from touchstone.numerics.floats import finite, precision
from touchstone.numerics.judge import Allowance
from touchstone.numerics.refusals import RandomModel, Refused
from touchstone.numerics.values import Tensor, Values, describe, is_inexact, leaves
from touchstone.oracle import fixed
from touchstone.oracle.answer import onnx_answer, precision_notes
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.randomness import noiseless_answers
from touchstone.verdicts import outputs

_ONNX_ORACLE = "onnx.reference in float64, corrected"

# However much a model magnifies rounding, an error of this share of a supplied value is too large.
_FAR = 1 / 16
_LAST_PLACES = 32


def onnx_golden(draft: Case) -> Case:
    """The golden of an ONNX draft. Raises Refused if the oracle can stand by no answer."""
    try:
        return _onnx_golden(draft)
    except RandomModel:
        if (with_noise := lifted(draft)) is draft:
            raise
    return _onnx_golden(with_noise)


def lifted(draft: Case) -> Case:
    """The draft with its noise among its inputs; or the draft itself, if it draws none."""
    if draft.is_from_torch or random_nodes.OPERATORS.isdisjoint(draft.operators):
        return draft
    scratch = Scratch()
    try:
        for part in lifting.rewrite(draft, scratch.path):
            return dataclasses.replace(part.case, notes=draft.notes + part.notes, scratch=scratch)
    except Unfit as error:
        raise RandomModel(str(error)) from error
    return draft


def with_steps(draft: Case, graph: Evaluator | None = None) -> Case:
    """An ONNX draft with its decoding steps among its input sets. Raises Refused."""
    if not draft.steps:
        return draft
    graph = graph or Evaluator(model_files.outline(draft.models[Format.ONNX]))
    return steps.taken(draft, decoder.of_model(graph.model), graph.run)


def _onnx_golden(draft: Case) -> Case:
    model = functools.cache(lambda: model_files.outline(draft.models[Format.ONNX]))
    graph = functools.cache(lambda: Evaluator(model()))

    def oracle(input_sets: Sequence[Values]) -> Sequence[Answer]:
        try:
            return onnx_answer(graph(), input_sets)
        except RandomModel:
            if not draft.has_supplied_values:
                raise
        return noiseless_answers(model(), input_sets)  # Their noise is not known.

    if draft.steps or (draft.freedom.sizes and not draft.keeps_its_inputs):
        draft = sizes.settled(draft, sizes.OnnxModel(graph()), lambda x: with_steps(x, graph()))
    if notes := precision_notes(model()):
        draft = dataclasses.replace(draft, notes=tuple(dict.fromkeys((*draft.notes, *notes))))
    try:
        return complete(draft, oracle, _ONNX_ORACLE, graph)
    except Refused as refusal:
        if isinstance(refusal, RandomModel) or not _may_draw_again(draft):
            raise
        valid = redraw.repaired(draft, graph())
        if valid.notes == draft.notes:
            raise
    return complete(valid, oracle, _ONNX_ORACLE, graph)


def onnx_answers(draft: Case, graph: Evaluator | None = None) -> Case:
    """Only the oracle's answers, for an experiment that needs no notes. Raises Refused."""
    answers = onnx_answer(graph or model_files.outline(draft.models[Format.ONNX]), draft.input_sets)
    return dataclasses.replace(draft, answers=tuple(answers), oracle=_ONNX_ORACLE)


def complete(
    draft: Case,
    oracle: redraw.Oracle,
    oracle_name: str,
    graph: Callable[[], Evaluator],
    module: Callable[[Case], FaultyModel] | None = None,
) -> Case:
    """The golden, with its notes on what a pass of it could not see.

    Args:
        graph: Gives the draft's ONNX model, and is called only if the draft has one.
        module: Gives the draft's torch module, in which faults are planted if no export will do.
    """
    if draft.oracle != PENDING:
        supplied = dataclasses.replace(draft, prefers_oracle=False)
        confirmed = draft.prefers_oracle and _confirmed(supplied, oracle, oracle_name)
        golden = confirmed or _with_supplied_values(supplied, oracle)
    else:
        answers = tuple(oracle(draft.input_sets))
        golden = dataclasses.replace(draft, answers=answers, oracle=oracle_name)
        _check_known_values(draft.answers, golden)
    if golden.weak_reason and draft.oracle == SUPPLIED:
        return dataclasses.replace(golden, freedom=Freedom())
    spots = None
    with contextlib.suppress(Refused):
        if Format.ONNX in draft.models and _may_draw_again(draft):
            golden, spots = redraw.improved(golden, graph(), oracle)
        elif Format.ONNX in draft.models:
            spots = weak_golden.of_graph(golden, graph())
    with contextlib.suppress(Refused):
        if module and not spots:
            spots = weak_golden.measure(golden, module(golden))
    return weak_golden.added(dataclasses.replace(golden, freedom=Freedom()), spots)


def save(case: Case, destination: Path) -> None:
    folder.write(case, destination, _tolerance_for_other_runners(case))


def _may_draw_again(draft: Case) -> bool:
    return bool(draft.freedom.inputs) and not draft.keeps_its_inputs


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


def _confirmed(draft: Case, oracle: redraw.Oracle, oracle_name: str) -> Case | None:
    """The oracle's golden, if it and the supplied values agree by the bounds of either."""
    if _may_be_random(draft):
        return None
    try:
        answers = tuple(oracle(draft.input_sets))
    except Refused:
        return None
    # A known gap that came with the case was of its supplied values.
    golden = dataclasses.replace(draft, answers=answers, oracle=oracle_name, tolerances=(), gaps={})
    for judged, other in ((draft, golden), (golden, draft)):
        if not outputs.compare(judged, [answer.expected for answer in other.answers], None):
            return golden
    return None


def _may_be_random(draft: Case) -> bool:
    return bool(draft.dropout) or not random_nodes.OPERATORS.isdisjoint(draft.operators)


def _with_supplied_values(draft: Case, oracle: redraw.Oracle) -> Case:
    """Supplied values stay as they are, but the oracle can still say how much error is fair."""
    if _all_hand_set(draft) and not _may_be_random(draft):
        return draft
    try:
        allowed = functools.partial(_allowed_for, by_user=draft.oracle == SUPPLIED)
        answers = tuple(map(allowed, draft.answers, oracle(draft.input_sets)))
    except RandomModel as refusal:
        note = Note(NoteKind.RANDOM_MODEL, f"{refusal}; only the same generator gives these values")
        return dataclasses.replace(draft, notes=(*draft.notes, note))
    except Refused:
        return draft
    return draft if _all_hand_set(draft) else dataclasses.replace(draft, answers=answers)


def _tolerance_for_other_runners(case: Case) -> tuple[float, float]:
    if not _all_hand_set(case):
        return fixed.fair_tolerance(map(functools.partial(outputs.applied, case), case.answers))
    stated = [t for name in case.output_names if (t := case.tolerance(name, None))]
    return max(t.rtol for t in stated), max(t.atol for t in stated)


def _all_hand_set(case: Case) -> bool:
    return all(case.tolerance(name, None) for name in case.output_names)


def _allowed_for(supplied: Answer, right: Answer, *, by_user: bool) -> Answer:
    """The supplied values as they are, with allowances from the oracle's answer.

    Args:
        by_user: Whether they are the answer, and not only what some backend gave.
    """
    right_tensors = dict(leaves(right.expected))
    allowances = {}
    for label, tensor in leaves(supplied.expected):
        if label in right.allowances and describe(tensor) == describe(right_tensors[label]):
            allowance = right.allowances[label].without_overflow()
            # The engine that the values came from rounded too, and perhaps the other way.
            error = None if allowance.error is None else 2 * allowance.error
            doubled = Allowance(error, allowance.alternatives)
            others = _other_values(tensor, right_tensors[label], doubled)
            whole = allowance.whole and dataclasses.replace(
                allowance.whole, spread=2 * allowance.whole.spread
            )
            if judge.measure(tensor, right_tensors[label], allowance).wrong.any():
                whole = None  # These are not the values whose noise the oracle measured.
            if by_user and error is not None:
                error = _capped(tensor, error)
            allowances[label] = dataclasses.replace(
                allowance, error=error, alternatives=others, whole=whole, bounds=None
            )
    return Answer(supplied.expected, allowances, is_large=right.is_large, writes=right.writes)


def _other_values(supplied: Tensor, right: Tensor, allowance: Allowance) -> Tensor | None:
    """Every right value where there are several, if the supplied one is among them."""
    if allowance.alternatives is None:
        return None
    rights = np.concatenate([right[np.newaxis], allowance.alternatives])
    undecided = np.any([judge.measure(y, right, Allowance()).wrong for y in rights], axis=0)
    counts = undecided & ~judge.measure(supplied, right, allowance).wrong
    return np.where(counts, rights, supplied) if counts.any() else None


def _capped(supplied: Tensor, error: Tensor) -> Tensor:
    """The allowed error, capped so that nothing far from the user's own values passes."""
    size = np.abs(finite(supplied.astype(complex)))
    size = np.maximum(size, judge.usual_size(size))
    far = max(_FAR, _LAST_PLACES * precision(supplied.dtype).epsilon) * size
    # Values that are all noise, as a difference that should be 0 is, have no size to go by.
    return np.where(error < 4 * size, np.minimum(error, far), error).astype(error.dtype)
