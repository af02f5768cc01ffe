"""One run of `compare`: from two models to a `Comparison`."""

import contextlib
import copy
import dataclasses
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx

from touchstone.authoring import file_case, hub
from touchstone.authoring.file_case import FileOptions
from touchstone.cases import graphs, lifting, random_nodes
from touchstone.cases.case import PENDING, Case, Format, Freedom, OpenSizes, is_on_hub
from touchstone.cases.errors import InputError
from touchstone.cases.golden import NoteKind
from touchstone.cases.graphs import name_of
from touchstone.cases.io import files, model_files, tensor_files
from touchstone.cases.rewriting import Unfit
from touchstone.check import subjects
from touchstone.check.loop import Progress
from touchstone.check.subjects import Subject
from touchstone.conversions import keep_precise, originals, pair, repro, search
from touchstone.conversions.comparison import Comparison, ComparisonOutcome
from touchstone.conversions.diagnosis import Diagnosis
from touchstone.conversions.formats import Formats
from touchstone.conversions.judge import Judge, SetOutcome, Thresholds
from touchstone.conversions.node_anomalies import Anomaly, AnomalyKind
from touchstone.conversions.originals import InputSet
from touchstone.conversions.pair import ModelPair
from touchstone.conversions.study import Study
from touchstone.goldens import golden
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.numerics.values import Values
from touchstone.oracle.answer import precision_notes


@dataclasses.dataclass(frozen=True)
class CompareSettings:
    """`staged` is a folder for the repro. `is_thorough` asks for the whole ranking."""

    thresholds: Thresholds = dataclasses.field(default_factory=Thresholds)
    is_thorough: bool = False
    staged: Path | None = None
    progress: Progress = contextlib.nullcontext


