"""Writes a failure out for someone else: a case folder, a script and a bug report."""

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path

from touchstone.cases import writes
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import folder, model_files, publish, seals
from touchstone.explain import bug_report, scripts
from touchstone.explain.explanation import Culprit, Explanation, Repro
from touchstone.explain.reduction import Reduction
from touchstone.explain.scripts import SCRIPT
from touchstone.explain.symptom import Symptom
from touchstone.goldens import golden
from touchstone.numerics.values import as_table
from touchstone.runtimes.backend import ENGINES
from touchstone.runtimes.errors import Failed

REPORT = "report.md"
CAUSE = "cause"

_UNTRIED = "repro_{library}.py"
_IMPORT_SECONDS = 15  # A script that is still loading its engine does not hang.
_PATTERNS = (
    *(REPORT, SCRIPT, "input.npz", "expected.npz", "tolerance.npz", "weights.npz", "request.json"),
    *(_UNTRIED.format(library=e.library) for e in ENGINES.values() if e.script and e.library),
    *("calls.py", "call.pt", "right.pt", "kernel.pickle"),
    *(folder.MANIFEST, "allowed.npz", "data.json", "test_data_set_0/*put_*.pb"),
    *(kind.file_name for kind in Format),
)


def check_destination(out: Path, model: Path, *, force: bool = False) -> None:
    """Refuses, before any work, what may be the user's under any name that a repro can have."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: it is a file, not a folder")
    theirs: set[Path] = set()
    for place in (out, out / CAUSE):
        ours, changed = publish.ownership(place, [_REPORT])
        taken = {path for pattern in _PATTERNS for path in place.glob(pattern)}
        if (ours or force) and model.resolve() in map(Path.resolve, (place, *taken)):
            raise InputError(f"{out} holds the model itself; choose another folder")
        theirs |= (taken | changed) - ours
    publish.refuse(theirs, force=force)


def staging(out: Path, *, force: bool = False) -> AbstractContextManager[Path]:
    """A folder for a repro, which then takes the place of an earlier one in `out`.

    That one's cause goes too, or its names and weights could stay beside an anonymous repro.
    """
    return publish.staging(out, (*publish.CASE, _REPORT), force=force, parts=[CAUSE])


def remove(out: Path, folders: Sequence[str], *, force: bool = False) -> None:
    """Removes what is ours of the repros in those folders of `out`."""
    publish.remove(
        out, (*publish.CASE, _REPORT), [*folders, *(f"{f}/{CAUSE}" for f in folders)], force=force
    )


def write(reduction: Reduction, found: Explanation, out: Path) -> Repro:
    """Publishes the best failure in `out`. Raises NotReproduced unless that copy fails too."""
    best = reduction.best
    with staging(out) as staged:
        case = dataclasses.replace(reduction.runner.as_run(best.case), gaps={})
        if case.answers and reduction.runner.backend.format not in case.export_failures:
            golden.save(case, staged)
            case = reduction.runner.asked(folder.read(staged))
        else:
            case = _copy_models(case, staged)
        result = reduction.judge(case)
        if not reduction.symptom.shown_by(result):
            raise NotReproduced
        symptom = Symptom(result, reduction.symptom.names)
        script_fails = _write_script(reduction, case, symptom, found, staged)
        report = bug_report.markdown(
            found, case, result, (staged / SCRIPT).read_text(), script_fails
        )
        (staged / REPORT).write_text(report, encoding="utf-8")
        nodes = len(best.piece.nodes) if best.piece else _count_nodes(case)
    return Repro(out, nodes, script_fails)


class NotReproduced(Exception):
    """The failure did not come again."""


def _write_script(
    reduction: Reduction, case: Case, symptom: Symptom, found: Explanation, staged: Path
) -> bool:
    """Keeps the plainest script that fails, or else the plainest of all."""
    runner, ending = reduction.runner, ""
    if case.answers:
        scripts.write_expected(case, runner.backend.name, staged)
        has_maps = any(map(as_table, case.answers[0].expected.values()))
        has_weights = scripts.write_weights(case, symptom, staged)
        ending = scripts.MAPS_AS_TENSORS * has_maps + scripts.compare(has_weights)
    timeout = runner.backend.allowed(runner.timeout + _IMPORT_SECONDS)
    path, tried = staged / SCRIPT, list[str]()
    for draft in _drafts(reduction, case, found, staged):
        path.write_text(draft.text + ending, encoding="utf-8")
        if scripts.fails(path, draft, symptom, timeout):
            library = runner.description.library
            is_tried_there = runner.backend.python or runner.backend.emulator or runner.interpreter
            differs = runner.backend.cpu or _has_other_version(library, symptom)
            if tried and library and differs and not is_tried_there:
                (staged / _UNTRIED.format(library=library)).write_text(tried[0], encoding="utf-8")
            return True
        tried.append(draft.text + ending)
    path.write_text(tried[0], encoding="utf-8")
    return False


def _drafts(
    reduction: Reduction, case: Case, found: Explanation, staged: Path
) -> Iterator[scripts.ScriptDraft]:
    backend = reduction.runner.backend
    plain = scripts.write_inputs(case, staged)
    exporter = getattr(reduction.best.piece, "exporter", None)  # Its class needs torch.
    if found.culprit is Culprit.EXPORTER and exporter:
        yield scripts.of_export(exporter.dynamo, exporter.opset)
        return
    written = [name for name in case.output_names if writes.is_write(name)]
    inputs = list(map(writes.of_input, case.input_sets[0]))
    if plain and {*written} <= {*inputs} and (script := reduction.runner.description.script):
        script = scripts.with_written_inputs(script, list(map(inputs.index, written)))
        with contextlib.suppress(Failed):  # The backend's options are at fault.
            yield scripts.on_engine(
                script, backend, found.workaround_text, reduction.runner.interpreter
            )
    scripts.write_request(case, backend, staged)
    yield scripts.on_child(backend)


def _has_other_version(library: str, symptom: Symptom) -> bool:
    """Whether the backend's engine is another version than ours, so that no script can try it."""
    if (theirs := symptom.result.versions.get(library)) is None:
        return False
    return theirs not in [each.version for each in metadata.distributions(name=library)][:1]


def _copy_models(case: Case, staged: Path) -> Case:
    """Copies only the models, for a case that can have no folder: it lacks answers or an export."""
    for kind, source in case.models.items():
        copy = model_files.copy if kind is Format.ONNX else shutil.copyfile
        copy(source, staged / kind.file_name)
    return dataclasses.replace(case, models={k: staged / k.file_name for k in case.models})


def _count_nodes(case: Case) -> int:
    path = case.models.get(Format.ONNX)
    return len(model_files.outline(path).graph.node) if path else 0


_REPORT = publish.SealCarrier(REPORT, seals.add_to_text)
