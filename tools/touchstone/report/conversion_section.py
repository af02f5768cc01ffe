"""The page's part on conversions."""

import math
from collections.abc import Iterator, Sequence

from touchstone.conversions import summary
from touchstone.conversions.comparison import BEST_SNR, Comparison, ComparisonOutcome, Layer
from touchstone.report import markup, wording
from touchstone.report.inventory import ConversionEntry, State
from touchstone.report.markup import text

_WIDTH, _HEIGHT, _MARGIN = 900, 240, 44
_MOST_ROWS = 100
_REPRO = "repro: "
_LAYER_HEADINGS = (
    "layer",
    "share of the loss",
    "own SNR",
    "predicted",
    "values",
    "format",
    "range used",
)


def render(conversions: Sequence[ConversionEntry]) -> str:
    return "".join(
        markup.fold(key, _title(each), "".join(_body(each)), is_open=len(conversions) == 1)
        for key, each in ordered(conversions)
    )


def ordered(conversions: Sequence[ConversionEntry]) -> list[tuple[str, ConversionEntry]]:
    """Each conversion with its key in the page: failures first, and stale ones last."""
    found = sorted(conversions, key=lambda each: (each.state is State.STALE, each.ok))
    return [(f"conversion-{number}", each) for number, each in enumerate(found, 1)]


def _title(conversion: ConversionEntry) -> str:
    found = conversion.comparison
    is_exact = found.outcome is ComparisonOutcome.EQUIVALENT and not found.weak
    kind = "unexpected" if not conversion.ok else "pass" if is_exact else "known gap"
    chip = markup.chip(kind, wording.conversion_outcome(conversion), conversion.state)
    return f"{chip} <b>{markup.name(conversion.source)}</b>"


def _body(conversion: ConversionEntry) -> Iterator[str]:
    found = conversion.comparison
    yield f"<p><b>{text(found.converted)}</b> is {summary.MEANINGS[found.outcome]}."
    yield f" The original is <b>{text(found.original)}</b>.</p>"
    yield markup.items(map(_remark, [*filter(None, [found.cause]), *summary.remarks(found)]))
    yield "<h3>Outputs</h3><p>SNR is the ratio of signal to noise. Higher is better.</p>"
    yield markup.table(summary.HEADINGS, (map(text, summary.cells(y)) for y in found.outputs))
    if found.layers:
        yield (
            "<h3>SNR along the graph</h3><p>Each tensor that both models have, from the inputs to"
            " the outputs. The line counts all that has been lost so far. A dot counts only what"
            " one layer loses; point at it for the layer's name.</p>"
        )
        yield f'<div class="wide">{"".join(_chart(found.layers))}</div>'
    if layers := markup.table(_LAYER_HEADINGS, _rows(found)):
        yield (
            "<h3>Layers</h3><p>The worst first. A layer that uses over 100% of its format's range"
            " clips or overflows. A row of several layers shows the figures of its worst.</p>"
        )
        yield layers


def _remark(said: str) -> str:
    if said.startswith(_REPRO):
        return _REPRO + markup.command(said.removeprefix(_REPRO))
    return text(said)


def _chart(layers: Sequence[Layer]) -> Iterator[str]:
    levels = [s for x in layers for s in (x.snr_db, x.own_snr_db) if abs(s) < BEST_SNR]
    low = 20 * math.floor(max(min([*levels, 0]), -40) / 20)
    high = 20 * math.floor(max([*levels, 20]) / 20 + 1)

    def x(index: int) -> float:
        return round(_MARGIN + (_WIDTH - _MARGIN) * (index + 0.5) / len(layers), 1)

    def y(snr: float) -> float:
        return round(10 + (_HEIGHT - 20) * (high - min(max(snr, low), high)) / (high - low), 1)

    yield f'<svg class="chart" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="SNR">'
    for level in range(low, high + 1, 20):
        yield f'<path class="grid" d="M{_MARGIN} {y(level)}H{_WIDTH}"/>'
        yield f'<text x="{_MARGIN - 4}" y="{y(level) + 4}">{level} dB</text>'
    points = " ".join(f"{x(index)},{y(layer.snr_db)}" for index, layer in enumerate(layers))
    yield f'<polyline points="{points}"/>'
    for index, layer in enumerate(layers):
        if layer.own_snr_db < BEST_SNR:
            so_far, own = map(summary.decibels, (layer.snr_db, layer.own_snr_db))
            title = text(f"{layer.op_type} {layer.node!r}: {so_far} so far, {own} by itself")
            place = f'cx="{x(index)}" cy="{y(layer.own_snr_db)}"'
            yield f'<circle {place} r="3"><title>{title}</title></circle>\n'
    yield "</svg>"


def _rows(found: Comparison) -> Iterator[list[str]]:
    """The ranked layers; or, with no ranking, those that lose most by themselves."""
    for each in found.ranking[:_MOST_ROWS]:
        share = f'<meter value="{each.share:.3f}"></meter> {each.share:.1%}'
        layer = min((found.layers[i] for i in each.layers), key=lambda layer: layer.own_snr_db)
        yield [text(found.title(each)), share, *_facts(layer)]
    lossy = [layer for layer in found.layers if layer.own_snr_db < BEST_SNR and not found.ranking]
    for layer in sorted(lossy, key=lambda layer: layer.own_snr_db)[:_MOST_ROWS]:
        yield [text(f"{layer.op_type} {layer.node!r}"), "", *_facts(layer)]


def _facts(layer: Layer) -> list[str]:
    (least, most), (low, high) = layer.reach, layer.span
    used = max((x / end for x, end in zip(layer.reach, layer.span, strict=True) if end), default=0)
    meter = f'<meter value="{min(used, 1):.3f}" high="0.999" optimum="0"></meter>'
    return [
        *map(summary.decibels, (layer.own_snr_db, layer.predicted_snr_db)),
        f"{least:.3g} to {most:.3g}",
        text(f"{layer.format}, {low:.5g} to {high:.5g}"),
        f"{meter} {used:.0%}",
    ]
