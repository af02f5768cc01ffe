"""`touchstone golden`."""

import argparse

from touchstone import api
from touchstone.cases.io import data_sets
from touchstone.cli import console, keywords, older_flags
from touchstone.verdicts import terminal


def run(args: argparse.Namespace) -> int:
    with console.results() as out:
        written = older_flags.golden(args) if older_flags.are_used(args) else _golden(args)
        print(*written, sep="\n", file=out)
    for golden in written if args.format == "onnx" else ():
        ours = set(map(data_sets.name, range(golden.input_sets)))
        for path in data_sets.find(golden.path):
            if path.name not in ours:
                console.tell(
                    terminal.printable(f"note: {path} is kept, and will be run with the case")
                )
    return 0


def _golden(args: argparse.Namespace) -> list[api.Golden]:
    if not (args.model and args.out):
        raise api.InputError("give MODEL and --out DIR")
    return api.golden(
        args.model,
        args.inputs or None,
        out=args.out,
        format=args.format,
        from_backend=args.from_backend,
        force=args.force,
        **keywords.common(args),
    )
