"""How near one tensor, or one set of outputs, is to another."""

import dataclasses
import math
import re

import numpy as np

from touchstone.conversions.comparison import BEST_SNR, Output
from touchstone.numerics.floats import finite
from touchstone.numerics.values import Tensor, Values, is_inexact, leaves

# An element this many times the usual size, such as a masked score, would hide all the others.
_HUGE = 1000
_SCORES = re.compile(r"logit|prob|score", re.IGNORECASE)
_VOCABULARY = 5000  # No hidden state that is an output is as wide as this.


def errors(reference: Tensor, actual: Tensor) -> Tensor:
    """The difference in each element, which is infinite where only one side is a number.

    A wrong label, index or string counts as 1.
    """
    if not is_inexact(reference.dtype):
        return np.asarray(actual != reference, np.float64)
    with np.errstate(all="ignore"):
        difference = np.asarray(actual - reference)
    if np.isfinite(difference).all():
        return difference
    is_same = (actual == reference) | (np.isnan(actual) & np.isnan(reference))
    return np.where(is_same, 0, np.where(np.isfinite(difference), difference, np.inf))


def size(values: Tensor) -> float:
    """The Euclidean norm."""
    with np.errstate(over="ignore"):
        return float(
            np.linalg.norm(values.ravel().astype(np.result_type(values, float), copy=False))
        )


def signal(reference: Tensor) -> float:
    return size(finite(reference)) if is_inexact(reference.dtype) else math.sqrt(reference.size)


def gain(reference: Tensor, actual: Tensor) -> float | None:
    """The multiple of one flat tensor that another is, if that is most of their difference."""
    a, b = finite(reference), finite(actual)
    factor = float(a @ b / (a @ a)) if a.any() else 1
    return factor if 3 * size(b - factor * a) < min(size(b), size(b - a)) else None


def views(reference: Tensor) -> list[slice | Tensor]:
    """Which flat elements to judge together: all; and those of ordinary size, if some are huge."""
    if not is_inexact(reference.dtype):
        return [slice(None)]
    sizes = np.abs(reference.ravel())
    some = sizes[:: sizes.size // 1021 | 1]
    some = some[(some > 0) & np.isfinite(some)]
    is_ordinary = sizes <= (_HUGE * np.quantile(some, 0.1) if some.size else np.inf)
    return [slice(None)] if is_ordinary.all() else [slice(None), is_ordinary]


def decibels(signal: float, error: float) -> float:
    """The ratio of two norms in decibels, no further from 0 than BEST_SNR."""
    if not error:
        return BEST_SNR
    if not signal or not math.isfinite(error):
        return -BEST_SNR
    return float(np.clip(20 * (math.log10(signal) - math.log10(error)), -BEST_SNR, BEST_SNR))


@dataclasses.dataclass
class Tally:
    """One output's sums over input sets. Energies are sums of squares."""

    name: str
    energy: float = 0
    error_energy: float = 0
    actual_energy: float = 0
    product: float = 0
    largest_error: float = 0
    rows: int = 0
    agreed_rows: int = 0
    studied_energy: float = 0
    predicted_energy: float = 0

    def add(self, reference: Tensor, actual: Tensor | None) -> None:
        if actual is None or actual.shape != reference.shape:
            self.error_energy = self.largest_error = math.inf
            return
        wrong = errors(reference, actual)
        self.energy += np.square(signal(reference))
        self.error_energy += np.square(size(wrong))
        self.actual_energy += np.square(
            signal(actual) if is_inexact(reference.dtype) else signal(reference)
        )
        if is_inexact(reference.dtype):
            self.product += float(np.vdot(finite(reference), finite(actual)).real)
        else:
            self.product += reference.size - wrong.sum()
        is_number = reference.dtype.kind in "iu"
        gaps = actual.astype(float) - reference.astype(float) if is_number else wrong
        self.largest_error = max(self.largest_error, float(np.abs(gaps).max(initial=0)))
        if self._holds_scores(reference):
            agreed = (reference.argmax(-1) == actual.argmax(-1)) & np.isfinite(wrong).all(-1)
            self.rows += agreed.size
            self.agreed_rows += int(agreed.sum())

    def add_prediction(self, signal: float, error: float) -> None:
        self.studied_energy += np.square(signal)
        self.predicted_energy += np.square(error)

    def output(self) -> Output:
        scale = math.sqrt(self.energy) * math.sqrt(self.actual_energy)
        is_lost = not math.isfinite(self.largest_error)
        cosine = 1 if not self.error_energy else 0 if is_lost or not scale else self.product / scale
        predicted = decibels(math.sqrt(self.studied_energy), math.sqrt(self.predicted_energy))
        return Output(
            self.name,
            snr_db=decibels(math.sqrt(self.energy), math.sqrt(self.error_energy)),
            cosine=float(np.clip(np.nan_to_num(cosine), -1, 1)),
            max_error=None if is_lost else self.largest_error,
            predicted_snr_db=predicted if self.studied_energy else None,
            top1_agreement=self.agreed_rows / self.rows if self.rows else None,
        )

    def _holds_scores(self, y: Tensor) -> bool:
        if y.dtype.kind != "f" or not y.ndim or y.shape[-1] < 2:
            return False
        return y.ndim == 2 or y.shape[-1] >= _VOCABULARY or bool(_SCORES.search(self.name))


class ErrorMetric:
    """Measures the errors of outputs against the original's.

    The errors are a vector, with an entry for each of the `views` of each output.
    """

    def __init__(self, reference: Values) -> None:
        self.reference = dict(leaves(reference))
        self._views = [(n, view) for n, y in self.reference.items() for view in views(y)]
        self.labels = [label for label, _ in self._views]
        self.is_whole = np.array([isinstance(view, slice) for _, view in self._views], bool)
        self.counts = np.array([self.reference[n].ravel()[view].size for n, view in self._views])
        self.signals = np.array(
            [signal(self.reference[label].ravel()[view]) for label, view in self._views]
        )

    def errors(self, outputs: Values) -> Tensor:
        actual = dict(leaves(outputs))
        wrong = {
            label: errors(y, actual[label]).ravel()
            for label, y in self.reference.items()
            if label in actual and actual[label].shape == y.shape
        }
        return np.array(
            [size(wrong[n][view]) if n in wrong else math.inf for n, view in self._views]
        )

    def relative(self, errors: Tensor) -> Tensor:
        return np.asarray(errors / np.where(self.signals > 0, self.signals, 1))

    def loss(self, errors: Tensor) -> float:
        """One number, in which independent errors add up."""
        return float(np.square(np.minimum(self.relative(errors), 1e9))[self.is_whole].sum())
