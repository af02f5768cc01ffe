"""Turns a model file, a source or a model in memory into cases."""

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx

from touchstone.authoring import file_case, hub, source
from touchstone.authoring.declaration import Declaration
from touchstone.authoring.file_case import FileOptions
from touchstone.authoring.onnx_case import OnnxCase
from touchstone.authoring.suite import Suite
from touchstone.cases.case import SUPPLIED, Case, Format, is_on_hub
from touchstone.cases.draws import Uniform
from touchstone.cases.errors import InputError
from touchstone.cases.io import files, model_files
from touchstone.check import subjects
from touchstone.check.subjects import Choice, Subject
from touchstone.goldens import global_generators, golden
from touchstone.numerics.refusals import Refused

_NAME = "model"


def load(
    model: object,
    given: FileOptions | None,
    scratch: Path,
    choose: Choice,
    *,
    needs_onnx: bool = True,
    for_backends: bool = True,
) -> Iterator[Subject]:
    """The cases, one at a time. Models that must be built go into `scratch`.

    Args:
        for_backends: If not, a module's case may be a golden from before, with no model files.
    """
    options = given or FileOptions()
    if is_on_hub(model):
        name = hub.Name.parse(str(model))
        if not name.file:
            yield from _as_guest(_from_hub(name, given, scratch, choose))
            return
        model = name.onnx_file(scratch)
    torch = sys.modules.get("torch")  # A caller who has a module has imported torch.
    if torch and isinstance(model, torch.nn.Module):
        yield from _as_guest(_from_module(model, options, scratch, choose, for_backends))
        return
    if torch and isinstance(model, torch.export.ExportedProgram):
        with (
            files.blame("the exported program", Exception),
            global_generators.IsolatedGenerators().block(),
        ):
            from touchstone.authoring.torch import exporters

            exporters.save_program(model, model := scratch / f"{_NAME}.pt2")
    elif isinstance(model, onnx.ModelProto):
        model_files.save(model, model := scratch / f"{_NAME}.onnx")
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            "a model is a path, an onnx.ModelProto, a torch.nn.Module or an ExportedProgram, "
            f"not {type(model).__name__}{'; give a function with its kernel' * callable(model)}"
        )
    path = Path(model)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.suffix == ".py":
        yield from _as_guest(_from_source(path, given, scratch, choose))
    elif choose([path.stem]) and path.suffix.lower() == ".pt2":
        yield from _as_guest(_from_program(path, options, scratch if needs_onnx else None))
    else:
        declaration = file_case.declare(path.stem, path, options)
        with files.blame(path):
            draft = declaration.draft(path)
        yield Subject(draft, golden.onnx_golden)


def _from_source(
    path: Path, given: FileOptions | None, scratch: Path, choose: Choice
) -> Iterator[Subject]:
    source.set_roots([str(Path.cwd())])  # A source's data is found as under Bazel.
    suite = source.load(path)
    for name, case in suite.kernels.items():
        suite.kernels[name] = dataclasses.replace(case, setup=source.setup_of(path, name))
    yield from _from_suite(suite, given, scratch, choose)


def _from_hub(
    name: hub.Name, given: FileOptions | None, scratch: Path, choose: Choice
) -> Iterator[Subject]:
    name.download("config.json")  # A wrong name need not wait for the imports.
    from touchstone.authoring.torch import pretrained

    for number, suite in enumerate(pretrained.suites_of(name)):
        found = [*_from_suite(suite, given, scratch / str(number), choose)]
        # A state-space model loops over its tokens, and torch can only unroll that.
        fails = any(Format.PT2 in each.draft.export_failures for each in found)
        if not fails or (given and given.shapes):
            break
    yield from found


def _from_suite(
    suite: Suite, given: FileOptions | None, scratch: Path, choose: Choice
) -> Iterator[Subject]:
    names = [name for each in suite.declarations for name in each.case_names()]
    chosen = (subjects.only_one(choose) if given else choose)([*names, *suite.kernels])
    kernels = [suite.kernels[name] for name in chosen if name in suite.kernels]
    chosen = [name for name in chosen if name not in suite.kernels]
    own = Suite()
    for declaration in {suite[name].name: suite[name] for name in chosen}.values():
        with source.locating(declaration.location, declaration.name):
            own.add(_as_asked(declaration, given))
    yield from _built(own, scratch, set(chosen).__contains__)
    yield from map(Subject.of_kernel, kernels)


