"""Checks honest and faulty kernels, from one example each, beside two fixed tolerances.

A fault counts for each family whose kernel uses the operation that it is in.
"""

import collections
import concurrent.futures
import functools
import itertools
import multiprocessing
import re
import resource
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from absl import app, flags
from torch.utils import _pytree as pytree

from benchmarks.fused_kernels import language
from benchmarks.fused_kernels.families import FAMILIES, Family
from touchstone import api
from touchstone.kernels import bench, reference

_SEED = flags.DEFINE_integer("seed", 0, "Seeds the inputs.")
_SET_ASIDE = flags.DEFINE_bool("set_aside", False, "Runs the third that no rule is tuned on.")
_FILTER = flags.DEFINE_string("filter", "", "Runs only what matches, of `family type style`.")
_COST = flags.DEFINE_bool("cost", False, "Measures time and memory in place of verdicts.")

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_ALARMS = "False alarms"
_KERNELBENCH_TRIALS = 5
Function = Callable[..., Any]


def _example(family: Family, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    drawn = (each() if callable(each) else torch.randn(each) for each in family.inputs)
    return tuple(x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in drawn)


def _fails_kernelbench(family: Family, kernel: Function, dtype: torch.dtype) -> bool:
    """Its rule: the outputs alone, on five draws at the given size."""
    bound = 1e-4 if dtype == torch.float32 else 1e-2
    for _ in range(_KERNELBENCH_TRIALS):
        inputs = _example(family, dtype)
        results = (pytree.tree_leaves(each(*inputs)) for each in (family.reference, kernel))
        if not all(torch.allclose(a, b, bound, bound) for a, b in zip(*results, strict=True)):
            return True
    return False


def _fails_assert_close(family: Family, kernel: Function, dtype: torch.dtype) -> bool:
    """With its default tolerances, on the outputs and on gradients under a random upstream one."""
    inputs, results = _example(family, dtype), []
    for function in (family.reference, kernel):
        outputs = pytree.tree_leaves(function(*inputs))
        torch.manual_seed(0)
        upstream = [torch.randn(y.shape).to(dtype) for y in outputs]
        leaves = [x for x in inputs if x.requires_grad]
        results.append([*outputs, *torch.autograd.grad(outputs, leaves, upstream)])
    try:
        torch.testing.assert_close(results[1], results[0])
    except AssertionError:
        return True
    return False


def _trials(pair: tuple[int, torch.dtype], seed: int, pattern: str) -> list[tuple[str, list[bool]]]:
    """For each kernel, its row of the table and whether each rule fails it."""
    family, dtype, rows = FAMILIES[pair[0]], pair[1], []
    shared = reference.Reference(family.reference, answers_kept=100)  # Derived once for all.
    for style in (*language.HONEST, *language.FAULTS):
        if not re.search(pattern, name := f"{family.name} {dtype} {style}"):
            continue
        new = functools.partial(
            language.kernel, family.body, words := language.Language(style, dtype)
        )
        torch.manual_seed(seed)
        inputs = _example(family, dtype)
        others = [rule(family, new(), dtype) for rule in (_fails_kernelbench, _fails_assert_close)]
        if not (words.applies or style == "plain"):
            continue
        with mock.patch.object(bench, "Reference", return_value=shared):
            (result,) = api.check(family.reference, inputs, kernel=new(), seed=seed)
        is_honest, fails = style in language.HONEST, not result.expected or bool(result.doubts)
        fails = fails if is_honest else not result.expected
        if fails == is_honest:
            print(
                f"{'alarm' if fails else 'missed'}: {name}: {result.message or result.doubts}",
                flush=True,
            )
        kind = "precision" if any(word in style for word in language.PRECISION) else "other kinds"
        for row in (
            [_ALARMS]
            if is_honest
            else ["Faults caught", f"Faults caught, of {kind}", f"Faults caught in {dtype}"]
        ):
            rows.append((row, [fails, *others]))
    return rows


def _cost() -> None:
    """Of an RMS norm with gradients, beside one forward and backward pass of its reference."""
    family = FAMILIES[0]
    small, large = ((32, 128), torch.float32), ((4096, 4096), torch.float32)
    for shape, dtype in (small, small, (small[0], torch.bfloat16), large):  # The first warms it up.
        inputs = _example(family._replace(inputs=[shape, shape[1:]]), dtype)
        started = time.process_time()
        family.reference(*inputs).sum().backward()
        plain, started = time.process_time() - started, time.process_time()
        api.assert_correct(family.reference, inputs, kernel=family.reference)
        seconds, peak = (
            time.process_time() - started,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        cost = f"{seconds:.1f} s, {seconds / plain:,.0f} passes | {peak * 1024 / 1e9:.2f} GB"
        print(f"| {shape}, {dtype} | {cost} |")


def _verdicts() -> None:
    chosen = [index for index in range(len(FAMILIES)) if (index % 3 == 2) == _SET_ASIDE.value]
    work = functools.partial(_trials, seed=_SEED.value, pattern=_FILTER.value)
    table = collections.defaultdict(list)
    torch.set_num_threads(1)
    with concurrent.futures.ProcessPoolExecutor(None, multiprocessing.get_context("fork")) as pool:
        for row, fails in itertools.chain(*pool.map(work, itertools.product(chosen, _TYPES))):
            table[row].append(fails)
    print(f"| {len(chosen)} families | Kernels | Touchstone | KernelBench | assert_close |")
    for row, found in sorted(table.items()):
        shares = " | ".join(f"{sum(each) / len(found):.1%}" for each in zip(*found, strict=True))
        print(f"| {row} | {len(found):,} | {shares} |")


def main(argv: Sequence[str]) -> None:
    (_cost if _COST.value else _verdicts)()


if __name__ == "__main__":
    app.run(main)
