"""A hunt's folder: its file, and a repro for each finding. It is whole at every moment."""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import publish, seals
from touchstone.explain import repro
from touchstone.hunt import stored
from touchstone.hunt.outcome import FILE_NAME, Outcome

_HEAD = publish.SealCarrier(FILE_NAME, seals.add_to_json)
_LONGEST_NAME = 60


def clear(out: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Removes an earlier hunt's findings, unless they are among this hunt's inputs."""
    if os.path.lexists(out) and not out.is_dir():
        raise InputError(f"{out}: it is a file, not a folder")
    path, names = out / FILE_NAME, list[str]()
    if not os.path.lexists(path):
        return
    publish.refuse({path} - publish.ownership(out, [_HEAD])[0], force=force)
    with contextlib.suppress(InputError):
        names = [each.name for each in stored.read(path).findings if _is_name(each.name)]
    replaced = [each.resolve() for each in (path, *(out / name for name in names))]
    for given in inputs:
        if given.resolve() == out.resolve() or any(map(given.resolve().is_relative_to, replaced)):
            raise InputError(f"{given} is of the earlier hunt in {out}; choose another folder")
    repro.remove(out, names, force=force)


def place(out: Path, number: int, title: str) -> Path:
    """A path for a finding's repro, at which there is nothing yet."""
    name = f"{number:03}_{re.sub(r'[^A-Za-z0-9]+', '_', title)[:_LONGEST_NAME]}"
    while os.path.lexists(out / name):
        name += "_"
    return out.absolute() / name


def write(out: Path, outcome: Outcome) -> None:
    with publish.staging(out, [_HEAD], force=True) as staged:  # `clear` has asked.
        (staged / FILE_NAME).write_text(json.dumps(outcome.record(), indent=2) + "\n", "utf-8")


def _is_name(name: str) -> bool:
    return re.fullmatch(r"\d+_\w*", name) is not None
