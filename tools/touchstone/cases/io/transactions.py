"""Changes the files of a folder all at once, whoever reads it and however the writer ends.

A folder that is replaced whole is exchanged for the new one in one system call. One that also
holds other files is changed in place, by a journal that the next reader or writer completes.
"""

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cases.io import files, seals

# A folder with the new files that are not yet in place, and a list of the old ones still to remove.
_JOURNAL = ".touchstone-journal"
_NEW, _OLD = "new", "old.json"

_AT_FDCWD, _RENAME_EXCHANGE, _RENAME_SWAP = -100, 2, 2
# The thread that holds each shared lock, by the lock's descriptor.
_READERS: dict[int, int] = {}


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Keeps a folder whole and unchanged for the block. It may be part of its parent's output."""
    folder = folder.resolve()
    with contextlib.ExitStack() as stack:
        for place in (folder.parent, folder):
            while True:
                complete_interrupted(place)
                with contextlib.ExitStack() as attempt:
                    attempt.enter_context(_locked(place, fcntl.LOCK_SH))
                    if not _is_interrupted(place):  # The writer that held the lock may have died.
                        stack.push(attempt.pop_all())
                        break
        yield


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Keeps other readers and writers out of a folder, which is whole when the block starts."""
    with _locked(folder, fcntl.LOCK_EX):
        if _is_interrupted(folder):
            _check_journal(folder)
            _apply_journal(folder)
        yield


def complete_interrupted(folder: Path) -> None:
    """Finishes the change that a killed run left half made, if there is one."""
    if _is_interrupted(folder):
        with files.blame(f"{folder} was being replaced when its run ended"), writing(folder):
            pass


def commit(folder: Path, old: Collection[Path], staged: Path) -> None:
    """Within `writing`: removes the files `old`, and moves in those of a scratch folder."""
    new = files_in(staged)
    if len(new) == 1 and {*old} <= {to := folder / next(iter(new)).relative_to(staged)}:
        to.parent.mkdir(parents=True, exist_ok=True)
        new.pop().replace(to)
    elif (new or old) and not (new and _replace_whole(folder, old, staged)):
        (journal := staged.with_name("journal")).mkdir()
        digests = {str(path.relative_to(folder)): _digest(path) for path in old}
        (journal / _OLD).write_text(json.dumps(digests), "utf-8")
        staged.rename(journal / _NEW)
        journal.rename(folder / _JOURNAL)  # From here on, the folder is the new one.
        _apply_journal(folder)


def files_in(place: Path) -> set[Path]:
    return {path for path in place.rglob("*") if path.is_symlink() or not path.is_dir()}


def is_within(path: Path, place: Path) -> bool:
    """Whether neither a link to a folder nor `..` leads from `place` to `path`."""
    if not path.is_relative_to(place) or path.name == "..":
        return False
    return Path(os.path.realpath(path.parent)) == place.resolve() / path.parent.relative_to(place)


@contextlib.contextmanager
def _locked(folder: Path, kind: int) -> Iterator[None]:
    """Locks the folder itself, so that no file is left in it and a reader need not write."""
    owner = os.getpid()
    while True:
        try:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            break
        try:
            _acquire(lock, kind, folder)
            if os.path.samestat(os.fstat(lock), folder.stat()):  # Else the folder was exchanged.
                if kind == fcntl.LOCK_SH:
                    _READERS[lock] = threading.get_ident()
                yield
                return
        finally:
            _READERS.pop(lock, None)
            if os.getpid() == owner:  # Closing frees no lock of which a fork has a copy.
                with contextlib.suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)
    yield


def _acquire(lock: int, kind: int, folder: Path) -> None:
    with contextlib.suppress(OSError):  # Some file systems have no locks.
        for held, thread in [*_READERS.items()] if kind == fcntl.LOCK_EX else ():
            # A command that writes where it reads would wait for itself.
            if thread == threading.get_ident() and os.path.sameopenfile(held, lock):
                fcntl.flock(held, fcntl.LOCK_UN)
        try:
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"touchstone: waiting for another run that uses {folder}", file=sys.stderr)
            fcntl.flock(lock, kind)


def _replace_whole(folder: Path, old: Collection[Path], staged: Path) -> bool:
    """Exchanges `folder` for `staged`, if it has nothing to keep and the system can do that."""
    going, own = {step for path in old for step in (path, *path.parents)}, staged.parent.name
    entries = (path for path in folder.rglob("*") if own not in path.parts)
    real = folder.resolve()
    with contextlib.suppress(OSError):
        if not all(path in going for path in entries):
            return False
        # The user's shell would be left in the old folder.
        if Path.cwd().is_relative_to(real) or _owners(real) != _owners(staged):
            return False
        with files.scratch_folder(real.parent) as outside:
            shutil.copystat(real, staged)
            os.utime(staged)
            staged.replace(outside)
            if _exchange(outside, real):
                return True
            outside.rename(staged)
    return False


def _owners(path: Path) -> tuple[int, int]:
    return path.stat().st_uid, path.stat().st_gid


def _exchange(one: Path, other: Path) -> bool:
    """Whether the two have changed places. Linux and macOS can do it, on most file systems."""
    libc, names = ctypes.CDLL(None), (os.fsencode(one), os.fsencode(other))
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, names[0], _AT_FDCWD, names[1], _RENAME_EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(*names, _RENAME_SWAP)


def _is_interrupted(folder: Path) -> bool:
    return os.path.lexists(folder / _JOURNAL)


def _digest(path: Path) -> str | None:
    return seals.digest(path) if path.is_file() and not path.is_symlink() else None


def _still_to_remove(folder: Path) -> dict[Path, str | None]:
    if not (listing := folder / _JOURNAL / _OLD).exists():
        return {}
    with files.blame(listing, TypeError, ValueError):
        digests = {folder / name: each for name, each in dict(files.read_json(listing)).items()}
    return {path: digest for path, digest in digests.items() if os.path.lexists(path)}


def _still_to_move(folder: Path) -> dict[Path, Path]:
    """The new files, by destination. The model comes last, so that no runner takes half a case."""
    new = folder / _JOURNAL / _NEW
    paths = sorted(files_in(new), key=lambda path: (-len(path.parts), path.suffix == ".onnx"))
    return {folder / path.relative_to(new): path for path in paths}


def _check_journal(folder: Path) -> None:
    """Raises InputError if the folder has changed since, or if the journal leads out of it."""
    old, moves = _still_to_remove(folder), _still_to_move(folder)
    targets = [to for to in moves if old.keys().isdisjoint((to, *to.parents))]
    touched = (folder / _JOURNAL / _OLD, *moves.values(), *old, *targets)
    wrong = (
        [path for path in touched if not is_within(path, folder)]
        or [path for path in moves.values() if path.is_symlink()]
        or [path for path, digest in old.items() if _digest(path) != digest]
        or [*filter(os.path.lexists, targets)]
    )
    if wrong:
        raise InputError(
            f"{wrong[0]} is not as an interrupted run left it. Move it away; or remove "
            f"{folder / _JOURNAL}, and write the folder again with --force."
        )


def _apply_journal(folder: Path) -> None:
    """Removes all the old files, then moves in the new. It can be stopped anywhere and rerun."""
    for path in sorted(_still_to_remove(folder), key=lambda path: len(path.parts)):
        path.unlink()
    if (listing := folder / _JOURNAL / _OLD).exists():
        for parent in {Path(name).parent for name in files.read_json(listing)}:
            with contextlib.suppress(OSError):  # Up to the first folder that holds more.
                for each in (parent, *parent.parents)[:-1]:
                    if is_within(folder / each, folder) and (folder / each).exists():
                        (folder / each).rmdir()
        listing.unlink()
    for to, path in _still_to_move(folder).items():
        to.parent.mkdir(parents=True, exist_ok=True)
        path.replace(to)
    shutil.rmtree(folder / _JOURNAL)
