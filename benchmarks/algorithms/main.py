"""Judges honest algorithms, the kernels of real engines and small faults, on one operator each.

A fault counts where its error, by root mean square, is half as large again as the plain kernel's,
and larger than that of each honest algorithm that is not set aside.
"""

import collections
import concurrent.futures
import contextlib
import functools
import multiprocessing
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
from absl import app, flags

from benchmarks.algorithms import problems, styles
from benchmarks.algorithms.kernels import Style
from benchmarks.algorithms.problems import Problem
from touchstone.cases.case import Case
from touchstone.cases.torch_tensors import from_numpy
from touchstone.cases.verdict import Verdict
from touchstone.check import harness
from touchstone.numerics.values import Tensor, Values
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.eager.answer import torch_answer

_SEED = flags.DEFINE_integer("seed", 0, "Seeds the inputs.")
_SET_ASIDE = flags.DEFINE_bool("set_aside", False, "Runs the third that no rule is tuned on.")
_FILTER = flags.DEFINE_string("filter", "", "Runs only the problems whose names match this.")
_TORCH = flags.DEFINE_bool("torch", False, "Takes the goldens from torch's function, not ONNX's.")

_HONEST, _ENGINES = "False alarms on honest algorithms", "False alarms on engines' kernels"
_GAIN = "Gains caught in 16 bits, on 1,000 elements or more"


class Trial(NamedTuple):
    row: str
    variant: str
    problem: str
    fails: bool
    message: str


class _Module(torch.nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.forward = problem.operator.in_torch


def _engines(problem: Problem) -> Iterator[tuple[str, Tensor]]:
    torch.set_num_threads(1)
    y = problem.operator.in_torch(*map(from_numpy, problem.inputs.values()))
    yield "torch", y.float().numpy().astype(problem.dtype)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with contextlib.suppress(Exception):  # It has few kernels for bfloat16.
        session = onnxruntime.InferenceSession(problem.model().SerializeToString(), options)
        yield "onnxruntime", session.run(None, problem.inputs)[0]


def _trials(problem: Problem, set_aside: bool, of_torch: bool) -> Iterator[Trial]:
    sets: tuple[Values] = (dict(problem.inputs),)
    answers = (
        torch_answer(_Module(problem), sets, ["y"])
        if of_torch
        else onnx_answer(problem.model(), sets)
    )
    case = Case(problem.name, {}, sets, ("y",), answers=tuple(answers))
    right = np.asarray(answers[0].expected["y"], float)

    def run(style: Style) -> Tensor:
        return style.run(problem.operator.kernel, *problem.inputs.values())

    def outputs(variants: Sequence[styles.Variant], set_aside: bool) -> dict[str, Tensor]:
        chosen = styles.part(variants, set_aside=set_aside)
        found = {each.name: each.style(problem.operator.name, problem.dtype) for each in chosen}
        return {name: run(style) for name, style in found.items() if style}

    def error(y: Tensor) -> float:
        return float(np.linalg.norm(np.nan_to_num(y.astype(float) - right, nan=np.inf)))

    def judged(row: str, variant: str, y: Tensor) -> Trial:
        result = harness.check_outputs(case, [{"y": y}], variant)
        return Trial(row, variant, problem.name, result.verdict is not Verdict.PASS, result.message)

    honest = outputs(styles.HONEST, False)
    least = max(1.5 * error(run(Style(problem.dtype))), *map(error, honest.values()))
    for name, y in (outputs(styles.HONEST, True) if set_aside else honest).items():
        yield judged(_HONEST, name, y)
    for name, y in _engines(problem):
        yield judged(_ENGINES, name, y)
    for name, y in outputs(styles.FAULTS, set_aside).items():
        if error(y) > least:
            yield judged(f"Faults caught in {problem.dtype}", name, y)
        if name in ("too large", "too small") and y.itemsize == 2 and y.size >= 1000:
            yield judged(_GAIN, name, y)


def _of_operator(index: int, seed: int, pattern: str, aside: bool, of_torch: bool) -> list[Trial]:
    chosen = problems.problems(problems.OPERATORS[index], seed)
    return [t for x in chosen if re.search(pattern, x.name) for t in _trials(x, aside, of_torch)]


def main(argv: Sequence[str]) -> None:
    work = functools.partial(
        _of_operator,
        seed=_SEED.value,
        pattern=_FILTER.value,
        aside=_SET_ASIDE.value,
        of_torch=_TORCH.value,
    )
    rows = collections.defaultdict(list)
    with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("fork")) as pool:
        for trials in pool.map(work, range(len(problems.OPERATORS))):
            for trial in trials:
                rows[trial.row].append(trial.fails)
                if trial.fails == (trial.row in (_HONEST, _ENGINES)):
                    kind = "alarm" if trial.fails else "missed"
                    print(f"{kind}: {trial.variant}: {trial.problem}: {trial.message[26:]}")
    for row, fails in sorted(rows.items()):
        print(f"| {row} | {sum(fails):,} of {len(fails):,} | {np.mean(fails):.2%} |")


if __name__ == "__main__":
    app.run(main)
