"""A runtime of our own with two operators, behind the standard `onnx.backend` interface."""

import numpy as np
from onnx import numpy_helper
from onnx.backend import base

OPERATORS = {"MatMul": np.matmul, "Relu": lambda x: np.maximum(x, 0)}


class Prepared(base.BackendRep):
    def __init__(self, graph):
        self.graph = graph

    def run(self, inputs):
        values = {each.name: numpy_helper.to_array(each) for each in self.graph.initializer}
        values.update(zip((each.name for each in self.graph.input), inputs, strict=False))
        for node in self.graph.node:
            values[node.output[0]] = OPERATORS[node.op_type](*map(values.get, node.input))
        return [values[each.name] for each in self.graph.output]


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model, device="CPU"):
        if missing := {node.op_type for node in model.graph.node} - OPERATORS.keys():
            raise NotImplementedError(f"no kernel for {', '.join(sorted(missing))}")
        return Prepared(model.graph)
