"""The action that completes a suite's drafts into goldens."""

import argparse
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from touchstone.bazel import worker
from touchstone.cases.case import PENDING, Case
from touchstone.cases.io import folder, publish
from touchstone.check.subjects import Subject
from touchstone.goldens import golden, writing

_ADVICE = "Give the case `expected` values, or give its goldens a `from_backend`."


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
        paths = folder.find(args.models) if args.models.exists() else ()
        subjects = (Subject(folder.read(path, draft=True), complete) for path in paths)
        for place, case in writing.write_all(subjects, args.out, _ADVICE, supply=supply):
            del case  # Frees a large golden before the next one is computed.
            publish.seal_case(args.out / place)


def _backend_values(path: Path, stack: contextlib.ExitStack) -> Callable[[Case], Case]:
    # Only goldens that come from a backend depend on the harness.
    from touchstone.goldens import backend_values
    from touchstone.runtimes import backend
    from touchstone.runtimes.process import PATIENT_START, Process

    process = stack.enter_context(Process(backend.read(path), start_timeout=PATIENT_START))
    return lambda draft: backend_values.supply(draft, process) if draft.oracle == PENDING else draft


if __name__ == "__main__":
    worker.main(lambda arguments: generate(parse(arguments), golden.onnx_golden))
