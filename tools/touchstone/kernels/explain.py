"""Finds the smallest call that a kernel fails, and what about that call matters."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from touchstone.authoring.kernel_case import KernelCase
from touchstone.cases.errors import InputError, NothingToCompare
from touchstone.cases.torch_calls import INTERLEAVED, REPEATED
from touchstone.cases.verdict import Verdict
from touchstone.explain import deadline
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.explain.session import ExplainSettings
from touchstone.kernels import check, repro, variations
from touchstone.kernels.bench import Bench, Judged, benches
from touchstone.kernels.dimensions import Dimension
from touchstone.kernels.search import WORK
from touchstone.kernels.variations import CALL, Variation
from touchstone.numerics.refusals import Refused
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts.result import Result

# The backends of `torch.compile` that stop early, each with what it adds to the one before.
_STAGES = {
    "eager": "Dynamo's tracing",
    "aot_eager": "AOTAutograd",
    "aot_eager_decomp_partition": "the decompositions and the partitioner",
}
_HISTORIES = {
    REPEATED: "It fails only after an earlier call, so it keeps something from that one.",
    INTERLEAVED: "It fails only if another call comes before its results are used.",
}
_FIT = 0.8
_POWERS = tuple(2**n for n in range(1, 14))
_SIZES = sorted({1, 3, 6, 12, 24, 48, 96, 192, 384, *(p + d for p in _POWERS for d in (-1, 0, 1))})


def explain(
    case: KernelCase, timeout: float, settings: ExplainSettings, tell: Callable[[str], None]
) -> Explanation:
    if settings.anonymize:
        raise InputError("a kernel's repro holds its own code, so it cannot be anonymous")
    found = Explanation()
    try:
        with contextlib.closing(benches(case, timeout)) as each_set:
            for bench in each_set:
                tell("Checking the kernel")
                if (judged := check.first_failure(bench)).fails:
                    return Inquiry(bench, judged, tell).conclude(settings)
                found.result = judged.result
    except RunFailed as error:
        found.result = Result(case.name, case.backend, error.verdict, error.message, log=error.log)
        found.evidence.append("The kernel does not load.")
        return found
    except Refused as refusal:
        raise NothingToCompare(f"{case.name}: {check.no_answer(refusal)}") from refusal
    found.blame(Culprit.NONE, "It passes on the given call, and on each variation that it takes.")
    return found


class Inquiry:
    """Goes on from one failure. `best` is the plainest call so far that fails in the same way."""

    def __init__(self, bench: Bench, failure: Judged, tell: Callable[[str], None]) -> None:
        self._bench, self._first, self._tell = bench, failure, tell
        self.best = failure
        self._most_work = max(WORK, failure.trial.cost.work)
        self._judged = functools.lru_cache(8)(self._judge)

    def conclude(self, settings: ExplainSettings) -> Explanation:
        found = Explanation(check.result_of(self._bench, self._first), Culprit.KERNEL)
        try:
            with deadline.after(settings.time_limit - settings.spent):
                self._tell("Looking for the smallest input that fails")
                self.drop_changes()
                for dimension in self._bench.trials.dimensions:
                    self._shorten(dimension)
                self._tell("Finding what about it matters")
                found.evidence += self._facts()
                if self._bench.runner.traits.compiler:
                    self._name_stage(found)
        except deadline.OutOfTime:
            found.out_of_time = True
            found.evidence.append(
                f"The search stopped at its limit of {settings.time_limit:.3g} s."
            )
        self._tell("Writing the repro, and running it")
        out = settings.out or Path(tempfile.mkdtemp(prefix="repro-"))
        found.repro = repro.write(self._bench, self.best, found, out.absolute())
        return found

    def needs_only(self, keys: Collection[str]) -> bool:
        return self._adopt({k: x for k, x in self.best.trial.variation.items() if k in keys})

    def drop_changes(self) -> None:
        for key in list(self.best.trial.variation):
            self.needs_only(self.best.trial.variation.keys() - {key})

    def _shorten(self, dimension: Dimension) -> None:
        """Tries sizes in ascending order, and then bisects between the last two."""
        low, high = 0, self._size(dimension)
        for size in map(dimension.nearest, _SIZES):
            if size >= high or self._adopt(self._at(dimension, size)):
                high = min(size, high)
                break
            low = size
        while low < (size := dimension.nearest((low + high) // 2)) < high:
            low, high = (low, size) if self._adopt(self._at(dimension, size)) else (size, high)

    def _facts(self) -> Iterator[str]:
        trial = self.best.trial
        shapes = (f"{name} of {list(x)}" for name, x in variations.shapes_of(trial.call).items())
        yield f"The smallest call that fails has {', '.join(shapes) or 'no tensor'}."
        results = [*trial.made.results]
        wrong = {x.output for each in (self._first, self.best) for x in each.result.differences}
        if wrong and wrong < {*results}:
            names = " and ".join(name for name in results if name in wrong)
            yield f"Only {names} {'are' if len(wrong) > 1 else 'is'} wrong."
        for key, value in trial.variation.items():
            name, _, kind = key.rpartition(".")
            if key == CALL:
                yield _HISTORIES[str(value)]
            elif kind == "layout":
                yield f"It fails when {name} is {value}, and not in its given layout."
            elif kind == "values":
                yield f"It fails when the values of {name} are {value}, and not on the given ones."
        yield from filter(None, map(self._rule, self._bench.trials.dimensions))

    def _rule(self, dimension: Dimension) -> str:
        """How the failure depends on one size, if it does."""
        least = self._size(dimension)
        sizes = {n for n in _SIZES if n <= max(4 * least, 2 * dimension.size + 1)}
        sizes |= {least - dimension.step, least, dimension.size, 2 * least + 1}
        tried = (n for n in sorted({*map(dimension.nearest, sizes)}) if n > 0)
        judged = ((n, self._judged(variations.spelled(self._at(dimension, n)))) for n in tried)
        fails = {n: self._is_alike(each) for n, each in judged if each and not each.is_declined}
        # A single element may hide any fault.
        if all(is_failure for n, is_failure in fails.items() if n > 2) or not fails.get(least):
            return ""
        name, axis = next(iter(dimension.sizes))
        is_last = axis == self._bench.trials.given.call.tensors[name].ndim - 1
        subject = f"the last axis of {name}" if is_last else f"axis {axis} of {name}"
        others = {each.key: self._size(each) for each in self._bench.trials.dimensions}
        del others[dimension.key]
        return f"It fails when {subject} {_describe(fails, least, others)}."

    def _name_stage(self, found: Explanation) -> None:
        self._tell("Trying the stages of torch.compile")
        own = self._bench.runner.traits.compiler
        failing = (
            s for s in _STAGES if s == own or self._is_alike(self._bench.judge(self.best.trial, s))
        )
        found.level = next(failing, own)
        stage = _STAGES.get(found.level, f"its backend, {own}")
        found.blame(Culprit.OPTIMIZER, f"The first stage of torch.compile that fails is {stage}.")

    def _size(self, dimension: Dimension) -> int:
        return int(self.best.trial.variation.get(dimension.key, dimension.size))

    def _at(self, dimension: Dimension, size: int) -> Variation:
        return {**self.best.trial.variation, dimension.key: size}

    def _adopt(self, variation: Variation) -> bool:
        judged = self._judged(variations.spelled(variation))
        if judged and self._is_alike(judged):
            self.best = judged
        return self.best is judged

    def _judge(self, spelled: str) -> Judged | None:
        trials, variation = self._bench.trials, variations.asked_for(spelled or ())[1]
        with contextlib.suppress(Refused):
            return self._bench.judge(
                trials.make(trials.without_given_sizes(variation), self._most_work)
            )
        return None

    def _is_alike(self, judged: Judged) -> bool:
        first, result = self._first.result, judged.result
        if result.verdict is Verdict.ERROR:
            return (
                self._first.fails
                and first.verdict is Verdict.ERROR
                and _kind(result) == _kind(first)
            )
        return judged.fails and result.verdict is first.verdict


def _kind(error: Result) -> list[str]:
    """The words of an error, without its variation and its numbers."""
    return [word for word in error.message.split() if word.isalpha() and word != "with"]


def _describe(fails: Mapping[int, bool], least: int, others: Mapping[str, int]) -> str:
    """The rule that covers every size that fails, and the fewest that pass.

    It need not fit exactly, since at some sizes a fault's effect is too small to see.
    """
    sizes = [n for n in fails if n >= least]
    failing = {n for n in sizes if fails[n]}
    start = f", from {least} on" * (least > 3)
    rules = {
        f"is longer than {least - 1}": {*sizes},
        f"is {least}": {least},
        **{f"is no multiple of {m}{start}": {n for n in sizes if n % m} for m in _POWERS},
        f"is no power of two{start}": {n for n in sizes if n & (n - 1)},
        **{f"differs from {key}": {n for n in sizes if n != m} for key, m in others.items()},
        f"is at most {max(failing)}{start}": {n for n in sizes if n <= max(failing)},
    }
    words = min((x for x in rules if failing <= rules[x]), key=lambda x: len(rules[x]))
    if len(failing) >= _FIT * len(rules[words]):
        return words
    listed = (", ".join(str(n) for n in fails if fails[n] is kind) for kind in (True, False))
    return "is {}, but not when it is {}".format(*listed)
