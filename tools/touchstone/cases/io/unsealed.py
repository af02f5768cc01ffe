"""Tells which files are ours in a case folder with no seal, such as one that Bazel built.

With no digests to go by, a file must be one that `case.json` calls for, and must agree with it.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from touchstone.cases import graphs, signature
from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import data_sets, files, model_files, protos

_KEYS = {"version", "name", "models", "inputs", "outputs", "input_sets", "oracle", "allowed_error"}
_COPY_SECONDS = 5  # Copying a folder gives its files new times, in any order.


def case_files(manifest: Path) -> list[Path]:
    """`manifest` and the files that were written with it; or nothing, if it is not ours."""
    try:
        fields = _as_we_write_json(manifest)
        if not fields.keys() >= _KEYS or fields["version"] != 1:
            return []
        return no_newer_than(manifest, [manifest, *_called_for(manifest.parent, fields)])
    except (InputError, AttributeError, TypeError, ValueError, KeyError):
        return []


def no_newer_than(last: Path, paths: Iterable[Path]) -> list[Path]:
    """Those of `paths` that have not changed since `last` was written."""
    latest = last.stat().st_mtime + _COPY_SECONDS
    return [path for path in paths if path.is_file() and path.stat().st_mtime <= latest]


def model_and_weights(path: Path) -> list[Path]:
    """Without the weights that another model beside it uses, since those were there first."""
    weights = model_files.external_data(path)
    for other in set(path.parent.glob("*.onnx")) - {path}:
        with contextlib.suppress(InputError):
            weights -= model_files.external_data(other)
    return [path, *(path.parent / location for location in weights)]


def _called_for(folder: Path, fields: Mapping[str, Any]) -> Iterator[Path]:
    if fields["allowed_error"]:
        yield folder / "allowed.npz"
    with contextlib.suppress(InputError):
        if list(_as_we_write_json(folder / "data.json")) == ["rtol", "atol"]:
            yield folder / "data.json"
    if Format.PT2 in fields["models"]:
        yield folder / Format.PT2.file_name
    if Format.ONNX in fields["models"]:
        with contextlib.suppress(InputError):
            yield from _model(folder / Format.ONNX.file_name, fields)
    names = map(data_sets.name, range(min(fields["input_sets"], len(data_sets.find(folder)))))
    for data_set in (folder / name for name in names):
        for role in ("input", "output"):
            for index, (name, kind) in enumerate(fields[f"{role}s"]):
                with contextlib.suppress(InputError):
                    path = data_set / f"{role}_{index}.pb"
                    if protos.read(path, protos.Kind(kind))[0] == name:
                        yield path


def _model(path: Path, fields: Mapping[str, Any]) -> list[Path]:
    model = model_files.outline(path)
    same_outputs = [p.name for p in signature.outputs(model)] == [n for n, _ in fields["outputs"]]
    if not same_outputs or list(graphs.operators(model)) != fields["operators"]:
        return []
    return model_and_weights(path)


def _as_we_write_json(path: Path) -> Any:
    content = files.read_json(path)
    if files.read_text(path) != json.dumps(content, indent=2) + "\n":
        raise InputError(f"{path} has been edited")
    return content
