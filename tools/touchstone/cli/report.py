"""`touchstone report`."""

import argparse
import gc
import json
import os
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.cli import console
from touchstone.hunt import stored as hunts
from touchstone.report import document, hunt_page, markdown, page, report_files, sources, stored
from touchstone.report.findings import Inventory
from touchstone.verdicts import terminal

DEFAULT_PAGE = Path("report.html")


def run(args: argparse.Namespace) -> int:
    out = args.out or (None if args.json else DEFAULT_PAGE)
    _refuse_overwriting([out, args.markdown], [*args.results, args.since])
    if any(map(hunts.is_hunt, args.results)):
        return _of_hunts(args, out)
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
            print(json.dumps(report), file=stdout)
        else:
            print(terminal.printable(_summary(report)), file=stdout)
            print(Path(out or DEFAULT_PAGE).resolve().as_uri(), file=stdout)
    return int(not report["ok"])


def _of_hunts(args: argparse.Namespace, out: Path | None) -> int:
    if args.markdown or args.since or not all(map(hunts.is_hunt, args.results)):
        raise InputError(
            "hunts get a page of their own, with no other results, --since or --markdown"
        )
    found = [hunts.read(path) for path in args.results]
    report_files.write({out: hunt_page.render(found)} if out else {}, force=args.force)
    with console.results() as stdout:
        if args.json:
            print(json.dumps({"hunts": [each.record() for each in found]}), file=stdout)
        else:
            lines = [hunt_page.headline(found), *hunt_page.lines(found)]
            print(terminal.printable("\n  ".join(lines)), file=stdout)
            print(Path(out or DEFAULT_PAGE).resolve().as_uri(), file=stdout)
    return int(not all(each.ok for each in found))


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
        lines.append(f"  {backend['name']}: {totals or backend['status']}. {backend['detail']}")
    if report["since"]:
        totals = ", ".join(f"{n:,} {kind}" for kind, n in report["since"]["totals"].items())
        lines.append(f"Since the earlier report: {totals}.")
    return "\n".join(map(str.rstrip, lines))
