"""The user's own thresholds."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from numbers import Real

from touchstone.cases.errors import InputError
from touchstone.conversions.comparison import BEST_SNR, Output


@dataclasses.dataclass(frozen=True)
class Gates:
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
