"""The action that makes the goldens of the conversion check from those fitted to PopART."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from touchstone.bazel import worker
from touchstone.cases.io import folder, publish
from touchstone.popart import conversion_check
from touchstone.verdicts import gap_file


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser()
    for flag in ("--out", "--goldens", "--gaps"):
        parser.add_argument(flag, type=Path)
    args = parser.parse_args(arguments)
    gaps = gap_file.read(args.gaps) if args.gaps else {}
    args.out.mkdir(parents=True, exist_ok=True)
    for path in folder.find(args.goldens) if args.goldens.exists() else ():
        golden = conversion_check.golden(folder.read(path), gaps.get(path.name))
        folder.write(golden, args.out / path.name)
        publish.seal_case(args.out / path.name)


if __name__ == "__main__":
    worker.main(main)
