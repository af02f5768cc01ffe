"""Finds weights that reach the outputs only by way of a rounding, as a duration predictor's do.

A small fault in one changes no output on most inputs, and on the others a great deal.
"""

import math
from collections.abc import Collection, Iterable, Mapping

import onnx

from touchstone.cases import graphs

ROUNDINGS = frozenset({"Ceil", "Floor", "Round"})
_BLIND = ROUNDINGS | {"Shape", "Size"}
# A smaller constant is a setting, such as the scales from which a size is worked out.
_FEWEST_ELEMENTS = 16


def rounded_tensors(graph: onnx.GraphProto) -> list[str]:
    """The operands of the roundings that hide them."""
    makers = {name: node for node in graph.node for name in node.output}
    weights = {each.name for each in graph.initializer if math.prod(each.dims) >= _FEWEST_ELEMENTS}
    seen = _sources((info.name for info in graph.output), makers, ())
    operands = (name for node in graph.node if node.op_type in ROUNDINGS for name in node.input)
    return [
        name for name in operands if name in makers and weights & _sources([name], makers, seen)
    ]


def _sources(
    names: Iterable[str], makers: Mapping[str, onnx.NodeProto], known: Collection[str]
) -> set[str]:
    """Those tensors and all whose values they follow, but for what is `known`."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found and name not in known:
            found.add(name)
            if name in makers and makers[name].op_type not in _BLIND:
                waiting += graphs.names_read(makers[name])
    return found
