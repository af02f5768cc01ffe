"""Puts new output in a user's folder, whole or not at all, and loses nothing of theirs.

A file is ours while it has the bytes that a seal gives for it. Only ours are replaced or removed.
"""

import contextlib
import dataclasses
import filecmp
import os
import re
import signal
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import data_sets, files, folder, seals, transactions
from touchstone.cases.io.transactions import files_in, is_within

_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_NUMBERED_TENSOR = re.compile(r"(input|output)_\d+\.pb")


@dataclasses.dataclass(frozen=True)
class SealCarrier:
    """A file that carries a seal for itself and for the other files of its folder."""

    name: str
    seal: Callable[[Path, Mapping[str, str]], None]


CASE = (SealCarrier(folder.MANIFEST, seals.add_to_json),)
NPZ = (SealCarrier("input.npz", seals.add_to_zip), SealCarrier("output.npz", seals.add_to_zip))


@contextlib.contextmanager
def staging(
    destination: Path,
    carriers: Sequence[SealCarrier] = CASE,
    *,
    force: bool = False,
    parts: Sequence[str] = (),
) -> Iterator[Path]:
    """An empty folder whose content moves into `destination` if the block ends without an error.

    The content replaces our earlier output there, and in each subfolder that gets a sealed file.

    Args:
        force: Whether to replace the user's files where they are in the way, and not to refuse.
        parts: Subfolders whose earlier output goes even if there is none to take its place.
    """
    if os.path.lexists(destination) and not destination.is_dir():
        raise InputError(f"{destination}: it is a file, not a folder")
    # On the destination's own file system, so that only renames remain, which need no space.
    near = next(p for p in (destination.absolute(), *destination.absolute().parents) if p.exists())
    try:
        files.clear_abandoned_scratch(destination.resolve().parent)
        # The scratch folder goes before the lock does, so that no reader sees it vanish.
        with contextlib.ExitStack() as locks, contextlib.ExitStack() as stack:
            with transactions.reading(destination):  # No other run may swap the folder meanwhile.
                staged = stack.enter_context(files.scratch_folder(near))
            yield staged
            if not any(staged.iterdir()):
                return
            if destination.exists() or not _create(staged, destination, carriers, parts):
                locks.enter_context(transactions.writing(destination))
                changes = _plan(staged, destination, carriers, parts)
                refuse(changes.theirs, force=force)
                changes.make(destination, staged)
    except OSError as error:
        raise InputError(f"{destination}: {files.reason(error)}") from error


def remove(
    destination: Path, carriers: Sequence[SealCarrier], parts: Sequence[str], *, force: bool = False
) -> None:
    """Removes our earlier output in those subfolders, wholly or not at all."""
    if not destination.is_dir():
        return
    with transactions.writing(destination), files.scratch_folder(destination) as nothing:
        changes = _Changes()
        for name in parts:
            changes.plan(nothing, (), destination / name, carriers)
        refuse(changes.theirs, force=force)
        changes.make(destination, nothing)


def seal_case(case_folder: Path) -> None:
    """Seals a case folder that was written in place, as Bazel's goldens are.

    The seal holds only relative paths and digests, so it is the same on every machine.
    """
    _seal(case_folder, {str(path.relative_to(case_folder)) for path in files_in(case_folder)}, CASE)


def ownership(place: Path, carriers: Sequence[SealCarrier]) -> tuple[set[Path], set[Path]]:
    """The files in `place` that are ours; and those that were, until the user changed them."""
    transactions.complete_interrupted(place)
    ours, listed = set[Path](), set[Path]()
    for carrier in carriers:
        path = place / carrier.name
        if seal := seals.read(path):
            digests = {place / name: digest for name, digest in seal.files.items()}
            listed |= {path, *digests}
            ours |= {p for p in digests if _is_plain(p, place) and seals.digest(p) == digests[p]}
            ours |= {path} if seal.intact else set()
    ours = {path for path in ours if _is_plain(path, place)}
    return ours, {p for p in listed - ours if is_within(p, place) and os.path.lexists(p)}


def refuse(theirs: Iterable[Path], *, force: bool) -> None:
    """Raises InputError unless the user's files `theirs` may go. No folder or device ever may."""
    paths = sorted(set(theirs))
    for path in paths:
        if not (path.is_symlink() or path.is_file() or path.is_fifo()):
            kind = "a folder" if path.is_dir() else "a device or a socket"
            raise InputError(f"{path}: it is {kind}, which not even --force replaces")
    if paths and not force:
        others = f" So would {', '.join(map(str, paths[1:]))}." if paths[1:] else ""
        raise InputError(
            f"{paths[0]} would be overwritten or removed, and Touchstone cannot tell that it wrote "
            f"what is there.{others} Write somewhere else, or give --force."
        )