class CompareSession:
    """Compares two models. Raises InputError, also if the oracle cannot run either of them."""

    def __init__(
        self, subject: Subject, converted: onnx.ModelProto, settings: CompareSettings
    ) -> None:
        self._subject, self._settings = subject, settings
        self._converted = converted
        self._notes = [note.detail for note in precision_notes(converted)]
        self._pair: ModelPair | None = None
        self._first: InputSet | None = None
        self._judge = Judge()
        self._weak: list[str] = []

    @np.errstate(all="ignore")  # Infinities and NaN are findings like any other.
    def run(self, more_inputs: Iterable[Sequence[tensor_files.Source]]) -> Comparison:
        draft = self._subject.draft
        # Redrawn inputs could overflow and clip where the user's own never do.
        may_redraw = not Formats(self._converted, onnx.ModelProto()).are_narrow
        input_sets = originals.input_sets(self._subject, more_inputs, may_redraw=may_redraw)
        try:
            while True:
                with self._settings.progress(f"Comparing on input set {self._judge.input_sets}"):
                    if (input_set := next(input_sets, None)) is None:
                        break
                    self._judge.add(input_set, self._study(input_set))
            if draft.freedom.inputs:
                with self._settings.progress("Drawing inputs for the converted model's nodes"):
                    self._search()
        except Refused as refusal:
            advice = subjects.advice_on_refusal(draft, refusal)
            raise InputError(
                f"the oracle refuses the original: {refusal}\n{advice}".strip()
            ) from None
        assert self._judge.worst
        with self._settings.progress("Finding where the loss comes from"):
            return self._conclude(self._judge.worst)

    def _study(self, input_set: InputSet) -> Study:
        if not self._judge.input_sets:
            self._first = input_set
            self._notes += [
                str(n) for n in input_set.case.notes if n.kind is not NoteKind.WEAK_GOLDEN
            ]
        paired = self._pair_for(input_set)
        if not self._judge.input_sets:
            paired.feed(
                input_set.inputs
            )  # If even the first set does not fit, that is an InputError.
        study = Study(paired, input_set.inputs)
        if study.refusal and not _is_its_fault(study.refusal):
            raise InputError(f"the oracle refuses the converted model: {study.refusal}")
        return study

    def _search(self) -> None:
        """Tries other inputs. Only a set that shows a difference counts in the figures."""
        assert self._judge.worst
        worst, draft = self._judge.worst, self._subject.draft
        paired = worst.study.pair
        if worst.outcome is ComparisonOutcome.DIFFERENT or search.is_calibrated(paired):
            return
        if draft.is_from_torch and paired.original.graph.varying.isdisjoint(paired.outputs):
            return  # The module has no right export, and so no graph to run on other inputs.
        with contextlib.suppress(Refused):
            others = search.Search(paired, draft, worst.study.inputs)
            for inputs in others.furthest():
                if found := self._difference_on(inputs, paired):
                    number = self._judge.input_sets
                    self._notes.append(
                        f"{NoteKind.CHOSEN_INPUT}: input set {number} was drawn to test the "
                        "converted model's nodes"
                    )
                    self._judge.add(*found[:2])
                    return
            for inputs in others.beyond():
                if found := self._difference_on(inputs, paired):
                    self._weak.append(f"on far larger inputs than were drawn, {found[2]}")

    def _difference_on(
        self, inputs: Values, paired: ModelPair
    ) -> tuple[InputSet, Study, Anomaly] | None:
        """The difference that the models show on some inputs, if any.

        One that comes of a format's range does not count, since the user's own inputs may never
        leave that range.
        """
        assert self._first and self._judge.worst
        known = self._judge.worst.study.traces[1].anomalies
        case = dataclasses.replace(
            self._first.case, input_sets=(inputs,), answers=(), oracle=PENDING, freedom=Freedom()
        )
        input_set, judge = InputSet(self._subject, case, 0), Judge()
        with contextlib.suppress(Refused):
            study = Study(paired, inputs)
            if study.refusal and not _is_its_fault(study.refusal):
                return None
            anomalies = study.traces[1].anomalies.items()
            if any(each.kind is AnomalyKind.RANGE and at not in known for at, each in anomalies):
                return None
            judge.add(input_set, study)
            assert judge.worst
            cause = Diagnosis(judge.worst, {}, is_thorough=False).cause
            if cause and (
                cause.kind in (AnomalyKind.OTHER, AnomalyKind.NO_NUMBER) or not paired.is_narrowed
            ):
                return input_set, study, cause
        return None

    def _pair_for(self, input_set: InputSet) -> ModelPair:
        if self._pair and not input_set.case.is_from_torch:
            return self._pair
        if input_set.case.is_from_torch:
            graph = originals.export(input_set)
            if not graph:
                self._notes.append(
                    "the original has no right ONNX export, so only the outputs are compared"
                )
        else:
            graph = model_files.outline(input_set.case.models[Format.ONNX])
        converted, own_noise = self._with_noise_lifted(input_set.case)
        pairing = pair.pair_ports(originals.ports(input_set.case), converted)
        self._notes += pairing.notes
        self._pair = ModelPair(
            graph or originals.stand_in(input_set), converted, pairing, own_noise
        )
        return self._pair

    def _with_noise_lifted(self, case: Case) -> tuple[onnx.ModelProto, Values]:
        """The converted model; and noise for it, where the original's follows another law."""
        if random_nodes.OPERATORS.isdisjoint(graphs.operators(self._converted)):
            return self._converted, {}
        with files.blame("the converted model's noise cannot be made an input", Unfit):
            lifted, theirs = lifting.lift(self._converted)
        ours = lifting.lift(model_files.outline(case.original))[1] if case.original else []
        laws = {noise.name: (noise.law, noise.parameters) for noise in ours}
        others = [
            noise for noise in theirs if laws.get(noise.name) != (noise.law, noise.parameters)
        ]
        self._notes += [
            f"{noise.label} draws from another law than the original" for noise in others
        ]
        return lifted, {noise.name: noise.draw(np.random.default_rng(0)) for noise in others}

    def _conclude(self, finding: SetOutcome) -> Comparison:
        outputs = [tally.output() for tally in self._judge.tallies.values()]
        missed, shrinks = self._settings.thresholds.apply(outputs)
        found = Diagnosis(finding, shrinks, self._settings.is_thorough)
        cause, kept, refusal = found.cause, found.kept or [], finding.study.refusal
        if is_different := finding.outcome is ComparisonOutcome.DIFFERENT:
            self._add_evidence(finding, found)
        return Comparison(
            finding.outcome,
            input_sets=self._judge.input_sets,
            outputs=outputs,
            node=name_of(cause.node) if cause else None,
            op_type=cause.node.op_type if cause else None,
            cause=str(cause or refusal or "") or None,
            missed=missed,
            keep_precise=kept,
            argument=keep_precise.as_argument(kept, finding.study) if kept else None,
            ranking=found.shares(),
            layers=found.layers(),
            notes=list(dict.fromkeys([*self._notes, *found.notes()])),
            weak=[] if is_different else [*self._judge.weak, *self._weak],
        )

    def _add_evidence(self, finding: SetOutcome, found: Diagnosis) -> None:
        """Notes on which inputs a pair is different, and writes its repro."""
        if self._judge.input_sets > 1:
            self._notes.append(f"the difference shows on input set {finding.input_set}")
        is_of_range = found.cause and found.cause.kind is not AnomalyKind.OTHER
        if is_of_range and self._subject.draft.freedom.inputs:
            self._notes.append("the inputs were drawn, and real ones may have a smaller range")
        if staged := self._settings.staged:
            repro.write(finding.study, found.culprit.site if found.culprit else None, staged)
            if found.culprit and not _is_different(staged):
                repro.write(finding.study, None, staged)


