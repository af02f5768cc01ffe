"""The action that builds a suite's models, as draft case folders."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from touchstone.authoring import file_case, source
from touchstone.authoring.suite import Suite
from touchstone.bazel import worker
from touchstone.cases.case import Chunk
from touchstone.cases.io import folder


def export(arguments: Sequence[str]) -> None:
    args = _parse(arguments)
    source.set_roots(args.import_root)
    if args.onnx_file:
        options = file_case.FileOptions(
            *(args.inputs, args.expected, args.shape, args.range),
            *(args.seed, args.sets, args.weak, args.steps),
        )
        suite = Suite()
        suite.add(file_case.declare(args.name, args.onnx_file, options))
    else:
        suite = source.load(args.source)
    args.out.mkdir(parents=True, exist_ok=True)
    for draft in source.build(suite, args.out, args.chunk.holds):
        folder.write(draft, args.out / draft.name)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for flag in ("--out", "--source", "--onnx_file"):
        parser.add_argument(flag, type=Path)
    for flag in ("--import_root", "--inputs", "--expected", "--shape", "--range"):
        parser.add_argument(flag, action="append", default=[])
    parser.add_argument("--chunk", type=Chunk.parse, default=Chunk())
    parser.add_argument("--name")
    parser.add_argument("--weak")
    for flag in ("--seed", "--sets", "--steps"):
        parser.add_argument(flag, type=int)
    return parser.parse_args(arguments)


if __name__ == "__main__":
    worker.main(export)
