"""The action that packs goldens as test vectors: `ARCHIVE GOLDENS...`."""

from collections.abc import Sequence
from pathlib import Path

from touchstone.bazel import worker
from touchstone.goldens import vectors


def pack(arguments: Sequence[str]) -> None:
    archive, *suites = map(Path, arguments)
    vectors.pack([suite for suite in suites if suite.exists()], archive)  # A chunk may be empty.


if __name__ == "__main__":
    worker.main(pack)
