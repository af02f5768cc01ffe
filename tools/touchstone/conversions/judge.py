"""Decides a pair's outcome over its input sets, and whether it meets the user's thresholds."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from numbers import Real

import numpy as np

from touchstone.cases.errors import InputError
from touchstone.cases.golden import NoteKind
from touchstone.conversions.comparison import BEST_SNR, ComparisonOutcome, Output
from touchstone.conversions.fidelity import Tally
from touchstone.conversions.originals import InputSet
from touchstone.conversions.study import Study
from touchstone.numerics.values import Tensor, is_inexact, leaves

# Once a pair is lossy, a set is studied only if it is this many times worse than any that has been.
_WORSE = 1.5
# An error of this share of the signal is past what float32 allows any model worth converting.
_FAR = 1e-4
# Noise of this share of the signal would hide nearly any fault.
_DROWNS = 0.5
# With less noise than this share of the signal, a scale that is too large hides little.
_COARSE = 0.03
_MOST_NAMED = 3


@dataclasses.dataclass(frozen=True)
class SetOutcome:
    """The outcome on one input set."""

    outcome: ComparisonOutcome
    study: Study
    input_set: int

    def severity(self) -> tuple[int, float]:
        return list(ComparisonOutcome).index(self.outcome), self.study.metric.loss(
            self.study.observed
        )


class Judge:
    """Adds up the figures of each input set, and keeps the study of the worst set alone.

    Attributes:
        weak: Why the first set could not have shown a fault. It is emptied once any set could.
    """

    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}
        self.input_sets = 0
        self.worst: SetOutcome | None = None
        self.weak: list[str] = []
        self._records: dict[tuple[str, bool], Tensor] = collections.defaultdict(lambda: np.zeros(2))

    def add(self, input_set: InputSet, study: Study) -> None:
        actual = dict(leaves(study.actual))
        for label, y in study.metric.reference.items():
            self.tallies.setdefault(label, Tally(label)).add(y, actual.get(label))
        if outcome := self._outcome(input_set, study):
            found = SetOutcome(outcome, study, self.input_sets)
            if not self.worst or found.severity() > self.worst.severity():
                self.worst = found
        if self.weak or not self.input_sets:
            reasons = _weaknesses(input_set, study, outcome)
            self.weak = reasons and (self.weak or reasons)
        self.input_sets += 1

    def _outcome(self, input_set: InputSet, study: Study) -> ComparisonOutcome | None:
        """The outcome on one input set, or None if the set can add nothing to what is known."""
        so_far, is_narrow = self.worst and self.worst.outcome, study.pair.formats.are_narrow
        if so_far is ComparisonOutcome.DIFFERENT:
            return None
        if not study.has_outputs:
            return ComparisonOutcome.DIFFERENT
        is_settled = is_narrow and so_far is ComparisonOutcome.LOSSY
        if not self._is_record(study) and is_settled and not self.weak:
            return None
        is_equivalent = not is_settled and _is_equivalent(input_set, study)
        if not (is_equivalent and so_far):
            for index in np.flatnonzero(study.metric.is_whole):
                tally = self.tallies[study.metric.labels[index]]
                tally.add_prediction(study.metric.signals[index], study.predicted[index])
        if is_equivalent:
            return ComparisonOutcome.EQUIVALENT
        # With no narrow format, only rounding can be lossy, which exact arithmetic undoes.
        if study.is_further.any() or not (is_narrow or input_set.allows(study.unrounded())):
            return ComparisonOutcome.DIFFERENT
        return (
            ComparisonOutcome.DIFFERENT
            if is_narrow and study.wrong_channels
            else ComparisonOutcome.LOSSY
        )

    def _is_record(self, study: Study) -> bool:
        """Whether any output's error, absolute or relative, is well over the largest so far."""
        metric = study.metric
        counts = np.maximum(metric.counts, 1)
        errors = np.stack([study.observed / np.sqrt(counts), metric.relative(study.observed)], 1)
        new = dict(zip(zip(metric.labels, metric.is_whole, strict=True), errors, strict=True))
        if is_record := any((new[key] > _WORSE * self._records[key]).any() for key in new):
            self._records |= {key: np.maximum(self._records[key], new[key]) for key in new}
        return is_record


def _is_equivalent(input_set: InputSet, study: Study) -> bool:
    if not study.observed.any():
        return True
    is_float = [is_inexact(study.metric.reference[label].dtype) for label in study.metric.labels]
    is_far = (study.metric.relative(study.observed) > _FAR) & study.metric.is_whole & is_float
    return not (study.pair.is_narrowed and is_far.any()) and input_set.allows(study.actual)


def _weaknesses(input_set: InputSet, study: Study, outcome: ComparisonOutcome | None) -> list[str]:
    if outcome is ComparisonOutcome.EQUIVALENT:
        return [note.detail for note in input_set.golden.notes if note.kind is NoteKind.WEAK_GOLDEN]
    if outcome is not ComparisonOutcome.LOSSY:
        return []
    metric, reasons = study.metric, []
    if (metric.relative(study.predicted)[metric.is_whole] > _COARSE).any():
        reasons += [*study.traces[1].wasted_ranges.values()][:_MOST_NAMED]
    for index in np.flatnonzero(metric.is_whole):
        label = metric.labels[index]
        y = metric.reference[label]
        if y.size > 1 and (y == y.flat[0]).all():
            reasons.append(f"output {label!r} has one value throughout")
        elif study.predicted[index] > _DROWNS * metric.signals[index]:
            reasons.append(f"the formats alone may all but drown output {label!r}")
    return reasons


@dataclasses.dataclass(frozen=True)
class Thresholds:
    """The least SNR and cosine that the user accepts of each output."""

    min_snr: float | None = None
    min_cosine: float | None = None

    def __post_init__(self) -> None:
        for name, most in (("min_snr", BEST_SNR), ("min_cosine", 1)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and abs(float(value)) <= most):
                raise InputError(
                    f"{name} must be a number from {-most:g} to {most:g}, not {value!r}"
                )

    def apply(self, outputs: Sequence[Output]) -> tuple[list[str], dict[str, float]]:
        """The thresholds that are missed; and, by output, the factor to shrink the error by."""
        missed, shrinks = [], dict[str, float]()
        for output in outputs:
            for words, shrink in self._misses(output):
                missed.append(f"output {output.name!r} has {words}")
                shrinks[output.name] = min(shrink, shrinks.get(output.name, 1))
        return missed, shrinks

    def _misses(self, output: Output) -> Iterator[tuple[str, float]]:
        if (least := self.min_snr) is not None and output.snr_db < least:
            words = f"an SNR of {output.snr_db:.2f} dB, under {least:g}"
            yield words, 10 ** ((output.snr_db - least) / 20)
        if (least := self.min_cosine) is not None and output.cosine < least:
            words = f"a cosine of {output.cosine:.8g}, under {least}"
            yield words, math.sqrt((1 - least) / (1 - output.cosine))