def _is_its_fault(refusal: Refused) -> bool:
    """Whether the model has no result on its inputs, as opposed to the oracle having a limit."""
    causes: list[BaseException] = [refusal]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    is_invalid = any(isinstance(each, Undefined | ValueError | IndexError) for each in causes)
    return is_invalid or "NaN" in str(refusal)


def keeping_fixed_axes(subject: Subject, converted: onnx.ModelProto) -> Subject:
    """The subject, with no freedom to resize an axis that the converted model fixes."""
    draft = subject.draft
    theirs = pair.pair_ports(originals.ports(draft), converted).inputs
    fixed = {
        (name, axis)
        for name, port in theirs.items()
        for axis, size in enumerate(port.shape or ())
        if isinstance(size, int)
    }

    def pinned(sizes: OpenSizes) -> OpenSizes:
        draws = sizes.draws.items()
        names = {n for name, x in draws for i, n in enumerate(x.shape or ()) if (name, i) in fixed}
        kept = {name: size for name, size in sizes.chosen.items() if name in names}
        free = {name: size for name, size in sizes.chosen.items() if name not in names}
        return OpenSizes(sizes.draws, {**sizes.stated, **kept}, free)

    freedom = dataclasses.replace(
        draft.freedom,
        inputs={n: [i for i in x if (n, i) not in fixed] for n, x in draft.freedom.inputs.items()},
        sizes={index: pinned(sizes) for index, sizes in draft.freedom.sizes.items()},
    )
    return dataclasses.replace(subject, draft=dataclasses.replace(draft, freedom=freedom))


def fixed_sizes(draft: Case, converted: onnx.ModelProto) -> list[str]:
    """The sizes to draw inputs at, if the converted model takes no others. Raises InputError."""
    ports = originals.ports(draft)
    sizes = pair.fixed_sizes(ports[0], pair.pair_ports(ports, converted))
    return sizes if draft.freedom.inputs and not draft.is_from_torch else []


def load_converted(given: object, stack: contextlib.ExitStack) -> onnx.ModelProto:
    """A file from the hub lasts until `stack` closes."""
    if is_on_hub(given) and (name := hub.Name.parse(str(given))).file:
        given = name.onnx_file(
            stack.enter_context(files.scratch_folder(Path(tempfile.gettempdir())))
        )
    if isinstance(given, onnx.ModelProto):
        graphs.sort((model := copy.deepcopy(given)).graph)
        return model
    if (
        not isinstance(given, str | os.PathLike)
        or Path(given).suffix in (".pt2", ".py")
        or is_on_hub(given)
    ):
        raise InputError("the converted model is an .onnx file or an onnx.ModelProto")
    return model_files.outline(Path(given))


def _is_different(folder: Path) -> bool:
    """Whether the pair in a repro's folder still compares as different."""
    options = FileOptions(inputs=[folder / repro.INPUTS])
    path = folder / repro.ORIGINAL
    subject = Subject(file_case.declare("repro", path, options).draft(path), golden.onnx_golden)
    with contextlib.suppress(InputError):
        converted = model_files.outline(folder / repro.CONVERTED)
        return (
            CompareSession(subject, converted, CompareSettings()).run(()).outcome
            is ComparisonOutcome.DIFFERENT
        )
    return False
