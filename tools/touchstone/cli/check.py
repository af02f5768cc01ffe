"""`touchstone check`."""

import argparse
import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from touchstone.cases.case import Format
from touchstone.cases.golden import NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.cli import console
from touchstone.report import records
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process
from touchstone.verdicts import terminal
from touchstone.verdicts.result import Result

NOTHING_TO_COMPARE = (
    "There is nothing to compare with. Give --inputs and --expected, or check the folder that "
    "`touchstone golden MODEL --out DIR --from-backend NAME` writes."
)

_NO_PROOF = (NoteKind.WEAK_GOLDEN, NoteKind.SELF_COMPARISON)


def run(args: argparse.Namespace) -> int:
    backends = [backend.resolve(name) for name in dict.fromkeys(args.backend or [backend.DEFAULT])]
    results: list[Result] = []
    recorded = []
    refusals: dict[str, str] = {}
    with console.results() as out, contextlib.ExitStack() as stack:
        processes = [stack.enter_context(Process(each, args.timeout)) for each in backends]
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="touchstone-")))
        for result in _check(args, processes, scratch, refusals):
            results.append(result.without_tensors())
            if args.json:
                recorded.append(records.record(result))
            else:
                print(terminal.describe(result), file=out)
        if args.json:
            refused = [{"case": case, "reason": reason} for case, reason in refusals.items()]
            document = {"results": recorded} | ({"refusals": refused} if refused else {})
            print(json.dumps(document, indent=2), file=out)
        elif len(results) > 1:
            print(terminal.totals(map(terminal.outcome, results)), file=out)
    doubts = list(_doubts(results)) if args.strict else []
    complaints = [*doubts, *(f"{case}: {reason}" for case, reason in refusals.items())]
    for complaint in complaints:
        console.tell(terminal.printable(f"touchstone: {complaint}"))
    if refusals:
        console.tell(NOTHING_TO_COMPARE)
    if doubts or not all(result.expected for result in results):
        return 1
    return console.BAD_INPUT if refusals else 0


def _doubts(results: Sequence[Result]) -> Iterator[str]:
    """Why `--strict` does not take a pass for proof."""
    for result in results:
        for note in result.notes:
            if result.verdict is Verdict.PASS and note.kind in _NO_PROOF:
                yield f"--strict rejects the pass of {result.case} on {result.backend}: {note}"


def _check(
    args: argparse.Namespace, processes: Sequence[Process], scratch: Path, refusals: dict[str, str]
) -> Iterator[Result]:
    """Each result. A case that runs but has no golden gives none, and is added to `refusals`."""
    # Imported here, so that it happens while the engines load.
    from touchstone.check import harness
    from touchstone.cli import subjects
    from touchstone.goldens import golden
    from touchstone.oracle.graph.errors import Refused

    needs_onnx = any(process.backend.format is Format.ONNX for process in processes)
    loading = subjects.load(args, scratch, needs_onnx=needs_onnx)
    for subject in console.each(loading, f"Loading {args.model}"):
        case, refusal = subject.draft, None
        try:
            with console.progress(f"Computing the golden of {case.name}"):
                case = subject.complete(case)
        except Refused as error:
            refusal = golden.advice(error)
        for process in processes:
            with console.progress(f"Running {case.name} on {process.backend.name}"):
                result = harness.failure(case, process) if refusal else harness.check(case, process)
            if result:
                yield result
            elif refusal:
                refusals[case.name] = refusal
