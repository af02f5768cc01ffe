"""`touchstone explain`."""

import argparse
import dataclasses
import json
import time

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.cli import console, subjects
from touchstone.cli.check import NOTHING_TO_COMPARE
from touchstone.explain import repro, session, summary
from touchstone.explain.findings import Culprit
from touchstone.explain.lab import Lab
from touchstone.generate import golden
from touchstone.oracle.graph.errors import Refused
from touchstone.report import terminal
from touchstone.runtimes import backend


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    if args.out:
        repro.check_destination(args.out, args.model)
    refusals: list[str] = []

    def tell(step: str) -> None:
        console.tell(f"[{time.monotonic() - started:5.1f} s] {terminal.printable(step)}")

    def load() -> Case:
        tell(f"Loading {args.model}")
        needs_onnx = lab.backend.format is Format.ONNX
        subject = subjects.load_one(args, lab.new_folder(), needs_onnx=needs_onnx)
        try:
            return subject.complete(subject.draft)
        except Refused as refusal:
            refusals.append(f"{subject.draft.name}: {golden.advice(refusal)}")
            return dataclasses.replace(subject.draft, answers=())

    settings = session.Settings(args.time_limit, args.out, args.anonymize)
    with console.results() as out, Lab(backend.resolve(args.backend), args.timeout, tell) as lab:
        with console.progress("Working"):
            found = session.explain(load, lab, settings)
        passed = found.result is not None and found.result.verdict is Verdict.PASS
        if refusals and passed:
            raise InputError("\n".join([*refusals, NOTHING_TO_COMPARE]))
        found.evidence[:0] = refusals
        report = json.dumps(summary.record(found), indent=2) if args.json else summary.text(found)
        print(report, file=out)
    if passed:
        return int(found.culprit is not Culprit.NONE)
    return int(not (found.result and found.result.is_known_gap))
