"""Models of one fused node, and ways to run and to judge them."""

import dataclasses
import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.oracle.answer import onnx_answer

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

VENDOR = "com.microsoft"
_IN_DEFAULT_DOMAIN = ("LayerNormalization", "SimplifiedLayerNormalization")


@dataclasses.dataclass
class Node:
    """One operator with its values.

    Attributes:
        outputs: A character for each, where a dash leaves one out.
        stored: Whether floats after the first input are weights, which an engine may repack.
    """

    op_type: str
    inputs: list
    attributes: dict = dataclasses.field(default_factory=dict)
    outputs: str = "y"
    stored: bool = False

    @property
    def values(self):
        return {f"x{i}": np.asarray(x) for i, x in enumerate(self.inputs) if x is not None}

    @property
    def feeds(self):
        return {
            name: x
            for name, x in self.values.items()
            if not self.stored or name == "x0" or x.dtype.kind != "f"
        }

    @property
    def model(self):
        inputs = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        while not inputs[-1]:
            inputs.pop()
        outputs = [name.strip("-") for name in self.outputs]
        domain = "" if self.op_type in _IN_DEFAULT_DOMAIN else VENDOR
        attributes = {name: value for name, value in self.attributes.items() if value is not None}
        graph = helper.make_graph(
            [helper.make_node(self.op_type, inputs, outputs, domain=domain, **attributes)],
            self.op_type,
            [declare(name, x) for name, x in self.feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs if name],
            [numpy_helper.from_array(x, n) for n, x in self.values.items() if n not in self.feeds],
        )
        opsets = [helper.make_opsetid("", 14), helper.make_opsetid(VENDOR, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def __str__(self):
        shown = [
            x if x is None else x.tolist() if x.dtype.kind == "i" else f"{x.dtype}{x.shape}"
            for x in self.inputs
        ]
        return f"{self.outputs} = {self.op_type}{self.attributes}{shown}"


def declare(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def session(model, level="DISABLE_ALL", save_to=None):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath = save_to or ""
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def on_onnxruntime(model, feeds, right=None):
    """It cannot infer the type of every output, so it is told those of the `right` answer."""
    for info in model.graph.output if right else ():
        element = helper.np_dtype_to_tensor_dtype(right.expected[info.name].dtype)
        info.type.tensor_type.elem_type = element
    names = [info.name for info in model.graph.output]
    return dict(zip(names, session(model).run(names, feeds), strict=True))


def answer(model, feeds):
    (only,) = onnx_answer(model, [feeds])
    return only


def wrong_outputs(right, outputs):
    """The names of those that leave their allowance, or have another type or shape."""
    return [name for name in right.expected if not _is_right(right, name, outputs[name])]


def _is_right(right, name, actual):
    expected, allowance = right.expected[name], right.allowances[name]
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    others = () if allowance.alternatives is None else allowance.alternatives
    distances = np.abs(np.array([expected, *others], float) - actual.astype(float))
    return (distances.min(0) <= (0 if allowance.error is None else allowance.error)).all()
