"""The program behind `golden_lock_test`."""

from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from touchstone.bazel import test_environment
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import folder
from touchstone.goldens import lock
from touchstone.goldens.lock import Fingerprint

_GOLDENS = flags.DEFINE_multi_string("goldens", [], "Folders of case folders.")
_LOCK = flags.DEFINE_string("lock", "", "The lock, if there is one.")
_LOCK_SOURCE = flags.DEFINE_string("lock_source", "", "Its place in the workspace.")
_ACCEPT_COMMAND = flags.DEFINE_string("accept_command", "", "The command that rewrites it.")
_ACCEPT = flags.DEFINE_bool("accept", False, "Rewrite the lock; use `bazel run`.")


def main(argv: Sequence[str]) -> int:
    del argv
    current, weak = _survey()
    try:
        locked = lock.read(Path(_LOCK.value)) if _LOCK.value else {}
    except InputError as error:  # A merge conflict, say. Accepting starts afresh.
        print(f"ERROR: {error}")
        locked = {}
    moved = [f"{name}: {how}" for name, how in lock.drift(locked, current)]
    print("\n".join(moved + weak))
    workspace = test_environment.path("BUILD_WORKSPACE_DIRECTORY")
    if _ACCEPT.value and workspace:
        try:
            lock.write(workspace / _LOCK_SOURCE.value, lock.accept(locked, current))
        except InputError as error:
            print(f"ERROR: {error}")
            return 1
        print(f"Wrote {_LOCK_SOURCE.value}.")
        return 0
    if moved:
        print(f"{len(moved)} goldens differ from {_LOCK_SOURCE.value}. If that is right, run")
        print(f"    {_ACCEPT_COMMAND.value}")
    if weak:
        print('A weak golden needs better inputs, or `weak="the reason"` in its source.')
    return int(bool(moved or weak))


def _survey() -> tuple[lock.Lock, list[str]]:
    """Each golden's fingerprint, and the notes of those that are weak with no reason given."""
    fingerprints, weak = {}, []
    for goldens in filter(Path.exists, map(Path, _GOLDENS.value)):  # A chunk may be empty.
        for case in map(folder.read, folder.find(goldens)):
            fingerprints[case.name] = Fingerprint.of(case)
            notes = [note for note in case.notes if _is_of_a_whole_output(note)]
            weak += [f"{case.name}: {note}" for note in notes if not case.weak_reason]
    return fingerprints, weak


def _is_of_a_whole_output(note: Note) -> bool:
    """Whether a whole output is weak. A golden that misses only some nodes tests the rest."""
    return note.kind is NoteKind.WEAK_GOLDEN and note.detail.startswith("output ")


if __name__ == "__main__":
    app.run(main)
