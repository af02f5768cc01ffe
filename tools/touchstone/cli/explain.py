"""`touchstone explain`."""

import argparse
import contextlib
import json
import time
from collections.abc import Callable, Iterator

from touchstone import api
from touchstone.cli import console, keywords
from touchstone.verdicts import terminal


def run(args: argparse.Namespace) -> int:
    with console.results() as out:
        with _steps() as tell:
            given = keywords.from_flags(args)
            given.update(progress=None, tell=tell)
            found = api.explain(args.model, args.inputs or None, **given)
        print(json.dumps(found.record(), indent=2) if args.json else found, file=out)
    return int(not found.ok)


@contextlib.contextmanager
def _steps() -> Iterator[Callable[[str], None]]:
    """A function that shows each step as it starts, and again while it takes long."""
    started = time.monotonic()
    with contextlib.ExitStack() as current:

        def tell(step: str) -> None:
            current.close()
            console.tell(f"[{time.monotonic() - started:5.1f} s] {terminal.printable(step)}")
            current.enter_context(console.progress(" " * 10 + "still working"))

        yield tell
