"""Questions about an ONNX model's structure."""

import contextlib
import copy
import graphlib
from collections.abc import Iterable, Iterator

import onnx


def real_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that must be fed. Older exporters list the initializers among them."""
    graph = model.graph
    constant = {t.name for t in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    return [value for value in graph.input if value.name not in constant]


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs and what its subgraphs take from around it, each once.

    The torch runtime has its own, so that it cannot share a mistake with the oracle.
    """
    captured = (name for graph in subgraphs(node) for name in captures(graph))
    return list(dict.fromkeys(filter(None, (*node.input, *captured))))


def captures(graph: onnx.GraphProto) -> list[str]:
    """The names that a graph uses without having defined them, each once."""
    defined = {"", *(info.name for info in graph.input), *(t.name for t in graph.initializer)}
    defined.update(sparse.values.name for sparse in graph.sparse_initializer)
    taken = []
    for node in graph.node:
        taken += [name for name in names_read(node) if name not in defined]
        defined.update(node.output)
    taken += [info.name for info in graph.output if info.name not in defined]
    return list(dict.fromkeys(taken))


def sort(graph: onnx.GraphProto) -> None:
    """Moves each node after those that it reads, which float16 converters leave to the runtime."""
    nodes = list(graph.node)
    for inner in (inner for node in nodes for inner in subgraphs(node)):
        sort(inner)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {i: {makers[n] for n in names_read(x) if n in makers} for i, x in enumerate(nodes)}
    if any(index < max(before, default=0) for index, before in needs.items()):
        with contextlib.suppress(graphlib.CycleError):  # Whatever runs it will say so.
            order = graphlib.TopologicalSorter(needs).static_order()
            ordered = [copy.deepcopy(nodes[index]) for index in order]
            del graph.node[:]
            graph.node.extend(ordered)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The nodes of the graph, its subgraphs and the model's functions."""

    def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            yield node
            for graph in subgraphs(node):
                yield from walk(graph.node)

    yield from walk(model.graph.node)
    for function in model.functions:
        yield from walk(function.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    for node in all_nodes(model):
        graphs += subgraphs(node)
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def describe(node: onnx.NodeProto) -> str:
    """Such as `Relu 'h'`. A node with no name goes by its first output."""
    return f"{node.op_type} {node.name or next(filter(None, node.output), '')!r}"


def operators(model: onnx.ModelProto) -> tuple[str, ...]:
    return tuple(sorted({node.op_type for node in all_nodes(model)}))
