"""The action that completes a suite's drafts into goldens."""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from touchstone.bazel import worker
from touchstone.cases.case import PENDING, Case
from touchstone.cases.errors import InputError
from touchstone.cases.io import files, folder
from touchstone.goldens import golden
from touchstone.oracle.graph.errors import Refused


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for flag in ("--out", "--models", "--source", "--from_backend"):
        parser.add_argument(flag, type=Path)
    parser.add_argument("--import_root", action="append", default=[])
    return parser.parse_args(arguments)


def generate(args: argparse.Namespace, complete: Callable[[Case], Case]) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        supply = _backend_values(args.from_backend, stack) if args.from_backend else None
        for path in folder.find(args.models) if args.models.exists() else ():
            draft = folder.read(path, draft=True)
            with files.blame(f"case {draft.name}"):
                try:
                    case = complete(supply(draft) if supply and draft.oracle == PENDING else draft)
                except Refused as refusal:
                    raise InputError(
                        f"{golden.advice(refusal)}\nGive the case `expected` values, or give its "
                        "goldens a `from_backend`."
                    ) from refusal
            golden.save(case, args.out / case.name)


def _backend_values(path: Path, stack: contextlib.ExitStack) -> Callable[[Case], Case]:
    # Only goldens that come from a backend depend on the harness.
    from touchstone.goldens import backend_values
    from touchstone.runtimes import backend
    from touchstone.runtimes.process import PATIENT_START, Process

    process = stack.enter_context(Process(backend.read(path), start_timeout=PATIENT_START))
    return lambda draft: backend_values.supply(draft, process)


if __name__ == "__main__":
    worker.main(lambda arguments: generate(parse(arguments), golden.onnx_golden))
