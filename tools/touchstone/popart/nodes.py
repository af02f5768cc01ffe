"""Questions about nodes, which every step of the conversion asks."""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx import helper

from touchstone.cases import graphs
from touchstone.popart.operators import NEWEST_OPSET

STANDARD_DOMAINS = ("", "ai.onnx")


def opset_of(owner: onnx.ModelProto | onnx.FunctionProto, default: int = NEWEST_OPSET) -> int:
    return next((i.version for i in owner.opset_import if i.domain in STANDARD_DOMAINS), default)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: _as_text(value) for name, value in values.items()}


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return value.decode() if isinstance(value, bytes) else value


def needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on. PopART would refuse the others before it pruned them."""
    wanted, kept = set(outputs) - {""}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(graphs.names_read(node))
    return kept[::-1]
