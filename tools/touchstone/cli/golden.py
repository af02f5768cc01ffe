"""`touchstone golden`."""

import argparse
import contextlib
import tempfile
from pathlib import Path

from touchstone.cases.case import Case, check_name
from touchstone.cases.errors import InputError
from touchstone.cases.io import data_sets, publish, tensor_files
from touchstone.cli import console, older_flags, subjects
from touchstone.goldens import backend_values, golden
from touchstone.oracle.graph.errors import Refused
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process
from touchstone.verdicts import outputs, terminal


def run(args: argparse.Namespace) -> int:
    older = older_flags.are_used(args)
    if older:
        older_flags.translate(args)
    if not (args.model and args.out):
        raise InputError("give MODEL and --out DIR")
    if args.expected and args.from_backend:
        raise InputError("give --expected or --from-backend, not both")
    written = []
    sets: dict[Path, int] = {}
    with console.results() as out, contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="touchstone-")))
        process = None
        if args.from_backend:
            process = stack.enter_context(Process(backend.resolve(args.from_backend), args.timeout))
        loading = older_flags.load(args) if older else subjects.load(args, scratch)
        heads = publish.CASE if args.format == "onnx" else publish.NPZ
        with publish.staging(args.out, heads, force=args.force or older) as staged:
            for subject in console.each(loading, f"Loading {args.model}"):
                with console.progress(f"Computing the golden of {subject.draft.name}"):
                    case = _complete(subject, process, args.timeout, falls_back=older)
                place = Path() if subjects.is_one_model(args.model) else _subfolder(case)
                _write(case, args.format, staged / place)
                sets[args.out / place] = len(case.input_sets)
                written.append(f"Wrote {args.out / place} (expected values: {case.oracle})")
                written += [
                    f"    {note}" for note in (*case.notes, *outputs.fallback_notes(case, None))
                ]
                written += [f"    no {k.file_name}: {v}" for k, v in case.export_failures.items()]
        print(terminal.printable("\n".join(written)), file=out)
    if args.format == "onnx":
        for place, count in sets.items():
            _tell_of_other_sets(place, count)
    return 0


def _complete(
    subject: subjects.Subject, process: Process | None, timeout: float, *, falls_back: bool
) -> Case:
    try:
        draft = backend_values.supply(subject.draft, process) if process else subject.draft
        return subject.complete(draft)
    except Refused as refusal:
        problem = f"{subject.draft.name}: {golden.advice(refusal)}"
        if not falls_back:
            advice = "Give --inputs and --expected, or --from-backend NAME."
            raise InputError(f"{problem}\n{advice}") from refusal
    console.tell(f"note: {problem}; taking the expected values from {backend.DEFAULT}")
    with Process(backend.resolve(backend.DEFAULT), timeout) as fallback:
        return backend_values.supply(subject.draft, fallback)


def _tell_of_other_sets(place: Path, count: int) -> None:
    ours = set(map(data_sets.name, range(count)))
    for path in data_sets.find(place):
        if path.name not in ours:
            console.tell(terminal.printable(f"note: {path} is kept, and will be run with the case"))


def _subfolder(case: Case) -> Path:
    check_name(case.name)
    return Path(case.name)


def _write(case: Case, layout: str, staged: Path) -> None:
    if layout == "onnx":
        golden.save(case, staged)
        return
    if len(case.input_sets) > 1:
        raise InputError(f"{case.name} has {len(case.input_sets)} input sets, but npz holds one")
    staged.mkdir(exist_ok=True)
    tensor_files.write_npz(staged / "input.npz", case.input_sets[0])
    tensor_files.write_npz(staged / "output.npz", case.answers[0].expected)