def _as_asked(declaration: Declaration, given: FileOptions | None) -> Declaration:
    """A source's case with the caller's inputs, if there are any, in place of its own."""
    if given and given.are_only_steps:
        options = declaration.options | {"steps": given.steps}
        declaration, given = dataclasses.replace(declaration, options=options), None
    if isinstance(declaration, OnnxCase):
        return file_case.with_inputs(declaration, given) if given else declaration
    from touchstone.authoring.torch.case import TorchCase

    assert isinstance(declaration, TorchCase)
    keyed = dataclasses.replace(declaration, prefers_keys=True)
    return keyed.with_inputs(given, keyed.ports()) if given else keyed


def _from_module(
    module: Any, options: FileOptions, scratch: Path, choose: Choice, for_backends: bool
) -> Iterator[Subject]:
    from touchstone.authoring.torch import module_case
    from touchstone.goldens import remembered, train_mode

    suite = Suite()
    suite.add(declaration := module_case.declare(module, options))
    choose(declaration.case_names())
    built = functools.cache(lambda: next(_built(suite, scratch, lambda name: True)))
    if not (for_backends or options.expected or options.steps):
        with source.locating(declaration.location, declaration.name):
            drawn, _ = declaration.drawn()
        with contextlib.suppress(Refused):  # It comes again where the caller expects it.
            case = remembered.golden_of(declaration, drawn, lambda: built().complete(built().draft))
            yield Subject(case, vet_outputs=functools.partial(train_mode.rule_out, declaration))
            return
    yield built()


def _built(suite: Suite, scratch: Path, wanted: Callable[[str], bool]) -> Iterator[Subject]:
    for draft in source.build(suite, scratch, wanted, strict=False):
        declaration = suite[draft.name]
        draws = (each for spec in getattr(declaration, "specs", ()) for each in spec.items())
        ranges = {name: (x.low, x.high) for name, x in draws if isinstance(x, Uniform)}
        yield dataclasses.replace(_subject(draft, declaration), ranges=ranges)


def _subject(draft: Case, declaration: Declaration) -> Subject:
    if isinstance(declaration, OnnxCase):
        return Subject(draft, golden.onnx_golden)
    from touchstone.authoring.torch.case import TorchCase  # torch is optional, and slow to import.
    from touchstone.goldens import torch_golden, train_mode

    assert isinstance(declaration, TorchCase)
    vet = functools.partial(train_mode.rule_out, declaration)

    def complete(case: Case) -> Case:
        if case.oracle == SUPPLIED and not case.dropout:
            vet(case, [answer.expected for answer in case.answers])
        return torch_golden.from_source(case, declaration)

    return Subject(draft, _running_torch(complete), vet_outputs=vet)


def _from_program(path: Path, options: FileOptions, export_in: Path | None) -> Iterator[Subject]:
    from touchstone.authoring.torch import program_file
    from touchstone.goldens import torch_golden

    export_to = export_in and export_in / f"{_NAME}.onnx"
    draft, module, found = program_file.draft(path, options, export_to)
    yield Subject(draft, _running_torch(lambda case: torch_golden.from_module(case, module, found)))


def _running_torch(complete: Callable[[Case], Case]) -> Callable[[Case], Case]:
    """A module is its author's code, and may raise anything on inputs that it does not take."""

    def guarded(draft: Case) -> Case:
        try:
            with global_generators.IsolatedGenerators().block():
                return complete(draft)
        except (Refused, InputError, MemoryError):
            raise
        except Exception as error:
            raise Refused(f"torch raises on its inputs: {type(error).__name__}: {error}") from error

    return guarded


def _as_guest(made: Iterator[Subject]) -> Iterator[Subject]:
    visit = global_generators.IsolatedGenerators()
    while True:
        with visit.block():
            subject = next(made, None)
        if subject is None:
            return
        yield subject
