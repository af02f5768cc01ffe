"""Checks one call's keywords, and finds the backends and cases that the call asks for."""

import contextlib
import dataclasses
import functools
import math
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone.cases.case import Fallback, is_on_hub
from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.keywords import (
    MOST_JOBS,
    NATIVE,
    TIMEOUT,
    AnyPath,
    Checking,
    Explaining,
    Flag,
    Hunting,
    Model,
    Tensors,
    duration,
    finite_number,
    flag_of,
    whole_number,
)
from touchstone.runtimes import backend as backend_files
from touchstone.runtimes import cpus
from touchstone.verdicts.result import Result

if TYPE_CHECKING:
    from touchstone.authoring.kernel_case import KernelCase
    from touchstone.check.loop import Progress
    from touchstone.check.subjects import Choice, Subject

_KEYWORDS_OF_INPUTS = ("expected", "shapes", "ranges", "seed", "sets", "steps")
_ARGUMENTS_WITH_TENSORS = ("model", "inputs", "expected", "kernel")
_NOT_FOR_KERNELS = (
    *("backends", "actual", "expected", "options", "rtol", "atol", "masks", "cpu"),
    *("shapes", "ranges", "sets", "steps"),
)
_TAKE_KERNELS = (Checking, Explaining, Hunting)


class UserRequest:
    """One call of a verb, with its keywords checked. Its methods raise InputError."""

    def __init__(
        self, model: Model, inputs: Tensors | None, keywords: Mapping[str, Any], known: type
    ) -> None:
        for name in sorted(keywords.keys() - known.__annotations__.keys()):
            raise InputError(f"unknown keyword {name!r}; use {', '.join(known.__annotations__)}")
        self._model, self._inputs, self._known = model, inputs, known
        self._given = {name: value for name, value in keywords.items() if value is not None}
        self.jobs: int = self._given.get("jobs", 1)
        if not isinstance(self.jobs, int) or not 1 <= self.jobs <= MOST_JOBS:
            raise InputError(f"jobs must be from 1 to {MOST_JOBS}, not {self.jobs!r}")
        for name, value in self._given.items():
            _check_number(name, value, flag_of(known.__annotations__[name]))
        self._names: Sequence[str] = ()
        self._cpus = _cpu_names(self._given.get("cpu"))
        self.path = (
            Path(model) if isinstance(model, str | os.PathLike) and not is_on_hub(model) else None
        )
        self.timeout: float = self._given.get("timeout", TIMEOUT)
        self.progress: Progress = self._given.get("progress", contextlib.nullcontext)

    @property
    def is_of_kernel(self) -> bool:
        """Whether it names a kernel, or its model is compiled and so is one."""
        if "kernel" in self._given:
            return True
        is_compiled = hasattr(self._model, "_torchdynamo_orig_callable") or bool(
            getattr(self._model, "_compiled_call_impl", None)
        )
        return (
            is_compiled
            and self._known in _TAKE_KERNELS
            and self._given.keys().isdisjoint(_NOT_FOR_KERNELS)
        )

    @property
    def has_several_cases(self) -> bool:
        """Whether the model is a source or a folder of case folders, however many they hold."""
        from touchstone.cases.io import folder

        if self.path and self.path.is_dir():
            return not folder.is_case_folder(self.path)
        return self.path is not None and self.path.suffix == ".py" and not self.is_of_kernel

    def backends(self) -> list[backend_files.Backend]:
        """The backends to check. There are none if the caller gives the outputs, or a kernel."""
        if self.is_of_kernel:
            return []
        if "actual" not in self._given:
            names = listed(self._given.get("backends")) or [backend_files.DEFAULT]
            if "gaps" in self._given and len(set(names)) * len(self._cpus) > 1:
                raise InputError("a known-gap file is that of one backend, on one CPU")
            return [self.on_cpu(name, cpu) for name in dict.fromkeys(names) for cpu in self._cpus]
        if any(self._given.get(name) for name in ("backends", "options", "python", "cpu")):
            raise InputError("outputs that are given are judged as they are, with no backend")
        if self._inputs is None and not self._has_inputs_of_its_own():
            raise InputError("outputs need the inputs that they are for; give those too")
        return []

    def backend(self, name: AnyPath, progress: "Progress | None" = None) -> backend_files.Backend:
        """The backend of a verb that takes only one."""
        if len(self._cpus) > 1:
            raise InputError("give one CPU; only `check` takes several")
        return self.on_cpu(name, self._cpus[0], progress)

    def on_cpu(
        self, name: AnyPath, cpu: str, progress: "Progress | None" = None
    ) -> backend_files.Backend:
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"a backend is a name or a file, not {type(name).__name__}")
        found = backend_files.resolve(name, self._given.get("options"), self._given.get("python"))
        return found if cpu == NATIVE else cpus.emulated(found, cpu, progress or self.progress)

    def finder_of(self, name: AnyPath) -> Callable[[], backend_files.Backend]:
        """`backend`, as a function that can be pickled for another process."""
        given = {key: x for key, x in self._given.items() if key in ("options", "python", "cpu")}
        return functools.partial(UserRequest(os.devnull, None, given, self._known).backend, name)

    def load(
        self,
        stack: contextlib.ExitStack,
        *,
        needs_onnx: bool = True,
        only_one: bool = False,
        more_sets: bool = True,
    ) -> Iterator["Subject"]:
        """The chosen cases, whose files last until `stack` closes.

        Args:
            more_sets: Whether a case of one input set may get further ones.
        """
        from touchstone.cases import masks
        from touchstone.cases.io import transactions
        from touchstone.check import loop, subjects

        wanted = self._given.get("cases", [])
        chosen = wanted if callable(wanted) else subjects.matching(listed(wanted))

        def choose(names: Sequence[str]) -> Sequence[str]:
            self._names = names
            if not names and not callable(wanted):
                raise InputError(f"{self.path}: neither a case folder nor a folder of them")
            return (subjects.only_one(chosen) if only_one else chosen)(names)

        if self.is_of_kernel:
            yield subjects.Subject.of_kernel(self._kernel(None))
            return
        if self.path and self.path.is_dir() and not self._says_what_to_feed():
            stack.enter_context(transactions.reading(self.path))  # Its model is read much later.
            found = subjects.from_folders(self.path, choose)
        else:
            found = self._built(stack, choose, needs_onnx)
        fallback = Fallback(self._given.get("rtol"), self._given.get("atol"))
        for subject in loop.while_waiting(
            found, self.progress, f"Loading {self.path or 'the model'}"
        ):
            if subject.kernel:
                yield subjects.Subject.of_kernel(self._kernel(subject.kernel))
                continue
            if not self.has_several_cases and not self._given.keys().isdisjoint(
                ("gradients", "vary")
            ):
                raise InputError("gradients and vary are for a kernel; give one")
            draft = subject.draft
            if fallback != Fallback():
                draft = dataclasses.replace(draft, fallback=fallback)
            if "masks" in self._given:
                draft = masks.added(draft, self._given["masks"])
            if not more_sets and len(draft.input_sets) == 1:
                freedom = dataclasses.replace(draft.freedom, more_sets=False)
                draft = dataclasses.replace(draft, freedom=freedom)
            yield dataclasses.replace(subject, draft=draft)

    def absent(self, names: Collection[str]) -> list[str]:
        """The `names` that `cases` selects but that no case has. Call `load` first."""
        from touchstone.check import subjects

        wanted = self._given.get("cases", [])
        if callable(wanted) or not self.has_several_cases:
            return []
        return [n for n in sorted({*names} - {*self._names}) if subjects.matches(n, listed(wanted))]

    def _kernel(self, declared: "KernelCase | None") -> "KernelCase":
        """The kernel that a source has declared, or else the one that the call names."""
        from touchstone.kernels import loading

        if declared:
            return loading.as_asked(declared, self._model, self._inputs, self._given)
        for name in self._given.keys() & _NOT_FOR_KERNELS:
            raise InputError(f"{name} is not for a kernel, which is held to its reference")
        return loading.case_of(self._model, self._inputs, self._given)

    def _has_inputs_of_its_own(self) -> bool:
        """Whether the model comes with inputs, unlike a graph, whose inputs would be drawn."""
        if self.path is None:
            return hasattr(self._model, "example_inputs")
        return not self.path.is_file() or self.path.suffix in (".py", ".pt2")

    def _says_what_to_feed(self) -> bool:
        return self._inputs is not None or not self._given.keys().isdisjoint(_KEYWORDS_OF_INPUTS)

    def _built(
        self, stack: contextlib.ExitStack, choose: "Choice", needs_onnx: bool
    ) -> Iterator["Subject"]:
        from touchstone.authoring.file_case import FileOptions, spelled
        from touchstone.cases.io import files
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
        built = stack.enter_context(files.scratch_folder(Path(tempfile.gettempdir())))
        own = options if self._says_what_to_feed() else None
        runs = "actual" not in self._given
        return loading.load(
            self._model, own, built, choose, needs_onnx=needs_onnx, for_backends=runs
        )


