"""A comparison as text."""

import shlex
import textwrap
from collections.abc import Iterator

from touchstone.conversions.comparison import (
    BEST_SNR,
    NAME_THEM,
    Comparison,
    ComparisonOutcome,
    Output,
)
from touchstone.verdicts.terminal import printable

MEANINGS = {
    ComparisonOutcome.EQUIVALENT: "within the original's own rounding",
    ComparisonOutcome.LOSSY: "no further from the original than its formats explain",
    ComparisonOutcome.DIFFERENT: "further from the original than its formats explain",
}
HEADINGS = ("output", "SNR", "predicted", "cosine", "largest error", "top-1")

_OUTPUTS_SHOWN = 8
_SHARES_SHOWN = 5


def text(found: Comparison) -> str:
    headline = f"{found.outcome.upper():<11} {found.converted} is {MEANINGS[found.outcome]}"
    return printable(headline + "\n" + textwrap.indent("\n".join(_details(found)), " " * 4))


def cells(output: Output) -> tuple[str, ...]:
    """An output's row of the table, in the order of HEADINGS."""
    return (
        output.name,
        decibels(output.snr_db),
        decibels(output.predicted_snr_db),
        f"{output.cosine:.6f}",
        "no number" if output.max_error is None else f"{output.max_error:.3g}",
        "" if output.top1_agreement is None else f"{output.top1_agreement:.1%}",
    )


def decibels(snr: float | None) -> str:
    if snr is None:
        return ""
    return {BEST_SNR: "exact", -BEST_SNR: "lost"}.get(snr, f"{snr:.1f} dB")


def remarks(found: Comparison) -> Iterator[str]:
    yield from (f"missed: {each}" for each in found.missed[:_OUTPUTS_SHOWN])
    yield from (each for each in found.notes if each.startswith(NAME_THEM))
    if found.argument:
        yield f"keep precise: {found.argument}"
    yield from (f"weak: {each}" for each in found.weak)
    yield from (f"note: {each}" for each in found.notes if not each.startswith(NAME_THEM))
    if found.repro:
        files = (f"{found.repro}/{name}" for name in ("original.onnx", "converted.onnx"))
        words = ["touchstone", "compare", *files, "--inputs", f"{found.repro}/inputs.npz"]
        yield f"repro: {shlex.join(words)}"


def _details(found: Comparison) -> Iterator[str]:
    yield from filter(None, [found.cause])
    worst = sorted(found.outputs[1:], key=lambda each: each.snr_db)[: _OUTPUTS_SHOWN - 1]
    shown = [each for each in found.outputs if each in (found.outputs[0], *worst)]
    columns = [c for c in zip(HEADINGS, *map(cells, shown), strict=True) if any(c[1:])]
    for row in zip(*([cell.ljust(max(map(len, c))) for cell in c] for c in columns), strict=True):
        yield "  ".join(row).rstrip()
    if more := len(found.outputs) - len(shown):
        yield f"and {more} more outputs, none of them worse"
    if found.input_sets > 1:
        yield f"over {found.input_sets} input sets"
    if found.ranking:
        yield "shares of the loss:"
    for each in found.ranking[:_SHARES_SHOWN]:
        yield f"  {each.share:4.0%}  {found.title(each)}"
    yield from remarks(found)
