"""A comparison as one HTML page, with no script and nothing to fetch."""

import math
import string
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from touchstone.conversions import summary
from touchstone.conversions.comparison import BEST_SNR, Comparison, Layer
from touchstone.verdicts.terminal import printable

_TEMPLATE = Path(__file__).with_name("assets") / "conversion.html"
_WIDTH, _HEIGHT, _MARGIN = 900, 240, 44
_MOST_ROWS = 100


def render(found: Comparison) -> str:
    said = [*filter(None, [found.cause]), *summary.remarks(found)]
    return string.Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        outcome=found.outcome,
        meaning=summary.MEANINGS[found.outcome],
        original=_text(found.original),
        converted=_text(found.converted),
        remarks="".join(f"<li>{_text(each)}</li>" for each in said),
        outputs=_table(summary.HEADINGS, (map(_text, summary.cells(y)) for y in found.outputs)),
        chart="".join(_chart(found.layers)),
        layers=_table(
            (
                "layer",
                "share of the loss",
                "own SNR",
                "predicted",
                "values",
                "format",
                "range used",
            ),
            _rows(found),
        ),
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _table(headings: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{each}</th>" for each in headings)
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>\n{body}</table></div>'


def _chart(layers: Sequence[Layer]) -> Iterator[str]:
    levels = [s for x in layers for s in (x.snr_db, x.own_snr_db) if abs(s) < BEST_SNR]
    low = 20 * math.floor(max(min([*levels, 0]), -40) / 20)
    high = 20 * math.floor(max([*levels, 20]) / 20 + 1)

    def x(index: int) -> float:
        return round(_MARGIN + (_WIDTH - _MARGIN) * (index + 0.5) / len(layers), 1)

    def y(snr: float) -> float:
        return round(10 + (_HEIGHT - 20) * (high - min(max(snr, low), high)) / (high - low), 1)

    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="SNR along the graph">'
    for level in range(low, high + 1, 20):
        yield f'<path class="grid" d="M{_MARGIN} {y(level)}H{_WIDTH}"/>'
        yield f'<text x="{_MARGIN - 4}" y="{y(level) + 4}">{level} dB</text>'
    points = " ".join(f"{x(index)},{y(layer.snr_db)}" for index, layer in enumerate(layers))
    yield f'<polyline points="{points}"/>'
    for index, layer in enumerate(layers):
        if layer.own_snr_db < BEST_SNR:
            so_far, own = map(summary.decibels, (layer.snr_db, layer.own_snr_db))
            title = _text(f"{layer.op_type} {layer.node!r}: {so_far} so far, {own} by itself")
            place = f'cx="{x(index)}" cy="{y(layer.own_snr_db)}"'
            yield f'<circle {place} r="3"><title>{title}</title></circle>\n'
    yield "</svg>"


def _rows(found: Comparison) -> Iterator[list[str]]:
    """The ranked layers; or, with no ranking, those that lose most by themselves."""
    for each in found.ranking[:_MOST_ROWS]:
        share = f'<meter value="{each.share:.3f}"></meter> {each.share:.1%}'
        layer = min((found.layers[i] for i in each.layers), key=lambda layer: layer.own_snr_db)
        yield [_text(found.title(each)), share, *_facts(layer)]
    lossy = [layer for layer in found.layers if layer.own_snr_db < BEST_SNR and not found.ranking]
    for layer in sorted(lossy, key=lambda layer: layer.own_snr_db)[:_MOST_ROWS]:
        yield [_text(f"{layer.op_type} {layer.node!r}"), "", *_facts(layer)]


def _facts(layer: Layer) -> list[str]:
    (least, most), (low, high) = layer.reach, layer.span
    used = max((x / end for x, end in zip(layer.reach, layer.span, strict=True) if end), default=0)
    meter = f'<meter value="{min(used, 1):.3f}" high="0.999" optimum="0"></meter>'
    return [
        *map(summary.decibels, (layer.own_snr_db, layer.predicted_snr_db)),
        f"{least:.3g} to {most:.3g}",
        f"{layer.format}, {low:.5g} to {high:.5g}",
        f"{meter} {used:.0%}",
    ]
