"""What a caller of `api` asked for: its keywords, checked, and the cases that they mean."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from touchstone.cases.case import Fallback
from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.runtimes import backend as backend_files
from touchstone.verdicts.result import Result

if TYPE_CHECKING:
    import onnx
    import torch

    from touchstone.check.loop import Progress
    from touchstone.check.subjects import Choice, Subject

AnyPath: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = "AnyPath | onnx.ModelProto | torch.nn.Module | torch.export.ExportedProgram"
# A file; a dict of arrays or tensors; a tuple in the model's order; or a list of those, a set each.
Tensors: TypeAlias = AnyPath | Mapping[str, Any] | tuple[Any, ...] | list[Any]

TIMEOUT = 600.0
MOST_JOBS = 256
_OF_INPUTS = ("expected", "shapes", "ranges", "seed", "sets", "steps")
_HOLD_TENSORS = ("model", "inputs", "expected")


class Drawing(TypedDict, total=False):
    """The keywords of every verb. Each is the flag of its name, and None is its default.

    Attributes:
        shapes: By input or by named dimension. A list of several gives an input set for each.
        ranges: By input, the low end and the high end to draw from.
        steps: For a decoder with a cache: how many decoding steps follow each input set.
        cases: Names or globs, for a model that has several cases.
        progress: Is given a line for each long step, and its result is entered for that long.
    """

    shapes: Mapping[str, Any] | Sequence[str] | None
    ranges: Mapping[str, tuple[float, float]] | Sequence[str] | None
    seed: int | None
    sets: int | None
    steps: int | None
    cases: str | Sequence[str] | Choice | None
    progress: Progress | None


class Common(Drawing, total=False):
    """The keywords of the verbs that hold a backend to expected values.

    Attributes:
        options: Laid over the backend's own.
        python: The interpreter in whose environment the backend runs.
    """

    expected: Tensors | None
    rtol: float | None
    atol: float | None
    options: Mapping[str, Any] | None
    python: AnyPath | None
    timeout: float | None


class Hunting(Drawing, total=False):
    """The keywords of `hunt`. Those that it shares with Common mean the same."""

    options: Mapping[str, Any] | None
    python: AnyPath | None
    timeout: float | None


class Checking(Common, total=False):
    """The keywords of `check`.

    Attributes:
        backends: Built-in names, or backends' files.
        actual: Outputs from anywhere, to judge in place of a backend's.
        gaps: A known-gap file, which `update_gaps` brings in line with the results.
        jobs: How many cases run at once.
    """

    backends: AnyPath | Sequence[AnyPath] | None
    actual: Tensors | None
    gaps: AnyPath | None
    update_gaps: bool
    jobs: int | None


class Request:
    """One call. Raises InputError."""

    def __init__(
        self, model: Model, inputs: Tensors | None, keywords: Mapping[str, Any], known: type
    ) -> None:
        for name in sorted(keywords.keys() - known.__annotations__.keys()):
            raise InputError(f"unknown keyword {name!r}; use {', '.join(known.__annotations__)}")
        self._model, self._inputs = model, inputs
        self._given = {name: value for name, value in keywords.items() if value is not None}
        for name in ("rtol", "atol", "timeout", "seed", "sets", "steps"):
            value, is_whole = self._given.get(name, 0), name in ("seed", "sets", "steps")
            if not isinstance(value, int if is_whole else int | float) or not 0 <= value < math.inf:
                kind = "whole" if is_whole else "finite"
                raise InputError(f"{name} must be a {kind} number, zero or more, not {value!r}")
        self.jobs: int = self._given.get("jobs", 1)
        if not isinstance(self.jobs, int) or not 1 <= self.jobs <= MOST_JOBS:
            raise InputError(f"jobs must be from 1 to {MOST_JOBS}, not {self.jobs!r}")
        self._names: Sequence[str] = ()
        self.path = Path(model) if isinstance(model, str | os.PathLike) else None
        self.timeout: float = self._given.get("timeout", TIMEOUT)
        self.progress: Progress = self._given.get("progress", contextlib.nullcontext)

    @property
    def has_several_cases(self) -> bool:
        """Whether the model is a source or a folder of case folders, however many they hold."""
        from touchstone.cases.io import folder

        if self.path and self.path.is_dir():
            return not folder.is_case_folder(self.path)
        return self.path is not None and self.path.suffix == ".py"

    def backends(self) -> list[backend_files.Backend]:
        """Those to check, which are none if the outputs are given."""
        if "actual" not in self._given:
            names = listed(self._given.get("backends")) or [backend_files.DEFAULT]
            if "gaps" in self._given and len(set(names)) > 1:
                raise InputError("a known-gap file is that of one backend")
            return [self.backend(name) for name in dict.fromkeys(names)]
        if any(self._given.get(name) for name in ("backends", "options", "python")):
            raise InputError("outputs that are given are judged as they are, with no backend")
        if self._inputs is None and not self._has_inputs_of_its_own():
            raise InputError("outputs need the inputs that they are for; give those too")
        return []

    def backend(self, name: AnyPath) -> backend_files.Backend:
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"a backend is a name or a file, not {type(name).__name__}")
        return backend_files.resolve(name, self._given.get("options"), self._given.get("python"))

    def load(
        self,
        stack: contextlib.ExitStack,
        *,
        needs_onnx: bool = True,
        only_one: bool = False,
        more_sets: bool = True,
    ) -> Iterator[Subject]:
        """The chosen cases, whose files last until `stack` closes.

        Args:
            more_sets: Whether a case of one input set may get further ones.
        """
        from touchstone.cases.io import transactions
        from touchstone.check import loop, subjects

        wanted = self._given.get("cases", [])
        chosen = wanted if callable(wanted) else subjects.matching(listed(wanted))

        def choose(names: Sequence[str]) -> Sequence[str]:
            self._names = names
            if not names and not callable(wanted):
                raise InputError(f"{self.path}: neither a case folder nor a folder of them")
            return (subjects.only_one(chosen) if only_one else chosen)(names)

        if self.path and self.path.is_dir() and not self._says_what_to_feed():
            stack.enter_context(transactions.reading(self.path))  # Its model is read much later.
            found = subjects.from_folders(self.path, choose)
        else:
            found = self._built(stack, choose, needs_onnx)
        fallback = Fallback(self._given.get("rtol"), self._given.get("atol"))
        for subject in loop.while_waiting(
            found, self.progress, f"Loading {self.path or 'the model'}"
        ):
            draft = subject.draft
            if fallback != Fallback():
                draft = dataclasses.replace(draft, fallback=fallback)
            if not more_sets and len(draft.input_sets) == 1:
                freedom = dataclasses.replace(draft.freedom, more_sets=False)
                draft = dataclasses.replace(draft, freedom=freedom)
            yield dataclasses.replace(subject, draft=draft)

    def absent(self, names: Collection[str]) -> list[str]:
        """Once the cases are loaded: those of `names` that were asked for, and are no case's."""
        from touchstone.check import subjects

        wanted = self._given.get("cases", [])
        if callable(wanted) or not self.has_several_cases:
            return []
        return [n for n in sorted({*names} - {*self._names}) if subjects.matches(n, listed(wanted))]

    def _has_inputs_of_its_own(self) -> bool:
        """Whether the model comes with inputs, unlike a graph, whose inputs would be drawn."""
        if self.path is None:
            return hasattr(self._model, "example_inputs")
        return not self.path.is_file() or self.path.suffix in (".py", ".pt2")

    def _says_what_to_feed(self) -> bool:
        return self._inputs is not None or not self._given.keys().isdisjoint(_OF_INPUTS)

    def _built(
        self, stack: contextlib.ExitStack, choose: Choice, needs_onnx: bool
    ) -> Iterator[Subject]:
        from touchstone.authoring.file_case import FileOptions, spelled
        from touchstone.cases.io import scratch
        from touchstone.goldens import loading

        if self.path and self.path.is_dir():
            raise InputError(f"{self.path} has its own inputs; to give others, name its model file")
        options = FileOptions(
            listed(self._inputs),
            listed(self._given.get("expected")),
            spelled(self._given.get("shapes", ()), "x"),
            spelled(self._given.get("ranges", ()), ":"),
            self._given.get("seed", 0),
            self._given.get("sets", 1),
            steps=self._given.get("steps", 0),
        )
        built = stack.enter_context(scratch.folder(Path(tempfile.gettempdir())))
        own = options if self._says_what_to_feed() else None
        return loading.load(self._model, own, built, choose, needs_onnx=needs_onnx)


