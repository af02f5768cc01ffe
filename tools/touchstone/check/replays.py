"""The two ways to go on from a backend's inner tensors: at quantisers, and stage by stage.

A stage ends where the model magnifies rounding. The oracle is imported only once a replay applies,
since most tests need none.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import ml_dtypes
import numpy as np
import onnx

from touchstone.cases import graphs, traits
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.check.evidence import Evidence
from touchstone.numerics import judge
from touchstone.numerics.floats import DType
from touchstone.numerics.judge import LOOSE, Allowance
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values, is_float, leaves
from touchstone.verdicts import inconclusive, outputs
from touchstone.verdicts.outputs import Difference

# An output is loose if most of it may be off by so many last places, or grossly.
_LAST_PLACES = 2048
# A smaller constant is no weight but a setting, such as the scales from which a size is worked out.
_FEWEST_ELEMENTS = 16
_AT_QUANTISERS = "the oracle followed the integers of this backend's quantisers"


class Replay(Protocol):
    def expose(self, model: onnx.ModelProto) -> onnx.ModelProto | None:
        """A copy with the tensors that it needs as further outputs, if the model has any."""

    def follow(
        self, model: onnx.ModelProto, shown: Sequence[Values], may_vouch: Sequence[bool]
    ) -> Evidence:
        """The evidence once the backend has `shown` that copy's outputs. Raises Refused.

        Args:
            may_vouch: For each input set, whether that run stands for the plain one.
        """


def of_quantisers(evidence: Evidence, backend: str) -> Replay | None:
    """For a model that quantises, or that lets a node round more coarsely than its types do."""
    applies = _is_quantised(evidence.case) or _has_note(evidence.case, NoteKind.LOWER_PRECISION)
    return _AtQuantisers(evidence, backend) if applies else None


def of_stages(evidence: Evidence, backend: str) -> Replay | None:
    """For a golden that is loose, or in which a rounding hides weights. Raises Refused."""
    case, output_sets = evidence.case, evidence.output_sets
    if _is_quantised(case) or _has_note(case, NoteKind.REPLAYED):
        return None
    hidden = []
    if any(traits.of(name).rounds_to_whole for name in case.operators):
        hidden = _hiding_weights(graphs.Graph(model_files.outline(case.models[Format.ONNX])))
    if not (hidden or any(map(_is_in_doubt, case.answers, output_sets))):
        return None
    failures = outputs.compare(case, output_sets, backend)
    if not all(_may_be_a_tie(each, case.answers, output_sets) for each in failures):
        return None
    from touchstone.oracle import stages

    model = model_files.outline(case.models[Format.ONNX])
    cuts = stages.find_cuts(model, case.input_sets, hidden)
    return _InStages(evidence, backend, cuts) if cuts else None


@dataclasses.dataclass(frozen=True)
class _AtQuantisers:
    """Each quantiser's integers must be a legal rounding, and the oracle goes on from them."""

    evidence: Evidence
    backend: str

    def expose(self, model: onnx.ModelProto) -> onnx.ModelProto | None:
        from touchstone.oracle.replay import expose

        return expose(model)

    def follow(
        self, model: onnx.ModelProto, shown: Sequence[Values], may_vouch: Sequence[bool]
    ) -> Evidence:
        from touchstone.check import weak_golden
        from touchstone.oracle.replay import IllegalRounding, replay

        case, output_sets = self.evidence.case, self.evidence.output_sets
        answers, illegal, replayed = list(case.answers), [], 0
        for index in (index for index, may in enumerate(may_vouch) if may):
            try:
                answers[index] = replay(model, case.input_sets[index], shown[index])
                replayed += 1
            except IllegalRounding as error:
                illegal.append(Difference(index, "", str(error)))
            except Refused:
                continue
        followed = dataclasses.replace(case, answers=tuple(answers))
        if _has_note(case, NoteKind.WEAK_GOLDEN) and replayed == len(answers):
            followed = weak_golden.measured(followed)  # The loose golden no longer decides.
        before, after = (
            len(outputs.compare(c, output_sets, self.backend)) for c in (case, followed)
        )
        mattered = bool(illegal) or before != after or {*followed.notes} != {*case.notes}
        notes = [Note(NoteKind.REPLAYED, _AT_QUANTISERS)] * mattered
        return self.evidence.judged_by(followed).adding(illegal, notes)


@dataclasses.dataclass(frozen=True)
class _InStages:
    """Each of the `cuts` is judged, and the oracle goes on from the backend's value of it."""

    evidence: Evidence
    backend: str
    cuts: Mapping[str, DType]

    def expose(self, model: onnx.ModelProto) -> onnx.ModelProto | None:
        return graphs.exposing(model, self.cuts)

    def follow(
        self, model: onnx.ModelProto, shown: Sequence[Values], may_vouch: Sequence[bool]
    ) -> Evidence:
        from touchstone.oracle import stages

        evidence, case, cuts, backend = self.evidence, self.evidence.case, self.cuts, self.backend
        # A backend may compute float16 in float32, and so go on from more digits than it shows.
        wide = tuple(name for name, dtype in cuts.items() if dtype.itemsize >= 4)
        for followed in dict.fromkeys([tuple(cuts), wide]):
            staged = stages.staged(model, cuts, followed)
            whole = _golden_of(staged, case, followed, shown)
            if not (differences := outputs.compare(whole, shown, backend)):
                break
        if not (followed or differences):  # No stage began afresh, so the golden is as sharp.
            return evidence
        names = f"{next(iter(cuts))!r}" + f" and {len(cuts) - 1} more" * (len(cuts) > 1)
        note = Note(NoteKind.REPLAYED, f"in stages, from this backend's own values of {names}")
        if not all(may_vouch):  # The replay can then fail the case, but never clear it.
            faults = [_as_inner(each, model) for each in differences]
            return evidence.adding(faults, [note] * bool(faults))
        if not differences and _hides_a_gross_error(case, whole, followed, shown, backend):
            return evidence
        own = tuple(map(_only, whole.answers, case.answers))
        labels = {label for answer in own for label, _ in leaves(answer.expected)}
        is_inner = (
            each for each in differences if each.output not in {*labels, *case.output_names}
        )
        sharper = dataclasses.replace(case, answers=own, notes=_notes_in_stages(whole, staged))
        return evidence.judged_by(sharper).adding([_as_inner(x, model) for x in is_inner], [note])