@dataclasses.dataclass
class _Changes:
    """All that publishing will do, so that it can be refused before any of it is done.

    Attributes:
        theirs: The user's files that are in the way.
        outdated: Our files that nothing replaces.
        moves: The new files, by where each goes.
    """

    theirs: set[Path] = dataclasses.field(default_factory=set)
    outdated: set[Path] = dataclasses.field(default_factory=set)
    moves: dict[Path, Path] = dataclasses.field(default_factory=dict)

    def plan(
        self, source: Path, new: Iterable[Path], place: Path, carriers: Sequence[SealCarrier]
    ) -> None:
        """Adds the changes to one folder, and seals its new files, which are in `source`."""
        ours, changed = ownership(place, carriers)
        wanted = {place / path.relative_to(source): path for path in new}
        # A file of theirs that already holds what we would write stays as it is, and stays theirs.
        moves = {to: path for to, path in wanted.items() if to in ours or not _same(to, path)}
        outdated = ours - wanted.keys()
        self.theirs |= {path for to in moves for path in _in_the_way(to, place)} - ours
        self.theirs |= (changed - wanted.keys()) | _left_in_data_sets(outdated, wanted)
        self.theirs |= _surplus_tensors(wanted) - ours
        self.outdated |= outdated
        self.moves |= moves
        _seal(source, {str(to.relative_to(place)) for to in moves}, carriers)

    def make(self, destination: Path, staged: Path) -> None:
        old = set(filter(os.path.lexists, {*self.theirs, *self.outdated, *self.moves}))
        old = {path for path in old if old.isdisjoint(path.parents)}  # Not through a link.
        for parent in {destination, *(path.parent for path in (*old, *self.moves))}:
            if parent.is_dir() and not os.access(parent, os.W_OK):
                raise InputError(f"{parent}: it is read-only")
            is_kept = parent.is_dir() and old.isdisjoint((parent, *parent.parents))
            if is_kept and parent.stat().st_dev != staged.stat().st_dev:
                raise InputError(f"{parent}: it is on another file system than {destination}")
        for path in files_in(staged) - {*self.moves.values()}:
            path.unlink()
        held = signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
        try:
            transactions.commit(destination, old, staged)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, held)


def _create(
    staged: Path, destination: Path, carriers: Sequence[SealCarrier], parts: Sequence[str]
) -> bool:
    """Whether `staged` has become `destination`. Another run may have been first."""
    _plan(staged, destination, carriers, parts)  # It seals the files.
    destination.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        staged.rename(destination)
        return True
    destination.mkdir(exist_ok=True)
    return False


def _plan(
    staged: Path, destination: Path, carriers: Sequence[SealCarrier], parts: Sequence[str]
) -> _Changes:
    inner = {path.parent.name for carrier in carriers for path in staged.glob(f"*/{carrier.name}")}
    changes, rest = _Changes(), files_in(staged)
    for name in sorted(inner.union(parts)):
        place, new = destination / name, files_in(staged / name)
        if new and os.path.lexists(place) and not place.is_dir():
            changes.theirs.add(place)
        changes.plan(staged / name, new, place, carriers)
        rest -= new
    changes.plan(staged, rest, destination, carriers)
    return changes


def _seal(source: Path, names: set[str], carriers: Sequence[SealCarrier]) -> None:
    """Seals the files `names` in `source`. Each seal also covers the carriers before it."""
    present = {carrier.name: carrier for carrier in carriers if carrier.name in names}
    digests = {name: seals.digest(source / name) for name in names - present.keys()}
    for name, carrier in present.items():
        carrier.seal(source / name, digests)
        digests[name] = seals.digest(source / name)


def _same(existing: Path, new: Path) -> bool:
    return existing.is_file() and filecmp.cmp(existing, new, shallow=False)


def _is_plain(path: Path, place: Path) -> bool:
    """We write no links, so one is the user's, wherever it leads."""
    return is_within(path, place) and path.is_file() and not path.is_symlink()


def _in_the_way(path: Path, place: Path) -> list[Path]:
    """What is at `path`, or stands where one of its folders must."""
    for parent in reversed(path.relative_to(place).parents[:-1]):
        step = place / parent
        if step.is_symlink() or (step.exists() and not step.is_dir()):
            return [step]
    return [path] if os.path.lexists(path) else []


def _surplus_tensors(wanted: Collection[Path]) -> set[Path]:
    """Other numbered inputs and outputs in a data set that we write. They would break the case."""
    places = {path.parent for path in wanted if _NUMBERED_TENSOR.fullmatch(path.name)}
    present = (path for place in places if not place.is_symlink() for path in place.glob("*.pb"))
    return {path for path in present if _NUMBERED_TENSOR.fullmatch(path.name)} - {*wanted}


def _left_in_data_sets(outdated: set[Path], wanted: Iterable[Path]) -> set[Path]:
    """A data set must go whole: runners would take what is left of it for a broken one."""
    emptied = {path.parent for path in outdated} - {path.parent for path in wanted}
    places = (place for place in emptied if place in data_sets.find(place.parent))
    return {path for place in places for path in files_in(place)} - outdated
