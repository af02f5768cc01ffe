"""`touchstone report`."""

import argparse
import gc
import json
import os
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cli import console
from touchstone.report import document, markdown, page, report_files, sources, stored, wording
from touchstone.report.inventory import Inventory
from touchstone.verdicts import terminal

DEFAULT_PAGE = Path("report.html")


def run(args: argparse.Namespace) -> int:
    out = args.out or (None if args.json else DEFAULT_PAGE)
    _refuse_overwriting([out, args.markdown], [*args.results, args.since])
    renderers = {path: kind for path, kind in ((out, page), (args.markdown, markdown)) if path}
    declared = json.loads(os.environ.get("TOUCHSTONE_DECLARED", "{}"))  # By the `report` rule.
    gc.disable()  # All that is read lives to the end, and the collector would go over and over it.
    found = Inventory()
    with console.progress("Reading results"):
        for path in args.results or [sources.default(Path.cwd())]:
            found.extend(sources.read(path, **declared))
        report = document.build(found, stored.read(args.since) if args.since else None)
    texts = {path: kind.render(report) for path, kind in renderers.items()}
    report_files.write(texts, force=args.force)
    for text in report["problems"] + report["warnings"]:
        console.tell(terminal.printable(text))
    with console.results() as stdout:
        if args.json:
            print(document.as_json(report), file=stdout)
        else:
            print(terminal.printable(_summary(report)), file=stdout)
            print(Path(out or DEFAULT_PAGE).resolve().as_uri(), file=stdout)
    return int(not report["ok"])


def _refuse_overwriting(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise InputError(f"{path}: it is named twice, and would be overwritten")
        taken.add(os.path.realpath(path))


def _summary(report: document.Document) -> str:
    lines = [report["headline"]]
    for backend in report["backends"]:
        counts = {**backend["totals"], "stale": backend["stale"]}
        totals = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        said = wording.sentences(totals or backend["status"], backend["detail"], backend["caveat"])
        lines.append(f"  {backend['name']}: {said.removesuffix('.')}.")
    lines += [f"  {hunt.source}: {wording.hunt_line(hunt)}" for hunt in report["hunts"]]
    lines += [f"  {x.source}: {wording.conversion_outcome(x)}." for x in report["conversions"]]
    if report["since"]:
        totals = ", ".join(f"{n:,} {kind}" for kind, n in report["since"]["totals"].items())
        lines.append(f"Since the earlier report: {totals}.")
    return "\n".join(lines)
