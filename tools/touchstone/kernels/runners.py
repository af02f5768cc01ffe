"""Runs a kernel: in this process if the user gave a callable, and otherwise in a child."""

import contextlib
import json
import pickle
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import torch

from touchstone.authoring.kernel_case import KernelCase
from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.torch_calls import Call, Made
from touchstone.cases.torch_tensors import from_numpy
from touchstone.cases.verdict import Verdict
from touchstone.numerics.values import Values
from touchstone.runtimes import backend
from touchstone.runtimes.kernel import REST, Kernel, Traits
from touchstone.runtimes.process import PATIENT_START, Process, RunFailed


class Runner(Protocol):
    traits: Traits
    versions: Mapping[str, str]

    def observe(self, call: Call, stage: str = "") -> Made:
        """Raises RunFailed."""


@contextlib.contextmanager
def started(case: KernelCase, given: Call, timeout: float) -> Iterator[Runner]:
    """Raises RunFailed if a child cannot load the kernel."""
    if case.setup:
        runtime = backend.of_module(case.backend, "touchstone.runtimes.kernel", case.python)
        with (
            files.scratch_folder(Path(tempfile.gettempdir())) as folder,
            Process(runtime, timeout, PATIENT_START) as process,
        ):
            yield _InChild(process, case.setup, given, folder)
        return
    before = _compilations()
    try:
        yield _InProcess(case, given)
    finally:
        if _compilations() != before:  # They would count against the user's own limit.
            torch.compiler.reset()


def _compilations() -> int:
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return frames.FRAME_COMPILE_COUNTER.total() if frames else 0


class _InProcess:
    def __init__(self, case: KernelCase, given: Call) -> None:
        assert case.kernel is not None
        self._kernel = Kernel(case.kernel, case.reference, given)
        self.traits = self._kernel.traits
        self.versions: Mapping[str, str] = {"torch": torch.__version__}

    def observe(self, call: Call, stage: str = "") -> Made:
        try:
            return self._kernel.observe(call, stage)
        except Exception as error:
            raise RunFailed(Verdict.ERROR, f"{type(error).__name__}: {error}") from error


class _InChild:
    def __init__(self, process: Process, setup: str, given: Call, folder: Path) -> None:
        self._process, self._path = process, folder / "call.pt"
        self._options = {"setup": setup, "given": str(folder / "given.pt")}
        process.reuses_fork = True  # What the kernel keeps from call to call is under test.
        save(given, folder / "given.pt")
        with process.allowing(max(PATIENT_START / process.timeout, 1)):
            self.traits = Traits(**self._ask({})[1])
        self.versions = process.versions

    def observe(self, call: Call, stage: str = "") -> Made:
        save(call, self._path)
        results, effects = self._ask({"stage": stage})
        return Made({name: from_numpy(y) for name, y in results.items()}, tuple(effects))

    def _ask(self, options: Mapping[str, str]) -> tuple[Values, Any]:
        (reply,) = self._process.run(self._path, [{}], [], {**self._options, **options})
        return reply, json.loads(str(reply.pop(REST)))


def save(call: Call, path: Path) -> None:
    """As a plain dict, which needs none of our code to load."""
    try:
        torch.save(vars(call), path)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise InputError(f"the inputs cannot be sent to another process: {error}") from error
