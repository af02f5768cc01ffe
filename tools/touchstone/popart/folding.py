"""Has the oracle compute the nodes that no input's value bears on."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases.rewriting import Unfit
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.popart.graph import DeviceGraph
from touchstone.popart.operators import VERSIONS

# The input of which an operator reads only the type and the shape.
_READS_TYPE_OF = {"CastLike": 1, "EyeLike": 0, "Shape": 0, "Size": 0}


def fold(graph: DeviceGraph, node: onnx.NodeProto, opset: int) -> bool:
    """Defines the outputs of `node` as constants of `graph`, if they are."""
    feeds: Values = {}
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
    inputs = [helper.make_value_info(name, graph.types[name].proto()) for name in feeds]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    alone = helper.make_graph([node], "fold", inputs, outputs)
    model = helper.make_model(alone, opset_imports=[helper.make_opsetid("", opset)])
    try:
        values = Evaluator(model).run(feeds)
    except Refused as error:
        if node.op_type not in VERSIONS:
            raise Unfit(f"PopART has no {node.op_type}") from error
        raise Unfit(f"Touchstone cannot fold this constant {node.op_type}: {error}") from error
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            raise Unfit(f"PopART has no {node.op_type}")
        graph.define(name, value)
    return True
