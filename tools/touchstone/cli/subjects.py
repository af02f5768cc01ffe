"""Turns MODEL, whichever kind it is, into cases."""

import argparse
import dataclasses
import difflib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from touchstone.authoring import data, file_case, source
from touchstone.authoring.declaration import Declaration
from touchstone.authoring.onnx_case import OnnxCase
from touchstone.cases.case import Case, Fallback, Freedom
from touchstone.cases.errors import InputError
from touchstone.cases.io import files, folder
from touchstone.check import weak_notes
from touchstone.cli import console
from touchstone.goldens import golden
from touchstone.oracle.graph.errors import Refused
from touchstone.verdicts import outputs

_FILE_FLAGS = ("inputs", "expected", "shape", "range", "seed", "sets")
_NAMES_SHOWN = 5

# Picks from the names of a source's or a folder's cases.
Choice = Callable[[Sequence[str]], Sequence[str]]


@dataclasses.dataclass(frozen=True)
class Subject:
    """A case, and the function that makes a golden of it, which may raise Refused."""

    draft: Case
    complete: Callable[[Case], Case]


def is_one_model(path: Path) -> bool:
    return folder.is_case_folder(path) if path.is_dir() else path.suffix != ".py"


def load_one(args: argparse.Namespace, scratch: Path, *, needs_onnx: bool) -> Subject:
    """The only case of `args.model`, or the one that `args.case` names. No other is built."""

    def choose(names: Sequence[str]) -> Sequence[str]:
        if args.case in names or (args.case is None and len(names) == 1):
            return [args.case or names[0]]
        near = difflib.get_close_matches(args.case or "", names, _NAMES_SHOWN)
        shown = ", ".join(near or names[:_NAMES_SHOWN])
        problem = f"no case {args.case!r}" if args.case else f"{len(names)} cases"
        raise InputError(f"{args.model} has {problem}; name one with --case, such as: {shown}")

    (subject,) = load(args, scratch, needs_onnx=needs_onnx, choose=choose)
    choose([subject.draft.name])
    return subject


def load(
    args: argparse.Namespace, scratch: Path, *, needs_onnx: bool = True, choose: Choice = list
) -> Iterator[Subject]:
    """The cases of `args.model`, one at a time. Models that must be built go into `scratch`."""
    for subject in _load(args, scratch, needs_onnx, choose):
        yield with_flags(subject, args)


def with_flags(subject: Subject, args: argparse.Namespace) -> Subject:
    """With the fallback that the flags set, and no more input sets than the output can hold."""
    draft = subject.draft
    if getattr(args, "format", None) == "npz":
        draft = dataclasses.replace(draft, freedom=Freedom(draft.freedom.inputs, more_sets=False))
    if args.rtol is None and args.atol is None:
        return Subject(draft, subject.complete)

    def complete(draft: Case) -> Case:
        case = subject.complete(draft)
        if not any(outputs.fallback_notes(case, None)):
            why = "each output's error is derived, or set by the case"
            console.tell(f"note: --rtol and --atol do not apply to {case.name}: {why}")
        return case

    return Subject(dataclasses.replace(draft, fallback=Fallback(args.rtol, args.atol)), complete)


def _load(
    args: argparse.Namespace, scratch: Path, needs_onnx: bool, choose: Choice
) -> Iterator[Subject]:
    path: Path = args.model
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir() or path.suffix == ".py":
        for flag in _FILE_FLAGS:
            if getattr(args, flag) not in (None, []):
                raise InputError(f"--{flag} is for a model file; {path} has its own inputs")
        if path.is_dir():
            yield from _from_folders(path, choose)
        else:
            yield from _from_source(path, scratch, choose)
        return
    sets = 1 if args.sets is None else args.sets
    options = file_case.FileOptions(
        args.inputs, args.expected, args.shape, args.range, args.seed or 0, sets
    )
    if path.suffix.lower() == ".pt2":
        yield _from_program(path, options, scratch / "model.onnx" if needs_onnx else None)
    else:
        declaration = file_case.declare(path.stem, path, options)
        with files.blame(path):
            yield Subject(declaration.draft(path), golden.onnx_golden)


def _from_folders(path: Path, choose: Choice) -> Iterator[Subject]:
    found = folder.find(path)
    if not found:
        raise InputError(f"{path}: neither a case folder nor a folder of them")
    if found != [path]:
        found = [path / name for name in choose([each.name for each in found])]
    for each in found:
        case = folder.read(each)
        name = case.name if each == path else each.name  # A copied folder keeps its case's name.
        is_ours = (each / folder.MANIFEST).exists()
        yield Subject(
            dataclasses.replace(case, name=name), _as_it_is if is_ours else weak_notes.measured
        )


def _as_it_is(case: Case) -> Case:
    return case


def _from_source(path: Path, scratch: Path, choose: Choice) -> Iterator[Subject]:
    data.add_roots([str(Path.cwd())])  # The root of its repository, as under Bazel.
    suite = source.load(path)
    chosen = set(choose([name for each in suite.declarations for name in each.case_names()]))
    for draft in source.build(suite, scratch, chosen.__contains__, strict=False):
        yield Subject(draft, _completer(suite[draft.name]))


def _completer(declaration: Declaration) -> Callable[[Case], Case]:
    if isinstance(declaration, OnnxCase):
        return golden.onnx_golden
    from touchstone.goldens import torch_golden  # torch is optional, and slow to import.

    return _running_torch(lambda draft: torch_golden.from_source(draft, declaration))


def _from_program(path: Path, options: file_case.FileOptions, export_to: Path | None) -> Subject:
    from touchstone.authoring.torch import program_file
    from touchstone.goldens import torch_golden

    draft, module = program_file.draft(path, options, export_to)
    return Subject(draft, _running_torch(lambda draft: torch_golden.from_module(draft, module)))


def _running_torch(complete: Callable[[Case], Case]) -> Callable[[Case], Case]:
    """A module is its author's code, and may raise anything on inputs that it does not take."""

    def guarded(draft: Case) -> Case:
        try:
            return complete(draft)
        except (Refused, InputError, MemoryError):
            raise
        except Exception as error:
            raise Refused(f"torch raises on its inputs: {type(error).__name__}: {error}") from error

    return guarded
