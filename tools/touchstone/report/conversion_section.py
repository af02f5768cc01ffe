"""The page's part on conversions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from touchstone.conversions import summary
from touchstone.conversions.comparison import (
    BEST_SNR,
    NAME_THEM,
    Comparison,
    ComparisonOutcome,
    Layer,
)
from touchstone.report import markup, wording
from touchstone.report.inventory import ConversionEntry, State
from touchstone.report.markup import text

_MOST_BARS, _MOST_ROWS = 20, 100
_LOST = "lost"
# For the start of each remark that is text to copy: what it is for.
_TO_COPY = {
    "repro: ": "Compare only the nodes at fault",
    NAME_THEM: "Converters go by names, so first run this on the original",
    "keep precise: nodes_to_exclude=": "To keep these nodes precise, pass this to"
    " quantize_static() or quantize_dynamic()",
    "keep precise: node_block_list=": "To keep these nodes precise, pass this to"
    " OnnxModel(model).convert_float_to_float16()",
}
# A result in one of these may have been computed in a narrower format, which it does not show.
_WIDE_FORMATS = ("float32", "float64", "exact")


class _Loss(NamedTuple):
    """What a layer loses, or some layers in a row.

    Attributes:
        last: The index of the last of those layers, and `worst` the one that loses most.
        share: Of the error at the outputs, if the comparison has shared that out.
    """

    title: str
    last: int
    worst: Layer
    share: float | None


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
    yield from _remarks([*filter(None, [found.cause]), *summary.remarks(found)])
    yield "<h3>Outputs</h3><p>SNR is the ratio of signal to noise. Higher is better.</p>"
    yield markup.table(summary.HEADINGS, (map(text, summary.cells(y)) for y in found.outputs))
    if losses := _losses(found):
        yield from _chart(losses, found.layers)
        yield from _layers(losses[:_MOST_ROWS])


def _remarks(remarks: Sequence[str]) -> Iterator[str]:
    yield markup.items(text(said) for said in remarks if not said.startswith(tuple(_TO_COPY)))
    for said in remarks:
        for start, purpose in _TO_COPY.items():
            if said.startswith(start):
                yield markup.command(purpose, said.partition(": ")[2])


def _losses(found: Comparison) -> list[_Loss]:
    """The worst first: by their shares, or with no ranking by what each loses by itself."""
    ranked = []
    for each in found.ranking:
        worst = min((found.layers[i] for i in each.layers), key=lambda layer: layer.own_snr_db)
        ranked.append(_Loss(found.title(each), each.layers[-1], worst, each.share))
    lossy = (
        _Loss(f"{layer.op_type} {layer.node!r}", index, layer, None)
        for index, layer in enumerate(found.layers)
        if layer.own_snr_db < BEST_SNR
    )
    return ranked or sorted(lossy, key=lambda loss: loss.worst.own_snr_db)


def _chart(losses: Sequence[_Loss], layers: Sequence[Layer]) -> Iterator[str]:
    """Two bars for each layer, in the graph's order: what it loses, and what is lost so far."""
    most, shown = losses[0], sorted(losses[:_MOST_BARS], key=lambda loss: loss.last)
    if most.share is not None:
        how = f"it causes {_percent(most.share)} of the error at the outputs"
    elif (error := _error(most.worst.own_snr_db)) is not None:
        how = f"the error that it adds is {_percent(error)} of its result"
    else:
        how = "its result is lost, to a NaN, an infinity or an error beyond measure"
    which = f"{len(shown)} layers that lose most" if len(losses) > len(shown) else "lossy layers"
    yield "<h3>Loss along the graph</h3>"
    yield f'<p class="finding"><b>{text(most.title)}</b> loses most: {how}.</p>'
    yield f'<p class="muted">These are the {which}, from the inputs down to the outputs.</p>'
    own = [_error(x.worst.own_snr_db) if x.share is None else x.share for x in shown]
    so_far = [_error(layers[x.last].snr_db) for x in shown]
    title = "Its own error" if most.share is None else "Its share of the error at the outputs"
    yield '<table class="chart"><thead><tr><th>Layer</th>'
    yield f"<th>{title}</th><th>All error so far, as a share of the values</th></tr></thead><tbody>"
    for loss, *bars in zip(shown, _bars(own), _bars(so_far), strict=True):
        yield '<tr class="most">' if loss is most else "<tr>"
        yield f"<th>{markup.name(loss.title)}</th><td>{'</td><td>'.join(bars)}</td></tr>\n"
    yield "</tbody></table>"


def _error(snr: float) -> float | None:
    """An error as a share of the signal. None if the signal is lost."""
    return None if snr <= -BEST_SNR else 0 if snr >= BEST_SNR else 10 ** (-snr / 20)


def _bars(shares: Sequence[float | None]) -> Iterator[str]:
    """A lost result is off the scale, so its bar is of another kind, beside at least 100%."""
    longest = max(filter(None, [*shares, None in shares]), default=1)
    for share in shares:
        if share is None:
            yield f'<i class="{_LOST}"></i> {_LOST}'
        else:
            yield f'<i style="--length: {share / longest:.3f}"></i> {_percent(share)}'


def _percent(share: float) -> str:
    if 0 < share < 1e-4:
        return "under 0.01%"
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def _layers(losses: Sequence[_Loss]) -> Iterator[str]:
    yield "<h3>Layers</h3><p>The worst is first. A row of several layers describes its worst."
    yield " A layer that uses over 100% of its format's range clips or overflows."
    if any(loss.worst.format in _WIDE_FORMATS for loss in losses):
        yield (
            " The range is not measured where a layer gives its result in a wide format, even if it"
            " computes in a narrow one, as it does after dynamic quantisation."
        )
    yield "</p>"
    headings = ("layer", "own SNR", "predicted", "values", "its format holds", "range used")
    yield markup.table(headings, ([text(loss.title), *_facts(loss.worst)] for loss in losses))


def _facts(layer: Layer) -> list[str]:
    (least, most), (low, high) = layer.reach, layer.span
    facts = [*map(summary.decibels, (layer.own_snr_db, layer.predicted_snr_db))]
    facts.append(f"{least:.3g} to {most:.3g}")
    if layer.format in _WIDE_FORMATS:
        return [*facts, '<span class="muted">not measured</span>', ""]
    used = max((x / end for x, end in zip(layer.reach, layer.span, strict=True) if end), default=0)
    words = "under 1%" if used < 0.01 else f"{used:,.0%}"
    holds = text(f"{low:.5g} to {high:.5g} in {layer.format}")
    return [*facts, holds, f'<b class="broken">{words}</b>' if round(used, 2) > 1 else words]
