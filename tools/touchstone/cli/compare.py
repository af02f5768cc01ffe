"""`touchstone compare`."""

import argparse
import json

from touchstone import api
from touchstone.cli import console, keywords


def run(args: argparse.Namespace) -> int:
    with console.results() as out:
        found = api.compare(
            args.original,
            args.converted,
            [*args.files, *args.inputs] or None,
            min_snr=args.min_snr,
            min_cosine=args.min_cosine,
            html=args.html,
            out=args.out,
            force=args.force,
            **keywords.drawing(args),
        )
        print(json.dumps(found.record(), indent=2) if args.json else found, file=out)
    return int(not found.ok or bool(args.strict and found.weak))
