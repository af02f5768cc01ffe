"""The case folder: ONNX's test-data layout, with `case.json` for what that cannot say.

docs/reference.md describes the format.
"""

import dataclasses
import json
import shutil
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from touchstone.cases import signature, writes
from touchstone.cases.case import (
    PENDING,
    Case,
    Dropout,
    Fallback,
    Format,
    Freedom,
    OpenSizes,
    Tolerance,
)
from touchstone.cases.draws import LAWS
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import data_sets, files, foreign_folder, model_files
from touchstone.cases.io.protos import Kind
from touchstone.cases.signature import Port
from touchstone.cases.verdict import Gap, Verdict
from touchstone.numerics import whole_error
from touchstone.numerics.judge import Allowance
from touchstone.numerics.values import Tensor, leaves

# Version 2 adds maps, and 3 what a module writes. A case is written in the lowest that holds it.
VERSION = 3
MANIFEST = "case.json"
# Other runners take every `.onnx` file in a folder for the model that the data sets are for.
ORIGINAL = "model.onnx.original"
_ALLOWED = "allowed.npz"


def is_case_folder(path: Path) -> bool:
    return (path / MANIFEST).exists() or (any(path.glob("*.onnx")) and bool(data_sets.find(path)))


def find(path: Path) -> list[Path]:
    """`path` if it is a case folder, or else the case folders in it, in a stable order."""
    if is_case_folder(path):
        return [path]
    with files.blame(path):
        folders = sorted(p for p in path.iterdir() if p.is_dir() and not p.name.startswith("."))
    for folder in folders:
        if not is_case_folder(folder):  # A skipped folder would seem to have passed.
            raise InputError(f"{folder}: not a case folder, with a model and test_data_set_0/")
    return folders


def read(folder: Path, *, draft: bool = False) -> Case:
    """Reads one of our case folders, or another tool's."""
    if not (folder / MANIFEST).exists():
        return foreign_folder.read(folder)
    manifest = files.read_json(folder / MANIFEST)
    with files.blame(folder, KeyError, TypeError, ValueError, AttributeError, zipfile.BadZipFile):
        if manifest["version"] not in range(1, VERSION + 1):
            raise InputError(f"format version {manifest['version']!r} needs a newer Touchstone")
        if manifest["oracle"] == PENDING and not draft:
            raise InputError("this is a built model, with no expected values yet; use its golden")
        return _read(folder, manifest)


def write(case: Case, folder: Path, fixed_tolerance: tuple[float, float] | None = None) -> None:
    """Writes `case` into `folder`, which may already hold its models."""
    case = writes.apart(case)
    written = writes.known(case)
    written_kinds = dict.fromkeys(written[0].expected if written else (), Kind.TENSOR)
    folder.mkdir(parents=True, exist_ok=True)
    for kind, source in case.models.items():
        if source != folder / kind.file_name:
            copy = model_files.copy if kind is Format.ONNX else shutil.copyfile
            copy(source, folder / kind.file_name)
    if case.original and case.original != folder / ORIGINAL:
        shutil.copyfile(case.original, folder / ORIGINAL)  # It shares the external data.
    ports = _ports(case)
    inputs, outputs = (
        {name: ports.get(name, Port(name)).kind for name in names}
        for names in (case.input_sets[0], case.output_names)
    )
    for index, values in enumerate(case.input_sets):
        data_set = folder / data_sets.name(index)
        data_sets.write(data_set, "input", values, inputs)
        if case.answers:
            data_sets.write(data_set, "output", case.answers[index].expected, outputs)
        if written:
            data_sets.write(data_set, "written", written[index].expected, written_kinds)
    if allowed := _pack_allowances(writes.as_outputs(case)):
        np.savez(folder / _ALLOWED, allow_pickle=False, **allowed)
    if fixed_tolerance:
        _write_json(folder / "data.json", dict(zip(("rtol", "atol"), fixed_tolerance, strict=True)))
    notes = (*case.notes, *(note for answer in case.answers for note in answer.notes))
    manifest: dict[str, Any] = {
        "version": 3 if written_kinds else 2 if any(p.entries for p in ports.values()) else 1,
        "name": case.name,
        "models": list(case.models),
        "inputs": list(inputs.items()),
        "outputs": list(outputs.items()),
        "input_sets": len(case.input_sets),
        "oracle": case.oracle,
        "seed": case.seed,
        "libraries": case.libraries,
        "allowed_error": _ALLOWED if allowed else None,
        "tolerances": case.tolerances,
        "dropout": case.dropout,
        "export_failures": case.export_failures,
        "gaps": case.gaps,
        "notes": list(dict.fromkeys(notes)),
        "weak_reason": case.weak_reason,
        "operators": case.operators,
    }
    if case.fallback != Fallback():
        manifest["fallback"] = case.fallback
    if case.freedom != Freedom():
        manifest["freedom"] = _pack_freedom(case.freedom)
    if any(answer.is_large for answer in case.answers):
        manifest["large"] = True
    if case.adapt:
        manifest["adapt"] = True
    if case.masks:
        manifest["masks"] = dict(case.masks)
    if case.steps:
        manifest["steps"] = case.steps
    if case.prefers_oracle:
        manifest["prefers_oracle"] = True
    if case.original:
        manifest["original"] = ORIGINAL
    if written:
        manifest["written"] = list(written_kinds)
    if written_notes := list(dict.fromkeys(note for each in written for note in each.notes)):
        manifest["written_notes"] = written_notes
    _write_json(folder / MANIFEST, manifest)


