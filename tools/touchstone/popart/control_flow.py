"""Lowers the nodes that have bodies. PopART needs every shape in a body to be fixed."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.rewriting import Unfit
from touchstone.popart.graph import Scope, TensorType, attributes, needed_nodes
from touchstone.popart.lowering import Lowering

MAX_ITERATIONS = 256


def lower(lowering: Lowering, node: onnx.NodeProto, scope: Scope, opset: int) -> None:
    if node.op_type == "Scan" and opset < 9:
        raise Unfit("PopART has no Scan-8")
    if not (convert := {"If": _if, "Loop": _loop, "Scan": _scan}.get(node.op_type)):
        raise Unfit(f"PopART has no {node.op_type}")
    convert(lowering, node, scope, opset)


def _if(lowering: Lowering, node: onnx.NodeProto, scope: Scope, opset: int) -> None:
    bodies, condition = attributes(node), lowering.graph.constants.get(node.input[0])
    if condition is not None:
        lowering.expanded.add("If")
        body = bodies["then_branch" if condition.item() else "else_branch"]
        for result, name in zip(
            _splice(lowering, body, [], scope, opset), node.output, strict=True
        ):
            lowering.emit("Identity", [result], name)
        return
    lowered = {key: _subgraph(lowering, body, [], scope, opset) for key, body in bodies.items()}
    (_, types), (_, others) = lowered.values()
    if types != others:
        raise Unfit("the shape that If gives depends on its condition")
    _add(lowering, node, {key: body for key, (body, _) in lowered.items()}, types)


def _loop(lowering: Lowering, node: onnx.NodeProto, scope: Scope, opset: int) -> None:
    """Unrolls the loop, as most bodies slice by the iteration's number, which must be constant."""
    graph, body = lowering.graph, attributes(node)["body"]
    lowering.expanded.add("Loop")
    count, condition, *states = node.input
    limit = lowering.constant(count, "Loop").item() if count else np.inf
    going = condition or graph.constant(True, np.bool)
    scanned: list[list[str]] = []
    while len(scanned) < limit and (not condition or lowering.constant(going, "Loop").item()):
        if len(scanned) == MAX_ITERATIONS:
            raise Unfit(f"Touchstone does not unroll a Loop of over {MAX_ITERATIONS} iterations")
        inputs = [graph.constant(len(scanned), np.int64), going, *states]
        going, *results = _splice(lowering, body, inputs, scope, opset)
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    for state, name in zip(states, node.output, strict=False):
        if name:
            lowering.emit("Identity", [state], name)
    for index, name in enumerate(node.output[len(states) :]):
        if not scanned:
            raise Unfit("a Loop of no iterations gives a shape that is not known")
        rows = [
            lowering.emit("Unsqueeze", [row[index]], graph.fresh_name(name), axes=[0])
            for row in scanned
        ]
        lowering.emit("Concat", rows, name, axis=0)


def _scan(lowering: Lowering, node: onnx.NodeProto, scope: Scope, opset: int) -> None:
    given = attributes(node)
    types = [lowering.graph.types[name] for name in node.input]
    states = len(types) - given["num_scan_inputs"]
    for index, axis in enumerate(given.get("scan_input_axes", [0] * given["num_scan_inputs"])):
        shape = list(types[states + index].shape)
        steps = shape.pop(axis)
        types[states + index] = TensorType(types[states + index].element, tuple(shape))
    body, results = _subgraph(lowering, given["body"], types, scope, opset)
    for index, axis in enumerate(given.get("scan_output_axes", [0] * (len(results) - states))):
        shape = list(results[states + index].shape)
        shape.insert(axis % (len(shape) + 1), steps)
        results[states + index] = TensorType(results[states + index].element, tuple(shape))
    _add(lowering, node, {"body": body}, results)


def _splice(
    lowering: Lowering, body: onnx.GraphProto, inputs: Sequence[str], scope: Scope, opset: int
) -> list[str]:
    """Lowers a body's nodes into the graph, and gives the names of its outputs there."""
    own = {tensor.name for tensor in body.initializer}
    own.update(name for node in body.node for name in node.output)
    inner = {name: ours for name, ours in scope.items() if name not in own}
    lowering.define_initializers(body, inner)
    inner.update(zip((value.name for value in body.input), inputs, strict=False))
    outputs = [output.name for output in body.output]
    lowering.walk(body.node, outputs, inner, opset)
    return [inner[name] for name in outputs]


def _subgraph(
    lowering: Lowering, body: onnx.GraphProto, types: Sequence[TensorType], scope: Scope, opset: int
) -> tuple[onnx.GraphProto, list[TensorType]]:
    """A body that PopART is to run, and the types of its outputs."""
    graph = lowering.graph
    inputs = [graph.fresh_name(value.name) for value in body.input]
    for name, given in zip(inputs, types, strict=True):
        lowering.computed(name, given, [])
    outer_nodes, graph.nodes = graph.nodes, []
    results = _splice(lowering, body, inputs, scope, opset)
    # Each output needs a node of its own in the body, even a constant or an outer tensor.
    outputs = [graph.apply("Identity", name) for name in results]
    nodes, graph.nodes = needed_nodes(graph.nodes, outputs), outer_nodes
    proto = graph.proto(graph.fresh_name("body"), nodes, inputs, outputs)
    return proto, [graph.types[name] for name in results]


def _add(
    lowering: Lowering,
    node: onnx.NodeProto,
    bodies: Mapping[str, onnx.GraphProto],
    results: Sequence[TensorType],
) -> None:
    for attribute in node.attribute:
        if attribute.name in bodies:
            attribute.g.CopyFrom(bodies[attribute.name])
    lowering.graph.add_control_flow(node)
    for name, result in zip(node.output, results, strict=True):
        lowering.computed(name, result, graphs.names_read(node))
