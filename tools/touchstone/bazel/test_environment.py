"""What Bazel asks of a test, as its test encyclopedia specifies."""

import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def path(variable: str) -> Path | None:
    return Path(os.environ[variable]) if os.environ.get(variable) else None


def selected(name: str) -> bool:
    """Whether `--test_filter` takes a case: it lists names or globs, and `-` excludes one."""
    patterns = [p.strip() for p in os.environ.get("TESTBRIDGE_TEST_ONLY", "").split(",") if p]
    excluded = [p[1:] for p in patterns if p.startswith("-")]
    included = [p for p in patterns if not p.startswith("-")] or ["*"]
    matches = [any(fnmatch.fnmatchcase(name, p) for p in group) for group in (included, excluded)]
    return matches == [True, False]


def this_shard(items: Sequence[T]) -> Sequence[T]:
    if status := path("TEST_SHARD_STATUS_FILE"):
        status.touch()
    index, count = os.environ.get("TEST_SHARD_INDEX", 0), os.environ.get("TEST_TOTAL_SHARDS", 1)
    return items[int(index) :: int(count)]


def fails_fast() -> bool:
    return os.environ.get("TESTBRIDGE_TEST_RUNNER_FAIL_FAST") == "1"