def _cpu_names(given: object) -> list[str]:
    several = given if isinstance(given, list | tuple) else [] if given is None else [given]
    names = [str(name).lower() for name in several]
    for name in names:
        if name not in (NATIVE, *cpus.NAMES):
            raise InputError(f"no CPU {name!r}: give one of {', '.join(cpus.NAMES)}, or {NATIVE}")
    return list(dict.fromkeys(names)) or [NATIVE]


def _check_number(name: str, value: Any, flag: Flag | None) -> None:
    """Raises InputError for a bad value of a keyword whose flag takes a number."""
    if flag and flag.parse in (whole_number, finite_number, duration):
        kind, types = ("whole", (int,)) if flag.parse is whole_number else ("finite", (int, float))
        if not (isinstance(value, types) and 0 <= value < math.inf):
            raise InputError(f"{name} must be a {kind} number, zero or more, not {value!r}")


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
        return name if name in _ARGUMENTS_WITH_TENSORS else repr(value)

    request = UserRequest(model, inputs, keywords, Checking)
    backends = listed(keywords.get("backends")) or [backend_files.DEFAULT]
    cpu = result.cpu if result.backend.endswith(f"@{result.cpu}") else ""
    name = result.backend.removesuffix(f"@{cpu}")
    given = {
        "inputs": inputs,
        **{k: v for k, v in keywords.items() if k in Explaining.__annotations__},
    }
    given |= {
        "backend": next((x for x in backends if request.on_cpu(x, NATIVE).name == name), None),
        "cpu": cpu or None,
        "case": result.case if request.has_several_cases else None,
        "cases": None,
        "progress": None,
    }
    words = [f"{name}={source(name, value)}" for name, value in given.items() if value is not None]
    return f"explain: api.explain({', '.join([source('model', model), *words])})"
