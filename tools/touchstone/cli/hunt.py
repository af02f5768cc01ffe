"""`touchstone hunt`."""

import argparse
import gc
import json
import os
import signal

from touchstone import api
from touchstone.cli import console, keywords
from touchstone.hunt import summary
from touchstone.hunt.outcome import Outcome
from touchstone.verdicts import terminal

_YOUNG_OBJECTS = 50_000  # So that the collector does not go over each batch again and again.


def run(args: argparse.Namespace) -> int:
    gc.set_threshold(_YOUNG_OBJECTS)
    # Odd inputs make torch warn from C++, in each of the oracle's runs.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    with console.results() as out:
        with console.Ticker() as ticker:
            watcher = _Watcher(ticker)
            try:
                found: Outcome = api.hunt(
                    args.model, args.inputs or None, watch=watcher, **keywords.from_flags(args)
                )
            except KeyboardInterrupt:
                if not watcher.outcome:
                    raise
                found = watcher.outcome
        print(json.dumps(found.record(), indent=2) if args.json else summary.text(found), file=out)
    return 128 + signal.SIGINT if found.interrupted else int(not found.ok)


class _Watcher:
    """Shows each finding as it comes, and how the hunt is going."""

    def __init__(self, ticker: console.Ticker) -> None:
        self.outcome: Outcome | None = None
        self._ticker, self._shown = ticker, 0

    def __call__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        for finding in outcome.findings[self._shown :]:
            self._ticker.say(terminal.printable(f"found: {summary.headline(finding)}"))
        self._shown = len(outcome.findings)
        self._ticker.show(lambda: summary.status(outcome))
