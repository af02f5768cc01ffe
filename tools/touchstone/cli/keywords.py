"""The flags that several commands share, as the library's keywords."""

import argparse

from touchstone.cli import console
from touchstone.request import Common, Drawing


def drawing(args: argparse.Namespace) -> Drawing:
    return Drawing(
        shapes=args.shape or None,
        ranges=args.range or None,
        seed=args.seed,
        sets=args.sets,
        steps=args.steps,
        cases=args.case,
        progress=console.progress,
    )


def common(args: argparse.Namespace) -> Common:
    return Common(
        **drawing(args),
        expected=args.expected or None,
        rtol=args.rtol,
        atol=args.atol,
        options=dict(args.option) or None,
        python=args.python,
        timeout=args.timeout,
    )
