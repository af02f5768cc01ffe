"""Computes the nodes that no input's value bears on."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from touchstone.popart.graph import Graph, Unfit
from touchstone.popart.operators import NEWEST_OPSET, VERSIONS

# The input of which an operator reads only the type and the shape.
_READS_TYPE_OF = {"CastLike": 1, "EyeLike": 0, "Shape": 0, "Size": 0}


def fold(graph: Graph, node: onnx.NodeProto, opset: int) -> bool:
    """Defines the outputs of `node` as constants of `graph`, if they are."""
    feeds = {}
    for position, name in enumerate(node.input):
        if name in graph.constants:
            feeds[name] = graph.constants[name]
        elif position == _READS_TYPE_OF.get(node.op_type):
            found = graph.types[name]
            feeds[name] = np.broadcast_to(np.zeros((), found.dtype), found.shape)
        elif name:
            return False
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        graph.define(node.output[0], numpy_helper.to_array(node.attribute[0].t))
        return True
    outputs = [name for name in node.output if name]
    declared = [[onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, outputs)]
    alone = helper.make_graph([node], "fold", declared[0], declared[1])
    try:
        with np.errstate(all="ignore"):
            values = ReferenceEvaluator(alone, opsets={"": opset}).run(None, feeds)
    except Exception as error:  # ONNX's evaluator has no error class of its own.
        if node.op_type not in VERSIONS:
            raise Unfit(f"PopART has no {node.op_type}") from error
        raise Unfit(f"Touchstone cannot fold this constant {node.op_type}: {error}") from error
    for name, value in zip(outputs, values, strict=False):
        if not isinstance(value, np.ndarray | np.generic):
            raise Unfit(f"PopART has no {node.op_type}")
        graph.define(name, np.asarray(value))
    return True


def warm_up() -> None:
    """Has the evaluator load its operators, which it does on first use."""
    graph = Graph(NEWEST_OPSET, ["y"])
    fold(graph, helper.make_node("Neg", [graph.constant(0, np.float32)], ["y"]), NEWEST_OPSET)
