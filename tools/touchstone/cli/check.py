"""`touchstone check`."""

import argparse
import dataclasses
import json
from collections.abc import Iterator
from typing import TextIO

from touchstone import api
from touchstone.cases.golden import NoteKind
from touchstone.cli import console, keywords
from touchstone.report import records
from touchstone.verdicts import gap_file, terminal


def run(args: argparse.Namespace) -> int:
    output = _Output(args)
    with console.results() as out:
        given = keywords.from_flags(args)
        for outcome in api.each_result(args.model, args.inputs or None, keep_warm=False, **given):
            output.add(outcome, out)
        output.finish(out)
    for remark in output.remarks():
        console.tell(terminal.printable(remark))
    return output.status()


class _Output:
    """Prints each outcome as it comes, and keeps what the summary and the exit status need."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._results: list[api.Result] = []
        self._records: list[object] = []
        self._refusals: list[api.Refusal] = []
        self._problems: list[str] = []

    def add(self, outcome: api.Result | api.Refusal | api.StaleGap, out: TextIO) -> None:
        if isinstance(outcome, api.Refusal):
            self._refusals.append(outcome)
        elif isinstance(outcome, api.StaleGap):
            self._problems.append(str(outcome))
        else:
            self._results.append(api.Result.of(outcome.without_tensors()))
            if self._args.strict:
                pass_of = f"--strict rejects the pass of {outcome.case} on {outcome.backend}"
                self._problems += [f"{pass_of}: {note}" for note in outcome.doubts]
            if self._args.json:
                self._records.append(records.record(outcome))
            else:
                print(outcome, file=out)

    def finish(self, out: TextIO) -> None:
        if self._args.json:
            refused = list(map(dataclasses.asdict, self._refusals))
            document = {"results": self._records} | ({"refusals": refused} if refused else {})
            print(json.dumps(document, indent=2), file=out)
        elif len(self._results) > 1:
            print(terminal.totals(map(terminal.outcome, self._results)), file=out)

    def remarks(self) -> Iterator[str]:
        args = self._args
        kinds = {note.kind for result in self._results for note in result.notes}
        if (args.rtol, args.atol) != (None, None) and NoteKind.FALLBACK_TOLERANCE not in kinds:
            yield "note: --rtol and --atol do not apply: each error is derived, or set by its case"
        yield from (f"touchstone: {problem}" for problem in self._problems)
        if self._refusals:
            yield f"touchstone: {api.nothing_to_compare(self._refusals)}"
        if args.update_gaps:
            cpu = self._results[0].cpu if self._results else ""
            gaps = gap_file.read(args.gaps, cpu) if args.gaps.exists() else {}
            yield f"Updated {args.gaps}."
            if count := sum(not gap.reason.strip() for gap in gaps.values()):
                yield f"{count} of its cases need a reason before the check can pass."

    def status(self) -> int:
        wrong = [result.verdict for result in self._results if not result.expected]
        if self._args.update_gaps:  # The gaps now cover every failure but an unavailable backend.
            wrong = [verdict for verdict in wrong if verdict is api.Verdict.UNAVAILABLE]
        if wrong or self._problems:
            return 1
        return console.BAD_INPUT if self._refusals else 0
