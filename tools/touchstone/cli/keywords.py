"""The flags that several commands share, as the library's keywords."""

import argparse

from touchstone.cli import console
from touchstone.request import Common


def common(args: argparse.Namespace) -> Common:
    return Common(
        expected=args.expected or None,
        shapes=args.shape or None,
        ranges=args.range or None,
        seed=args.seed,
        sets=args.sets,
        steps=args.steps,
        rtol=args.rtol,
        atol=args.atol,
        cases=args.case,
        options=dict(args.option) or None,
        python=args.python,
        timeout=args.timeout,
        progress=console.progress,
    )
