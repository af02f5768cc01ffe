"""Turns a call of a function into a graph.

The torch runtime does this with code of its own, so that it cannot share a mistake with the oracle.
"""

from collections.abc import Iterable, Iterator, Mapping

import onnx


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The function's body, with the call's attributes in place of the references to them."""
    given = {
        attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)
    }
    graph = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in function.input],
        output=[onnx.ValueInfoProto(name=name) for name in function.output],
    )
    _bind(graph.node, given)
    return graph


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g


def _bind(nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for _, graph in subgraphs(node):
            _bind(graph.node, given)
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
