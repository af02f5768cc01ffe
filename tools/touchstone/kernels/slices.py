"""Cuts a large call into slices of independent rows, so that the oracle needs little memory.

A result either has the rows, or is a sum over them, as a weight's gradient is.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from touchstone.cases.golden import Answer
from touchstone.cases.torch_calls import Call, Tensors, upstream_of
from touchstone.cases.torch_tensors import to_numpy
from touchstone.kernels import variations
from touchstone.kernels.dimensions import Dimension
from touchstone.kernels.reference import Reference, values_of
from touchstone.kernels.trials import Trial
from touchstone.numerics import judge, outcomes
from touchstone.numerics.derivation import derive
from touchstone.numerics.floats import precision, round_to
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.refusals import Refused, require
from touchstone.numerics.runs import OneByOne, Visitor
from touchstone.numerics.values import Tensor, Values
from touchstone.oracle.eager.fused import VisitedSteps

# Above this many elements a call is cut, into slices of about a quarter as many.
LARGE = 8 * 10**6
_EXACT = 1e-9


@dataclasses.dataclass(frozen=True)
class Part:
    """Right values, and the results that they are for. `where` tells it from the other parts."""

    answer: Answer
    actual: Values
    where: str = ""


class Slices:
    """Raises Refused unless two pairs of rows give, in float64, what they give together."""

    def __init__(self, reference: Reference, trial: Trial, rows: Dimension) -> None:
        self._reference, self._trial, self._key = reference, trial, rows.key
        self._names = list(trial.made.results)
        self._inputs = dict(rows.sizes.keys())
        lengths = {trial.call.tensors[name].shape[axis] for name, axis in rows.sizes}
        require(len(lengths) == 1 and len(self._inputs) == len(rows.sizes), "they are no rows")
        self._length = lengths.pop()
        require(self._length > 4 and not trial.dense.layouts, "there are too few, or not dense")
        self._outputs: dict[str, int] = {}
        bare = {n: x for n, x in trial.dense.tensors.items() if not variations.is_upstream(n)}
        for name, output in reference.forward(self._call(0, 4, bare))[0].items():
            self._find_axis(name, output)
            if name in self._outputs:
                self._inputs[upstream_of(name)] = self._outputs[name]
        whole, *halves = (
            reference.exact(self._call(*x), self._names) for x in ((0, 4), (0, 2), (2, 4))
        )
        for name, right in whole.items():
            self._find_axis(name, y := np.asarray(right))
            parts = [np.asarray(half[name]) for half in halves]
            joined = (
                np.concatenate(parts, self._outputs[name]) if name in self._outputs else sum(parts)
            )
            close = np.shape(joined) == y.shape and np.allclose(
                joined, y, 0, _EXACT * np.abs(y).max()
            )
            require(
                close and (name in self._outputs or y.dtype == float),
                "its rows are not independent",
            )

    def parts(self, actual: Tensors) -> Iterator[Part]:
        count = min(4 * self._trial.cost.elements // LARGE, self._length)
        ends = [self._length * index // count for index in range(count + 1)]
        terms: dict[str, list[tuple[Tensor, Tensor]]] = {}
        for start, end in itertools.pairwise(ends):
            call = self._call(start, end)
            answer = self._reference.answer(call, self._names)
            summed = [name for name in self._names if name not in self._outputs]
            exact = self._reference.exact(call, self._names) if summed else {}
            for name in summed:
                error = np.asarray(answer.allowances[name].error) / outcomes.DEVIATIONS
                whole = answer.allowances[name].whole
                noise = np.minimum(error, whole.spread) if whole else error
                terms.setdefault(name, []).append((np.asarray(exact[name]), noise))
            own = values_of(_narrowed(self._trial.made.results, self._outputs, start, end))
            for name in self._outputs:
                errors = judge.measure(
                    np.asarray(own[name]),
                    np.asarray(answer.expected[name]),
                    answer.allowances[name],
                )
                require(
                    errors.is_by_breach or not errors.wrong.any(), "its rows are not independent"
                )
            expected = {name: answer.expected[name] for name in self._outputs}
            given = values_of(
                _narrowed({n: actual[n] for n in expected}, self._outputs, start, end)
            )
            yield Part(
                dataclasses.replace(answer, expected=expected),
                given,
                f" from {start} along {self._key}",
            )
        for name, found in terms.items():
            y = to_numpy(actual[name])
            yield Part(_total(name, found, y.dtype), {name: y})

    def _find_axis(self, name: str, y: torch.Tensor | Tensor) -> None:
        whole = self._trial.made.results[name].shape
        pairs = enumerate(itertools.zip_longest(y.shape, whole))
        other = {axis: sizes for axis, sizes in pairs if sizes[0] != sizes[1]}
        require([*other.values()] in ([], [(4, self._length)]), "its results have no such rows")
        self._outputs.update((name, axis) for axis in other)

    def _call(self, start: int, end: int, tensors: Tensors | None = None) -> Call:
        call = self._trial.dense
        return dataclasses.replace(
            call, tensors=_narrowed(tensors or call.tensors, self._inputs, start, end)
        )


def of(reference: Reference, trial: Trial, found: Sequence[Dimension]) -> Slices | None:
    """Along the first dimension that will do."""
    for rows in found:
        with contextlib.suppress(Refused):
            return Slices(reference, trial, rows)
    return None


def _narrowed(tensors: Tensors, axes: dict[str, int], start: int, end: int) -> Tensors:
    return {
        n: x.narrow(axes[n], start, end - start) if n in axes else x for n, x in tensors.items()
    }


def _total(
    name: str, terms: Sequence[tuple[Tensor, Tensor]], dtype: np.dtype[np.generic]
) -> Answer:
    """The answer for a sum of the slices' results, each of which comes with its noise."""
    values, noise = (np.stack(each).astype(float) for each in zip(*terms, strict=True))
    # An accumulator's error grows in step with its terms. That of a stored value averages out.
    limits = precision(dtype)
    noise *= max(math.sqrt(len(terms)) * limits.inner_epsilon / limits.epsilon, 1)

    def run(visitor: Visitor) -> Values:
        whole = Operation(name, Rounding.EXACT, [], [], [], [dtype], lambda x: x)
        step = VisitedSteps(whole, visitor)
        return {name: step(Rounding.SUM, lambda x: x.sum(0), step.stated(values, noise))}

    return Answer.of(derive(OneByOne({name: round_to(np.asarray(values.sum(0)), dtype)}, run)))
