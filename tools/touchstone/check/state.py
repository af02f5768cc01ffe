"""Finds what a session keeps from one run for the next, and what it does to its inputs.

A fresh session runs each input set again, straight after other values of the same shapes. Those
other runs are not judged, so they need no golden. An engine that adds to an earlier result, or
repeats a part of one, then gives other outputs than it did the first time.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from touchstone.cases import random_nodes, writes
from touchstone.cases.case import Case, Format
from touchstone.cases.io import model_files
from touchstone.cases.verdict import Verdict
from touchstone.check import running
from touchstone.check.running import Run
from touchstone.numerics.values import Tensor, Value, Values, is_inexact
from touchstone.runtimes.process import Outputs, Process, RunFailed
from touchstone.verdicts.outputs import Difference

AFTER_ANOTHER_RUN = "after another run in the same session"


def applies(case: Case, process: Process) -> bool:
    """Whether a later run owes the outputs of a first one."""
    if process.backend.format is Format.PT2 and not process.gives_writes:
        # Its program may rightly keep what it writes, and it has not promised to start afresh.
        return not _may_write(case, lambda name: True)
    if case.dropout or random_nodes.OPERATORS.isdisjoint(case.operators):
        return True
    path = case.models.get(Format.ONNX)  # Supplied values may be a generator's first draws.
    return not (path and random_nodes.find(model_files.outline(path)))


def overwritten_inputs(case: Case, process: Process, ran: Run) -> Iterator[Difference]:
    """The inputs that the engine changed, though the model does not write to them."""
    for index, name in ran.overwritten:
        is_own_write = process.backend.format is Format.PT2 and not process.gives_writes
        if not (is_own_write and _may_write(case, writes.of_input(name).__eq__)):
            yield Difference(index, "", f"the backend overwrote its input {name!r}")


def _may_write(case: Case, is_meant: Callable[[str], bool]) -> bool:
    """Whether a torch module writes such a tensor, or its golden does not say."""
    known = writes.known(case)
    return not known or any(map(is_meant, known[0].expected))


def run_again(case: Case, process: Process) -> Run:
    """The outputs for each input set when another run comes before it. Raises RunFailed."""

    def after(vary: Callable[[Tensor], Tensor]) -> Run:
        with process.allowing(2):
            return running.run(case, process, functools.partial(_interleaved, process, vary))

    # No oracle vouches for the other values, so the engine may be right to reject them.
    for vary in (other_values, _other_floats):
        with contextlib.suppress(RunFailed):
            return after(vary)
    try:
        return after(lambda x: x)
    except RunFailed as failure:
        if failure.verdict is not Verdict.UNAVAILABLE:
            failure.message += f"\nThat was {AFTER_ANOTHER_RUN}; its first run was right."
        raise


def _interleaved(
    process: Process,
    vary: Callable[[Tensor], Tensor],
    model: Path,
    input_sets: Sequence[Values],
    output_names: Sequence[str],
) -> Outputs:
    """The sets go in reverse, so that each also follows sizes that it came before at first."""

    def varied(value: Value) -> Value:
        if isinstance(value, list):
            return list(map(varied, value))
        return vary(value) if isinstance(value, np.ndarray) and value.size else value

    sent: list[Values] = []
    for inputs in reversed(input_sets):
        sent += [{name: varied(value) for name, value in inputs.items()}, inputs]
    outputs = process.run(model, sent, output_names)
    last = len(input_sets) - 1
    overwritten = [(last - index // 2, name) for index, name in outputs.overwritten if index % 2]
    return Outputs(outputs[::-2], outputs.partly_run, overwritten)


def other_values(x: Tensor) -> Tensor:
    """Indices, lengths and tokens stay within the range that `x` has, or between it and zero."""
    if is_inexact(x.dtype):
        return _other_floats(x)
    moved = _shifted(x)
    return np.asarray(x - x // 2) if x.dtype.kind in "iu" and (moved == x).all() else moved


def _other_floats(x: Tensor) -> Tensor:
    """A little nearer to zero, which keeps signs and chances valid."""
    if not is_inexact(x.dtype):
        return x
    wide = _shifted(x).astype(complex if x.dtype.kind == "c" else float)
    with np.errstate(all="ignore"):
        return np.asarray(0.75 * wide if wide.any() else wide + 0.5).astype(x.dtype)


def _shifted(x: Tensor) -> Tensor:
    """By one place, along the first axis on which that changes anything."""
    rolled = (np.roll(x, 1, axis) for axis in range(x.ndim))
    return next((each for each in rolled if (each != x).any()), x)
