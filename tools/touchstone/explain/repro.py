"""Writes a failure out for someone else: a case folder, a script and a bug report."""

import dataclasses
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from touchstone.cases import folder, model_files, publish
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.explain import bug_report, script_files, scripts
from touchstone.explain.findings import Culprit, Findings, Repro
from touchstone.explain.reduction import Reduction
from touchstone.explain.script_files import SCRIPT
from touchstone.explain.symptom import Symptom
from touchstone.generate import golden

REPORT = "report.md"
CAUSE = "cause"

_IMPORT_SECONDS = 15  # A script that is still loading its engine does not hang.


def check_destination(out: Path, model: Path) -> None:
    """Refuses, before any work, to write over anything but an earlier repro."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: it is a file, not a folder")
    if _is_repro(out) and model.resolve().is_relative_to(out.resolve()):
        raise InputError(f"{out} holds the model itself; choose another folder")
    if not _is_repro(out):
        for entry in _own_entries(out):
            raise InputError(f"{entry} would be overwritten; choose another folder")


def write(reduction: Reduction, found: Findings, out: Path) -> Repro:
    """Publishes the best failure in `out`. Raises NotReproduced unless that copy fails too."""
    best = reduction.best
    with publish.staging(out) as staged:
        case = dataclasses.replace(best.case, gaps={})
        if case.answers and not case.export_failures:
            golden.save(case, staged)
            case = folder.read(staged)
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
        _remove_earlier(out)
    return Repro(out, nodes, script_fails)


class NotReproduced(Exception):
    """The failure did not come again."""


def _write_script(
    reduction: Reduction, case: Case, symptom: Symptom, found: Findings, staged: Path
) -> bool:
    """Keeps the plainest script that fails, or else the plainest of all."""
    lab, ending = reduction.lab, ""
    if case.answers:
        script_files.write_expected(case, lab.backend.name, staged)
        ending = scripts.COMPARE
    timeout = lab.timeout + _IMPORT_SECONDS
    path, tried = staged / SCRIPT, list[str]()
    for text in _scripts(reduction, case, symptom, found, staged):
        path.write_text(text + ending, encoding="utf-8")
        if script_files.fails(path, symptom, lab.backend.env, timeout):
            if tried and _has_other_onnxruntime(symptom):  # That one cannot be tried here.
                (staged / "repro_onnxruntime.py").write_text(tried[0], encoding="utf-8")
            return True
        tried.append(text + ending)
    path.write_text(tried[0], encoding="utf-8")
    return False


def _scripts(
    reduction: Reduction, case: Case, symptom: Symptom, found: Findings, staged: Path
) -> Iterator[str]:
    backend = reduction.lab.backend
    plain = script_files.write_inputs(case, staged)
    if found.culprit is Culprit.EXPORTER:
        exporter = getattr(reduction.best.piece, "exporter")  # noqa: B009 - Its class needs torch.
        yield scripts.of_export(exporter.dynamo, exporter.opset)
        return
    if plain and backend.format is Format.PT2:
        yield scripts.on_torch()
    elif plain and "onnxruntime" in symptom.result.versions:
        yield scripts.on_onnxruntime(backend.options, found.workaround)
    script_files.write_request(case, backend, staged)
    yield scripts.on_child(backend)


def _has_other_onnxruntime(symptom: Symptom) -> bool:
    theirs = symptom.result.versions.get("onnxruntime")
    ours = [each.version for each in metadata.distributions(name="onnxruntime")]
    return theirs is not None and theirs not in ours[:1]


def _copy_models(case: Case, staged: Path) -> Case:
    """With no answers, or nothing to run, there can be no case folder."""
    for kind, source in case.models.items():
        copy = model_files.copy if kind is Format.ONNX else shutil.copyfile
        copy(source, staged / kind.file_name)
    return dataclasses.replace(case, models={k: staged / k.file_name for k in case.models})


def _count_nodes(case: Case) -> int:
    path = case.models.get(Format.ONNX)
    return len(model_files.load_graph(path).graph.node) if path else 0


def _is_repro(out: Path) -> bool:
    report = out / REPORT
    return report.is_file() and bug_report.SIGNATURE.encode() in report.read_bytes()


def _own_entries(out: Path) -> list[Path]:
    patterns = (REPORT, CAUSE, *script_files.PATTERNS)
    return folder.own_entries(out) + [path for pattern in patterns for path in out.glob(pattern)]


def _remove_earlier(out: Path) -> None:
    """Or its names and weights could stay beside an anonymous repro."""
    for entry in _own_entries(out) if _is_repro(out) else ():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
