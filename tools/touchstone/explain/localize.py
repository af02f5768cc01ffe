"""Picks the node at fault among several that fail only together."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from touchstone.cases.verdict import Verdict
from touchstone.explain.reduction import Reduction
from touchstone.numerics.refusals import Refused
from touchstone.reduce.onnx_graph import OnnxGraph
from touchstone.reduce.pieces import Cuttable
from touchstone.verdicts import outputs

if TYPE_CHECKING:  # torch is optional.
    from touchstone.reduce.torch_graph import TorchGraph

_FIRST_WRONG = "is the first whose output is wrong"
_CURES = "is the first whose replacement by its right value cures them"


def faulty_node(graph: Cuttable, kept: Sequence[int], reduction: Reduction) -> tuple[int, str]:
    """The node's index, and words that say why it was picked.

    The other nodes may only be the setting that the fault needs.
    """
    if isinstance(graph, OnnxGraph):
        return _in_onnx(graph, kept, reduction)
    return _in_torch(cast("TorchGraph", graph), kept, reduction)


def _in_torch(graph: "TorchGraph", kept: Sequence[int], reduction: Reduction) -> tuple[int, str]:
    for index in filter(graph.writes, kept):
        return index, "writes in place, to a tensor that the others share"
    if graph.exporter:  # An export is judged without rounding, so no node inherits an error.
        for end, index in enumerate(kept, 1):
            if reduction.is_shown_by(graph.cut_open(kept[:end])):
                return index, _FIRST_WRONG
    return kept[0], _CURES


def _in_onnx(graph: OnnxGraph, kept: Sequence[int], reduction: Reduction) -> tuple[int, str]:
    shown: list[int] = []
    for index in kept:  # Exposing a node's output may stop the fusion that the node is part of.
        if reduction.is_shown_by(graph.cut(kept, [*shown, index])):
            shown.append(index)
    if (wrong := _first_wrong(graph, kept, shown, reduction)) is not None:
        return wrong, _FIRST_WRONG
    start = next((place for place, index in enumerate(kept) if index not in shown), 0)
    for end, index in enumerate(kept[start:-1], start + 1):
        # Some rewrites only need their node's input to come from another node, whichever it is.
        rest = graph.cut([*kept[:start], *kept[end:]])
        if not reduction.is_shown_by(rest.with_computed(graph.made_by(kept[start:end]))):
            return index, _CURES
    return kept[-1], _CURES


def _first_wrong(
    graph: OnnxGraph, kept: Sequence[int], shown: Sequence[int], reduction: Reduction
) -> int | None:
    """The first node that is wrong on the backend's own inputs to it, and so inherits no error."""
    runner = reduction.runner
    if reduction.symptom.result.verdict is not Verdict.MISMATCH:
        return None
    actual = runner.outputs(graph.cut(kept, shown))
    for index in kept:
        if not actual.keys() >= set(graph.made_by([index])):
            break  # What comes later may inherit an error that cannot be seen.
        alone = graph.cut([index]).given(actual)
        with contextlib.suppress(Refused):
            case = alone.complete(alone.draft(runner.new_folder()))
            own = {name: actual.get(name) for name in case.output_names}
            if outputs.compare(case, [own], runner.backend.name):
                return index
    return None
