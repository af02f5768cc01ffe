"""`touchstone explain`."""

import argparse
import contextlib
import dataclasses
import json
import time
from collections.abc import Callable, Iterator

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.cli import console, subjects
from touchstone.cli.check import NOTHING_TO_COMPARE
from touchstone.explain import repro, session, summary
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.explain.lab import Lab
from touchstone.goldens import golden
from touchstone.oracle.graph.errors import Refused
from touchstone.runtimes import backend
from touchstone.verdicts import terminal


def run(args: argparse.Namespace) -> int:
    if args.out:
        repro.check_destination(args.out, args.model, force=args.force)
    refusals: list[str] = []
    with console.results() as out:
        found = _explain(args, refusals)
        passed = found.result is not None and found.result.verdict is Verdict.PASS
        if refusals and passed:
            raise InputError("\n".join([*refusals, NOTHING_TO_COMPARE]))
        found.evidence[:0] = refusals
        report = json.dumps(summary.record(found), indent=2) if args.json else summary.text(found)
        print(report, file=out)
    if passed:
        return int(found.culprit is not Culprit.NONE)
    return int(not (found.result and found.result.is_known_gap))


def _explain(args: argparse.Namespace, refusals: list[str]) -> Explanation:
    """The repro and that of its cause reach `--out` together, or not at all."""
    chosen = backend.resolve(args.backend)
    staging = repro.staging(args.out, force=args.force) if args.out else contextlib.nullcontext()
    with staging as staged, _steps() as tell, Lab(chosen, args.timeout, tell) as lab:
        settings = session.Settings(args.time_limit, staged, args.anonymize)
        found = session.explain(lambda: _load(args, lab, refusals), lab, settings)
    if args.out and found.repro:
        found.repro = dataclasses.replace(found.repro, path=args.out.absolute())
    if args.out and found.cause:
        found.cause = dataclasses.replace(found.cause, path=args.out.absolute() / repro.CAUSE)
    return found


def _load(args: argparse.Namespace, lab: Lab, refusals: list[str]) -> Case:
    """The golden; or, with the reason added to `refusals`, a case with no answers."""
    lab.tell("Loading the case and its expected values")
    needs_onnx = lab.backend.format is Format.ONNX
    subject = subjects.load_one(args, lab.new_folder(), needs_onnx=needs_onnx)
    try:
        return subject.complete(subject.draft)
    except Refused as refusal:
        refusals.append(f"{subject.draft.name}: {golden.advice(refusal)}")
        return dataclasses.replace(subject.draft, answers=())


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