def listed(given: Any) -> list[Any]:
    """One thing or a list of them, as a list. A thing is a name, a file or a set of tensors."""
    is_names = (
        isinstance(given, tuple) and given and all(isinstance(x, str | os.PathLike) for x in given)
    )
    several = given if isinstance(given, list) or is_names else [] if given is None else [given]
    return [one_set(each) for each in several]


def one_set(given: Any) -> Any:
    if isinstance(given, str | os.PathLike | Mapping):
        return given
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def next_step(result: Result, model: Model, inputs: Tensors | None, keywords: Checking) -> str:
    """What to do about a result that is not proof: most often, a call of `explain`."""
    if result.expected:
        return "This pass is no proof. Give other inputs, or use api.check to accept it."
    if result.verdict in (Verdict.PASS, Verdict.UNAVAILABLE) or keywords.get("actual") is not None:
        return "There is no failed run to explain."

    def source(name: str, value: object) -> str:
        if isinstance(value, str | os.PathLike):
            return repr(os.fspath(value))
        return name if name in _HOLD_TENSORS else repr(value)

    request = Request(model, inputs, keywords, Checking)
    backends = listed(keywords.get("backends")) or [backend_files.DEFAULT]
    given = {"inputs": inputs, **{k: v for k, v in keywords.items() if k in Common.__annotations__}}
    given |= {
        "backend": next(each for each in backends if request.backend(each).name == result.backend),
        "case": result.case if request.has_several_cases else None,
        "cases": None,
        "progress": None,
    }
    words = [f"{name}={source(name, value)}" for name, value in given.items() if value is not None]
    return f"explain: api.explain({', '.join([source('model', model), *words])})"
