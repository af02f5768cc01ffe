"""A known-gap file during one check: what it expects, and what the results make of it."""

import os
from collections.abc import Sequence
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.verdicts import gap_file
from touchstone.verdicts.result import Result, StaleGap


class Ledger:
    """A known-gap file during one check. With `update`, `close` rewrites it from the results."""

    def __init__(self, path: str | os.PathLike[str] | None, *, update: bool) -> None:
        if update and not path:
            raise InputError("give the known-gap file that is to be updated")
        self._path, self._update = Path(path or ""), update
        is_new = update and not os.path.lexists(self._path)
        self.gaps = gap_file.read(self._path) if path and not is_new else {}
        self._unexpected: list[Result] = []

    def add(self, result: Result) -> None:
        if self._update and not result.expected:
            self._unexpected.append(result.without_tensors())

    def close(self, vanished: Sequence[str]) -> list[StaleGap]:
        """What is still wrong with the file, given the names in it that are no case's."""
        if not self._update:
            return [StaleGap(name, str(self._path)) for name in vanished]
        from touchstone.verdicts import gap_update  # The TOML editor is slow to import.

        gap_update.update(self._path, self._unexpected, vanished)
        return []
