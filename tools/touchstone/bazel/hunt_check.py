"""The program behind `hunt_test`: this shard's seeds on one backend."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from touchstone import api
from touchstone.bazel import test_environment
from touchstone.hunt import stored

_BACKEND = flags.DEFINE_string("backend", None, "The backend's file.", required=True)
_SEEDS = flags.DEFINE_list("seeds", ["0"], "Those of all shards.")
_COUNT = flags.DEFINE_integer("count", 1000, "Trials for each seed.")
_TORCH_OPS = flags.DEFINE_bool("torch_ops", False, "Try torch's operators in place of graphs.")
_TIMEOUT = flags.DEFINE_float("graph_timeout", None, "Seconds allowed for each graph.")
_KNOWN = flags.DEFINE_string("known", "", "The file of known findings, if there is one.")
_KNOWN_SOURCE = flags.DEFINE_string("known_source", "", "Its place in the workspace.")
_LABEL = flags.DEFINE_string("label", "", "This test's label.")
_BAZEL = flags.DEFINE_string("bazel", "bazel {}", "How to run a Bazel command on this test.")
_UPDATE = flags.DEFINE_bool(
    "update_known", False, "Add the findings to that file; use `bazel run`."
)


def main(argv: Sequence[str]) -> int:
    if argv[1:]:
        raise app.UsageError(f"unexpected arguments {argv[1:]}")
    workspace = test_environment.path("BUILD_WORKSPACE_DIRECTORY")
    if _UPDATE.value and not workspace:
        raise app.UsageError("--update_known needs `bazel run`")
    with tempfile.TemporaryDirectory() as scratch:
        kept = None if workspace else test_environment.path("TEST_UNDECLARED_OUTPUTS_DIR")
        try:
            known, new = _hunt(kept or Path(scratch))
            if _UPDATE.value and workspace:
                return _update(workspace / _KNOWN_SOURCE.value, known, new)
        except api.InputError as error:
            print(f"{_LABEL.value}: {error}")
            return 1
    if new:
        command = f"{_BAZEL.value.format('run')} {_LABEL.value} -- --update_known"
        print(f"The repros are in this test's test.outputs. To accept these findings: {command}")
    return int(bool(new))


def _hunt(outputs: Path) -> tuple[list[Path], int]:
    """Hunts with each seed. Gives the last folder, which lists all findings, and the new count."""
    known, new = [Path(_KNOWN.value)] if _KNOWN.value else [], 0
    for seed in test_environment.this_shard(_SEEDS.value):
        out = outputs / f"seed_{seed}"
        found = api.hunt(
            out=out,
            backend=_BACKEND.value,
            count=_COUNT.value,
            torch_ops=_TORCH_OPS.value,
            seed=int(seed),
            known=known,
            timeout=_TIMEOUT.value,
            jobs=1,  # Bazel gives each core a shard.
        )
        print(f"Seed {seed}\n{found}".replace(f"{outputs}{os.sep}", ""), flush=True)
        known, new = [out], new + len(found.findings)
    return known, new


def _update(source: Path, last: Sequence[Path], new: int) -> int:
    if not _KNOWN.value and os.path.lexists(source):
        raise api.InputError(f"{source} exists, but is not this test's `known`")
    stored.write_known(source, [each for path in last for each in stored.known(path)])
    advice = "" if _KNOWN.value else f' Give the test `known = "{source.name}"`.'
    print(f"Added {new} to {source}.{advice}")
    return 0


if __name__ == "__main__":
    app.run(main)
