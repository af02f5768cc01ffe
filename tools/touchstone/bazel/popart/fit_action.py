"""The action that fits a suite's goldens to PopART."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from touchstone.bazel import worker
from touchstone.cases.case import Format
from touchstone.cases.io import files, folder, publish
from touchstone.popart import fit


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser()
    for flag in ("--out", "--goldens"):
        parser.add_argument(flag, type=Path)
    args = parser.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    for path in folder.find(args.goldens) if args.goldens.exists() else ():
        destination = args.out / path.name
        with files.blame(f"case {path.name}"):
            fitted = fit.fit(folder.read(path), destination / Format.ONNX.file_name)
        folder.write(fitted, destination)
        publish.seal_case(destination)


if __name__ == "__main__":
    worker.main(main)
