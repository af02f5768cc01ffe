"""`touchstone check`."""

import argparse
import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cli import console
from touchstone.compare.result import Result
from touchstone.report import records, terminal
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process

NOTHING_TO_COMPARE = (
    "There is nothing to compare with. Give --inputs and --expected, or check the folder that "
    "`touchstone golden MODEL --out DIR --from-backend NAME` writes."
)


def run(args: argparse.Namespace) -> int:
    backends = [backend.resolve(name) for name in dict.fromkeys(args.backend or [backend.DEFAULT])]
    results: list[Result] = []
    recorded = []
    refusals: list[str] = []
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
            print(json.dumps({"results": recorded}, indent=2), file=out)
        elif len(results) > 1:
            print(terminal.totals(map(terminal.outcome, results)), file=out)
    failed = not all(result.expected for result in results)
    if refusals:
        message = "\n".join([*refusals, NOTHING_TO_COMPARE])
        if not failed:
            raise InputError(message)
        console.tell(message)
    return int(failed)


def _check(
    args: argparse.Namespace, processes: Sequence[Process], scratch: Path, refusals: list[str]
) -> Iterator[Result]:
    """Each result. A case that runs but has no golden gives none, and is added to `refusals`."""
    # Imported here, so that it happens while the engines load.
    from touchstone.check import harness
    from touchstone.cli import subjects
    from touchstone.generate import golden
    from touchstone.oracle.graph.errors import Refused

    needs_onnx = any(process.backend.format is Format.ONNX for process in processes)
    loading = subjects.load(args, scratch, needs_onnx=needs_onnx)
    for subject in console.each(loading, f"Loading {args.model}"):
        case, refusal = subject.draft, None
        try:
            with console.progress(f"Computing the golden of {case.name}"):
                case = subject.complete(case)
        except Refused as error:
            refusal = f"{case.name}: {golden.advice(error)}"
        for process in processes:
            with console.progress(f"Running {case.name} on {process.backend.name}"):
                result = harness.failure(case, process) if refusal else harness.check(case, process)
            if result:
                yield result
            elif refusal and refusal not in refusals:
                refusals.append(refusal)
