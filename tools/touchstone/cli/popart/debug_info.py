"""`touchstone debug-info`."""

import argparse

from touchstone.cli import console
from touchstone.popart.debug_info import checks
from touchstone.verdicts.terminal import printable


def run(args: argparse.Namespace) -> int:
    with console.progress(f"Reading {args.file}"):
        findings = checks.check(args.file, checks.Expectation(args.min_contexts, args.expect))
    print(printable(findings.describe(str(args.file))))
    return int(bool(findings.problems))
