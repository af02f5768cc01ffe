"""`compare`, from two models to what is said of them."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx

from touchstone.authoring import file_case
from touchstone.authoring.file_case import FileOptions
from touchstone.cases import graphs, lifting, random_nodes
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.golden import NoteKind
from touchstone.cases.io import model_files, tensor_files
from touchstone.cases.rewriting import Unfit
from touchstone.check import subjects
from touchstone.check.loop import Progress
from touchstone.check.subjects import Subject
from touchstone.conversions import causes, keep_precise, originals, pair, ranking, repro
from touchstone.conversions.comparison import Comparison, Outcome, Share
from touchstone.conversions.flow import name_of
from touchstone.conversions.formats import Formats
from touchstone.conversions.gates import Gates
from touchstone.conversions.judge import Finding, Judge
from touchstone.conversions.originals import Trial
from touchstone.conversions.pair import Pair
from touchstone.conversions.study import Study
from touchstone.conversions.trace import Cause, Kind
from touchstone.goldens import golden
from touchstone.oracle.answer import precision_notes
from touchstone.oracle.graph.errors import Refused, Undefined

# A loss this many times what its formats explain is worth a word, even if the outputs hide it.
_GLARING = 3
_MOST_NOTED = 3


@dataclasses.dataclass(frozen=True)
class Settings:
    """`staged` is a folder for the repro. `is_thorough` asks for the whole ranking."""

    gates: Gates = dataclasses.field(default_factory=Gates)
    is_thorough: bool = False
    staged: Path | None = None
    progress: Progress = contextlib.nullcontext


class Session:
    """Raises InputError, also if the oracle cannot run either model."""

    def __init__(self, subject: Subject, converted: onnx.ModelProto, settings: Settings) -> None:
        self._subject, self._settings = subject, settings
        self._converted = converted
        self._notes = [note.detail for note in precision_notes(converted)]
        self._pair: Pair | None = None
        self._judge = Judge()

    def run(self, more_inputs: Iterable[Sequence[tensor_files.Source]]) -> Comparison:
        draft = self._subject.draft
        # Searching inputs would overflow and clip where the user's own never do.
        may_redraw = not Formats(self._converted, onnx.ModelProto()).are_narrow
        trials = originals.trials(self._subject, more_inputs, may_redraw=may_redraw)
        try:
            while True:
                with self._settings.progress(f"Comparing on input set {self._judge.input_sets}"):
                    if (trial := next(trials, None)) is None:
                        break
                    self._judge.add(trial, self._study(trial))
        except Refused as refusal:
            advice = subjects.advice_on_refusal(draft, refusal)
            raise InputError(
                f"the oracle refuses the original: {refusal}\n{advice}".strip()
            ) from None
        assert self._judge.worst
        with self._settings.progress("Finding where the loss comes from"):
            return self._conclude(self._judge.worst)

    def _study(self, trial: Trial) -> Study:
        if not self._judge.input_sets:
            self._notes += [str(n) for n in trial.case.notes if n.kind is not NoteKind.WEAK_GOLDEN]
        study = Study(self._pair_for(trial), trial.inputs)
        is_its_fault = isinstance(study.refusal, Undefined) or "NaN" in str(study.refusal)
        if study.refusal and not is_its_fault:
            raise InputError(f"the oracle refuses the converted model: {study.refusal}")
        return study

    def _pair_for(self, trial: Trial) -> Pair:
        if self._pair and not trial.case.is_from_torch:
            return self._pair
        if trial.case.is_from_torch:
            graph = originals.export(trial)
            if not graph:
                self._notes.append(
                    "the original has no right ONNX export, so only the outputs are compared"
                )
        else:
            graph = model_files.outline(trial.case.models[Format.ONNX])
        converted = self._converted
        try:
            if not random_nodes.OPERATORS.isdisjoint(graphs.operators(converted)):
                converted = lifting.lift(converted)[0]
            ties = pair.tie(originals.ports(trial.case), converted)
            self._notes += ties.notes
            self._pair = Pair(graph or originals.stand_in(trial), converted, ties)
        except Unfit as error:
            raise InputError(f"the converted model draws random numbers, and {error}") from None
        return self._pair

    def _conclude(self, finding: Finding) -> Comparison:
        study, is_different = finding.study, finding.outcome is Outcome.DIFFERENT
        outputs = [tally.output() for tally in self._judge.tallies.values()]
        missed, shrinks = self._settings.gates.apply(outputs)
        losses = study.losses if study.has_outputs else []
        cause = self._blame(finding) if is_different else None

        groups: list[ranking.Group] = []
        if finding.outcome is Outcome.LOSSY or (shrinks and is_different and study.is_finite):
            # Unexplained losses that do no harm may be large, and undo each other.
            members = [
                i
                for i, x in enumerate(losses)
                if x.change and (is_different or not x.is_unexplained)
            ]
            is_thorough = self._settings.is_thorough or shrinks or not study.is_heavy
            groups = ranking.rank(
                study, members, ranking.THOROUGH if is_thorough else ranking.QUICK
            )
        if finding.outcome is Outcome.LOSSY:
            self._note_hidden_faults(study)
        kept = self._keep_precise(study, cause, groups, shrinks)
        total = sum(group.loss for group in groups)
        return Comparison(
            finding.outcome,
            input_sets=self._judge.input_sets,
            outputs=outputs,
            node=cause and name_of(cause.node),
            op_type=cause and cause.node.op_type,
            cause=cause and str(cause),
            missed=missed,
            keep_precise=kept,
            argument=keep_precise.as_argument(kept, study) if kept else None,
            ranking=[Share(g.members, g.loss / total) for g in groups if g.loss],
            layers=[ranking.layer(study, loss) for loss in losses],
            notes=list(dict.fromkeys(self._notes)),
            weak=[] if is_different else self._judge.weak,
        )

    def _blame(self, finding: Finding) -> Cause | None:
        study, staged = finding.study, self._settings.staged
        guilty = study.guilty() if study.has_outputs else None
        cause = causes.of_loss(study, guilty) if study.has_outputs else causes.of_failure(study)
        if self._judge.input_sets > 1:
            self._notes.append(f"the difference shows on input set {finding.input_set}")
        if self._subject.draft.freedom.inputs and cause and cause.kind is not Kind.OTHER:
            self._notes.append(
                "the inputs were drawn; if real ones stay in a smaller range, give them"
            )
        if staged:
            repro.write(study, guilty and guilty.site, staged)
            if guilty and not _is_different(staged):
                repro.write(study, None, staged)
        return cause

    def _note_hidden_faults(self, study: Study) -> None:
        glaring = [x for x in study.losses if x.excess > _GLARING and not x.is_of_masks]
        for loss in glaring[:_MOST_NOTED]:
            self._notes.append(f"too little to show at the outputs: {causes.of_loss(study, loss)}")

    def _keep_precise(
        self,
        study: Study,
        cause: Cause | None,
        groups: Sequence[ranking.Group],
        shrinks: dict[str, float],
    ) -> list[str]:
        if cause and cause.kind is Kind.RANGE and cause.dtype is not None:
            kept = keep_precise.against_range(study, cause.dtype)
        elif shrinks and groups:
            kept = keep_precise.against_loss(study, groups, shrinks)
        else:
            return []
        if not kept:
            self._notes.append("no set of nodes to leave in float32 was found to be enough")
        elif not {node.name for node in graphs.all_nodes(study.pair.original.model)}.issuperset(
            kept
        ):
            self._notes.append("converters go by names: give each node that of its first output")
        return kept or []


def fixed_sizes(draft: Case, converted: onnx.ModelProto) -> list[str]:
    """Those to draw inputs at, since the converted model takes no others. Raises InputError."""
    ports = originals.ports(draft)
    sizes = pair.fixed_sizes(ports[0], pair.tie(ports, converted))
    return sizes if draft.freedom.inputs and not draft.is_from_torch else []


def load_converted(model: object) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return model
    if not isinstance(model, str | os.PathLike) or Path(model).suffix in (".pt2", ".py"):
        raise InputError("the converted model is an .onnx file or an onnx.ModelProto")
    return model_files.outline(Path(model))


def _is_different(folder: Path) -> bool:
    """Whether a repro is."""
    options = FileOptions(inputs=[folder / repro.INPUTS])
    path = folder / repro.ORIGINAL
    subject = Subject(file_case.declare("repro", path, options).draft(path), golden.onnx_golden)
    with contextlib.suppress(InputError):
        converted = model_files.outline(folder / repro.CONVERTED)
        return Session(subject, converted, Settings()).run(()).outcome is Outcome.DIFFERENT
    return False