def _is_quantised(case: Case) -> bool:
    return any(traits.of(name).quantises for name in case.operators)


def _has_note(case: Case, kind: NoteKind) -> bool:
    return any(note.kind is kind for note in case.notes)


def _hiding_weights(graph: graphs.Graph) -> list[str]:
    """The operands of the roundings through which alone some weight reaches the outputs.

    A small fault in such a weight, as in a duration predictor's, changes no output on most inputs.
    """

    def shows_small_changes(name: str) -> bool:
        return graph.holds_values(name) and not graph.traits(name).rounds_to_whole

    seen = graph.sources((info.name for info in graph.model.graph.output), shows_small_changes)
    weights = {n for n, x in graph.stored.items() if math.prod(x.dims) >= _FEWEST_ELEMENTS} - seen
    roundings = (node for node in graph.nodes if traits.of(node.op_type).rounds_to_whole)
    return [
        name
        for node in roundings
        for name in node.input
        if name in graph.maker and weights & graph.sources([name], shows_small_changes)
    ]


def _hides_a_gross_error(
    case: Case, whole: Case, followed: Sequence[str], shown: Sequence[Values], backend: str
) -> bool:
    """Whether the outputs are far from the golden, and so is a tensor that a stage went on from.

    A Sigmoid may give many times its value and still be within its absolute error. The Log of that
    is then right for its stage, and yet proves nothing.
    """
    own = [{name: values[name] for name in case.output_names} for values in shown]
    if outputs.compare(case, own, backend) or not inconclusive.find(case, own, backend):
        return False
    inner = (each for each in outputs.pairs(whole, shown, backend) if each.label in followed)
    return any(
        judge.measure(
            x.actual, x.expected, Allowance(LOOSE * judge.finite_sizes(x.expected))
        ).wrong.any()
        for x in inner
    )


def _golden_of(
    staged: onnx.ModelProto, case: Case, followed: Sequence[str], output_sets: Sequence[Values]
) -> Case:
    from touchstone.oracle import stages
    from touchstone.oracle.answer import onnx_answer

    input_sets = tuple(
        {**inputs, **{stages.given(name): shown.get(name) for name in followed}}
        for inputs, shown in zip(case.input_sets, output_sets, strict=True)
    )
    answers = tuple(onnx_answer(staged, input_sets))
    return dataclasses.replace(case, input_sets=input_sets, answers=answers)


def _is_in_doubt(answer: Answer, actual: Values) -> bool:
    """Whether the golden is loose, or has another shape, as a near tie could have given it."""
    given = dict(leaves(actual))
    return any(
        given.get(label, y).shape != y.shape or _is_loose(y, answer.allowances.get(label))
        for label, y in leaves(answer.expected)
    )


def _may_be_a_tie(
    failure: Difference, answers: Sequence[Answer], output_sets: Sequence[Values]
) -> bool:
    """Whether a near tie could explain a failure, as a golden cannot hold every way that ties fall.

    None explains a lost number: each stage could be right in the Log of a Sigmoid that reached 0.
    """
    answer, given = answers[failure.input_set], dict(leaves(output_sets[failure.input_set]))
    expected = dict(leaves(answer.expected))
    if any(given.get(label, y).shape != y.shape for label, y in expected.items()):
        return True
    label = failure.output
    if not failure.errors or inconclusive.is_lost(given[label], expected[label]).any():
        return False
    return answer.allowances.get(label, Allowance()).alternatives is not None


def _is_loose(expected: Tensor, allowance: Allowance | None) -> bool:
    if not (allowance and expected.size and is_float(expected.dtype)):
        return False
    values, others = expected.astype(float), allowance.without_overflow().alternatives
    if others is not None and (others.astype(float) != values).any(0).mean() > 0.5:
        return True
    known = np.isfinite(values)
    if allowance.error is None or not known.any():
        return False
    share = min(_LAST_PLACES * float(ml_dtypes.finfo(expected.dtype).eps), LOOSE)
    return bool(np.median(allowance.error[known]) > share * np.abs(values[known]).mean() > 0)


def _notes_in_stages(whole: Case, staged: onnx.ModelProto) -> tuple[Note, ...]:
    """The case's notes, with what the stages cannot see in place of what the golden could not."""
    from touchstone.check import weak_golden
    from touchstone.oracle.graph.evaluator import Evaluator

    others = tuple(note for note in whole.notes if note.kind is not NoteKind.WEAK_GOLDEN)
    if others == whole.notes:
        return others
    spots = weak_golden.of_graph(whole, Evaluator(staged))
    return weak_golden.added(dataclasses.replace(whole, notes=others), spots).notes


def _only(answer: Answer, like: Answer) -> Answer:
    return Answer({name: answer.expected[name] for name in like.expected}, answer.allowances)


def _as_inner(difference: Difference, model: onnx.ModelProto) -> Difference:
    """The difference under no output's name, since a report shows the plain run's outputs."""
    from touchstone.oracle import stages

    subject = f"{difference.output!r}, from {stages.source(model, difference.output)}"
    detail = f"in the replay, {subject}: {difference.detail}"
    return Difference(difference.input_set, "", detail)