def _read(folder: Path, manifest: Mapping[str, Any]) -> Case:
    inputs, outputs = ({n: Kind(k) for n, k in manifest[key]} for key in ("inputs", "outputs"))
    allowed: dict[str, Tensor] = {}
    if manifest["allowed_error"]:
        with np.load(folder / _ALLOWED) as archive:
            allowed = dict(archive)
    found = data_sets.find(folder)
    if not inputs:  # Its draft's data sets are empty folders, which Bazel does not keep.
        found = [folder / data_sets.name(index) for index in range(manifest["input_sets"])]
    if not found or len(found) < manifest["input_sets"]:
        raise InputError(f"{len(found)} of its {manifest['input_sets']} data sets are there")
    written_kinds = dict.fromkeys(manifest.get("written", ()), Kind.TENSOR)
    answers = []
    for index, data_set in enumerate(found):
        expected = data_sets.read(data_set, "output", outputs, partial=not manifest["oracle"])
        written = data_sets.read(data_set, "written", written_kinds) if written_kinds else {}
        allowances = {
            label: _unpack_allowance(allowed, f"{index}_{position}", tensor)
            for position, (label, tensor) in enumerate(leaves(expected | written))
            if {f"error_{index}_{position}", f"alternatives_{index}_{position}"} & allowed.keys()
        }
        answer = Answer(expected, allowances, is_large=manifest.get("large", False))
        if "written" in manifest:
            own = {name: allowances.pop(name) for name in written if name in allowances}
            notes = _notes(manifest.get("written_notes", ()))
            answer = dataclasses.replace(answer, writes=Answer(written, own, notes))
        answers.append(answer)
    dropout = manifest["dropout"]
    return Case(
        name=manifest["name"],
        models={Format(kind): folder / Format(kind).file_name for kind in manifest["models"]},
        input_sets=tuple(data_sets.read(data_set, "input", inputs) for data_set in found),
        output_names=tuple(outputs),
        answers=tuple(answers),
        oracle=manifest["oracle"],
        seed=manifest["seed"],
        libraries=manifest["libraries"],
        tolerances=tuple(Tolerance(**fields) for fields in manifest["tolerances"]),
        dropout=Dropout(dropout["rate"], tuple(dropout["shared_axes"])) if dropout else None,
        export_failures={Format(kind): why for kind, why in manifest["export_failures"].items()},
        gaps={
            Format(kind): Gap(**gap | {"verdicts": tuple(map(Verdict, gap["verdicts"]))})
            for kind, gap in manifest["gaps"].items()
        },
        notes=_notes(manifest["notes"]),
        weak_reason=manifest["weak_reason"],
        operators=tuple(manifest["operators"]),
        fallback=Fallback(**manifest.get("fallback", {})),
        freedom=_unpack_freedom(manifest.get("freedom", {})),
        adapt=manifest.get("adapt", False),
        masks=dict(manifest.get("masks", {})),
        steps=manifest.get("steps", 0),
        prefers_oracle=manifest.get("prefers_oracle", False),
        original=folder / ORIGINAL if manifest.get("original") else None,
    )


