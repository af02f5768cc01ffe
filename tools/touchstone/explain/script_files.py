"""Writes a repro's script with its data, and runs it to see that it fails."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.io import tensor_files
from touchstone.cases.verdict import Verdict
from touchstone.explain import deadline, scripts
from touchstone.explain.symptom import UNDEFINED, Symptom
from touchstone.numerics.values import Tensor, Values, is_inexact, leaves
from touchstone.runtimes import forking, protocol
from touchstone.runtimes.backend import Backend
from touchstone.verdicts import outputs

SCRIPT = "repro.py"


def write_inputs(case: Case, folder: Path) -> bool:
    """Writes input.npz, if numpy alone can hold the inputs."""
    inputs = case.input_sets[0]
    if plain := all(isinstance(x, np.ndarray) and _is_numpy(x) for x in inputs.values()):
        tensor_files.write_npz(folder / "input.npz", inputs)
    return plain


def write_request(case: Case, backend: Backend, folder: Path) -> None:
    sets = protocol.encode_sets(case.input_sets, folder, "input", relative=True)
    request = {
        "model": backend.format.file_name,
        "options": backend.options,
        "input_sets": sets,
        "output_names": case.output_names,
    }
    (folder / "request.json").write_text(json.dumps(request, indent=2) + "\n")


def write_expected(case: Case, backend: str, folder: Path) -> None:
    answer = case.answers[0]
    expected: Values = {}
    allowed: Values = {}
    for name, value in answer.expected.items():
        allowances = outputs.allowance_for(case, answer, name, backend)
        for label, tensor in leaves({name: value}):
            expected[label] = tensor if _is_numpy(tensor) else tensor.astype(np.float64)
            error, others = allowances[label].error, allowances[label].alternatives
            error = np.zeros(()) if error is None else error
            if others is not None and is_inexact(tensor.dtype):  # Near ties have several answers.
                error = np.where((others != tensor).any(axis=0), np.inf, error)
            allowed[label] = np.asarray(error)
    tensor_files.write_npz(folder / "expected.npz", expected)
    tensor_files.write_npz(folder / "tolerance.npz", allowed)


def fails(script: Path, draft: scripts.Draft, symptom: Symptom, timeout: float) -> bool:
    """Whether the script, written from `draft`, fails in the same way."""
    verdict = symptom.result.verdict
    with subprocess.Popen(
        [draft.python, "-B", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, **draft.env},
        start_new_session=True,  # So that a runtime that it starts can be killed with it.
    ) as process:
        try:
            with deadline.waiting(timeout) as seconds:
                log = process.communicate(timeout=seconds)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return verdict is Verdict.TIMEOUT
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    mismatch = scripts.MISMATCH in log.splitlines()
    if verdict is Verdict.MISMATCH:
        return process.returncode == 1 and mismatch
    if symptom.result.message.startswith(UNDEFINED):  # The engine may raise, or give anything.
        raised = bool(draft.error_mark) and draft.error_mark in log
        return process.returncode == 1 and (mismatch or raised)
    if verdict is Verdict.CRASH:
        died_so = forking.describe_exit(process.returncode) in symptom.result.message
        told = f"\n{verdict}: " in log or (bool(draft.crash_mark) and draft.crash_mark in log)
        return told or (died_so and "Traceback" not in log)
    return process.returncode == 1 and symptom.told_in(log)


def _is_numpy(tensor: Tensor) -> bool:
    return tensor.dtype.type.__module__ == "numpy"