def _notes(stored: Iterable[Mapping[str, str]]) -> tuple[Note, ...]:
    return tuple(Note(NoteKind(note["kind"]), note["detail"]) for note in stored)


def _ports(case: Case) -> dict[str, Port]:
    if Format.ONNX not in case.models:
        return {}
    model = model_files.outline(case.models[Format.ONNX])
    return {port.name: port for port in signature.inputs(model) + signature.outputs(model)}


def _pack_freedom(freedom: Freedom) -> dict[str, Any]:
    packed = dataclasses.asdict(freedom)
    for index, sizes in freedom.sizes.items():
        for name, draw in sizes.draws.items():
            packed["sizes"][index]["draws"][name]["law"] = type(draw).__name__
    return packed


def _unpack_freedom(packed: Mapping[str, Any]) -> Freedom:
    def unpack(draws: Mapping[str, dict[str, Any]], **sizes: Any) -> OpenSizes:
        return OpenSizes({name: LAWS[x.pop("law")](**x) for name, x in draws.items()}, **sizes)

    sizes = {int(index): unpack(**fields) for index, fields in packed.get("sizes", {}).items()}
    return Freedom(**{**packed, "sizes": sizes})


def _pack_allowances(case: Case) -> dict[str, Tensor]:
    """Keyed by position, since a tensor's name may be anything."""
    packed = {}
    for index, answer in enumerate(case.answers):
        for position, (label, _) in enumerate(leaves(answer.expected)):
            allowance = answer.allowances.get(label, Allowance())
            if allowance.error is not None:
                packed[f"error_{index}_{position}"] = allowance.error
            if (others := allowance.alternatives) is not None:
                # npy can neither hold objects nor name ml_dtypes' types.
                packed[f"alternatives_{index}_{position}"] = (
                    others.astype(str)
                    if others.dtype == object
                    else others.view(f"V{others.itemsize}")
                )
            if allowance.overflow:
                packed[f"overflow_{index}_{position}"] = np.array(allowance.overflow)
            if allowance.on_edge is not None:
                packed[f"on_edge_{index}_{position}"] = allowance.on_edge
            if allowance.distinct_along:
                packed[f"distinct_{index}_{position}"] = np.array(allowance.distinct_along)
            if allowance.whole:
                packed[f"spread_{index}_{position}"] = allowance.whole.spread
                packed[f"limits_{index}_{position}"] = allowance.whole.table
            if allowance.bounds:
                packed[f"bounds_{index}_{position}"] = np.array(allowance.bounds)
    return packed


def _unpack_allowance(packed: Mapping[str, Tensor], key: str, expected: Tensor) -> Allowance:
    error, others = packed.get(f"error_{key}"), packed.get(f"alternatives_{key}")
    if error is not None and error.shape != expected.shape:
        raise InputError(f"{_ALLOWED} was made for other expected values")
    whole = bounds = None
    if f"spread_{key}" in packed:
        whole = whole_error.Limits(packed[f"spread_{key}"], packed[f"limits_{key}"])
        due = len(whole_error.groupings(expected.shape)), len(whole_error.Statistic)
        if (whole.spread.shape, whole.table.shape) != (expected.shape, due):
            raise InputError(f"{_ALLOWED} was made for other expected values")
    if f"bounds_{key}" in packed:
        low, high = map(float, packed[f"bounds_{key}"])
        bounds = low, high
    if others is not None:
        others = others.astype(object) if expected.dtype == object else others.view(expected.dtype)
    return Allowance(
        error,
        others,
        str(packed.get(f"overflow_{key}", "")),
        packed.get(f"on_edge_{key}"),
        tuple(map(int, packed.get(f"distinct_{key}", ()))),
        whole,
        bounds,
    )


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, default=_plain) + "\n")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else dataclasses.asdict(value)
