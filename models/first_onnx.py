"""The first ONNX models: an opset-11 graph in three forms, and two convolutions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from touchstone.authoring import Normal, Suite, Uniform

suite = Suite(adapt=True)

CONSTANTS: dict[str, Any] = {
    "indices0": np.array([[0, 1, 2], [0, 2, 3], [0, 1, 4], [0, 2, 5]], np.int64),
    "scale0": np.array([1], np.float32),
    "scale1": np.array([2], np.float32),
    "roi0": np.array([0, 0, 0, 0, 1, 1, 1, 1], np.float32),
    "scale2": np.array([2, 1, 1, 1], np.float32),
}
NODES = [
    helper.make_node("MaxPool", ["input"], ["output"], "MP0", kernel_shape=[3, 3]),
    helper.make_node("ArgMax", ["input"], ["AM0"], "argMax0"),
    helper.make_node("Dropout", ["input"], ["Dropout0"], "Dropout0", ratio=0.1),
    helper.make_node("GatherND", ["Dropout0", "indices0"], ["GND0"], "GND0"),
    helper.make_node("Cast", ["GND0"], ["cast0"], "Cast0", to=TensorProto.INT32),
    helper.make_node("DequantizeLinear", ["cast0", "scale0"], ["DL0"], "DL0"),
    helper.make_node("LogSoftmax", ["Dropout0"], ["LSM0"], "LSM0"),
    helper.make_node("QuantizeLinear", ["LSM0", "scale1"], ["QL0"], "QL0"),
    helper.make_node("ReduceSum", ["LSM0"], ["RS0"], "RS0", axes=[1]),
    helper.make_node("Softmax", ["RS0"], ["SM0"], "SM0"),
    helper.make_node("Split", ["SM0"], ["Split00", "Split01"], "Split0", axis=2),
    helper.make_node("Squeeze", ["Split00"], ["Squeeze0"], "Squeeze0", axes=[1]),
    helper.make_node("Squeeze", ["Split01"], ["Squeeze1"], "Squeeze1"),
    helper.make_node("Unsqueeze", ["Squeeze0"], ["Unsqueeze1"], "Unsqueeze1", axes=[1]),
    helper.make_node(
        "Resize",
        ["QL0", "roi0", "scale2"],
        ["Resize0"],
        "Resize0",
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
]
IMAGE = [1, 8, 32, 32]


def graph_of(
    nodes: Sequence[onnx.NodeProto], source: onnx.ValueInfoProto, outputs: Sequence[str]
) -> onnx.GraphProto:
    """`nodes` after the Constant nodes that they need, with one input."""
    constants = [
        helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(value, name))
        for name, value in CONSTANTS.items()
        if any(name in node.input for node in nodes)
    ]
    untyped = [onnx.ValueInfoProto(name=name) for name in outputs]
    return helper.make_graph([*constants, *nodes], "test-model", [source], untyped)


INPUT = helper.make_tensor_value_info("input", TensorProto.FLOAT, IMAGE)

suite.onnx("update_test", graph_of(NODES, INPUT, ["output"]), opset=11)
suite.onnx(
    "update_test_all_outputs",
    graph_of(NODES, INPUT, [name for node in NODES for name in node.output]),
    opset=11,
    inputs={"input": Normal(std=2)},  # Past 1, or the cast to integers would give only zeros.
    weak="Here ArgMax, QuantizeLinear and Resize are constant; each has its own case below.",
)

# Each node alone, with an input that exercises it.
ALONE = {
    "MP0": Normal(shape=IMAGE),
    "argMax0": Normal(shape=[4, 8, 32, 32]),
    "Dropout0": Normal(shape=IMAGE),
    "GND0": Normal(shape=IMAGE),
    "Cast0": Normal(std=20, shape=[4, 32]),
    "DL0": Uniform(-1000, 1000, shape=[4, 32], dtype=np.int32),
    "LSM0": Normal(shape=IMAGE),
    "QL0": Uniform(-50, 600, shape=IMAGE),
    "RS0": Normal(shape=IMAGE),
    "SM0": Normal(shape=[1, 1, 32, 32]),
    "Split0": Normal(shape=[1, 1, 32, 32]),
    "Squeeze0": Normal(shape=[1, 1, 16, 32]),
    "Squeeze1": Normal(shape=[1, 1, 16, 32]),
    "Unsqueeze1": Normal(shape=[1, 16, 32]),
    "Resize0": Uniform(0, 256, shape=[3, 8, 32, 32], dtype=np.uint8),
}
for node in NODES:
    draw = ALONE[node.name]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(draw.dtype or np.float32))
    source = helper.make_tensor_value_info(node.input[0], element, draw.shape)
    suite.onnx(
        f"update_test_{node.op_type}" + ("_no_axes" if node.name == "Squeeze1" else ""),
        graph_of([node], source, node.output),
        opset=11,
        inputs={source.name: draw},
    )


def two_conv() -> onnx.GraphProto:
    rng = np.random.default_rng(0)
    weights = {"filter": [2, 2, 3, 3], "bias0": [2], "bias1": [2]}
    window: dict[str, Any] = {
        "kernel_shape": [3, 3],
        "pads": [1] * 4,
        "strides": [1, 1],
        "dilations": [1, 1],
    }
    return helper.make_graph(
        [
            helper.make_node("Conv", ["data", "filter", "bias0"], ["conv1_out"], "conv1", **window),
            helper.make_node(
                "Conv", ["conv1_out", "filter", "bias1"], ["conv2_out"], "conv2", **window
            ),
        ],
        "two_conv",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, [1, 2, 4, 4])],
        [onnx.ValueInfoProto(name=name) for name in ("conv1_out", "conv2_out")],
        [
            numpy_helper.from_array(rng.random(shape, np.float32), name)
            for name, shape in weights.items()
        ],
    )


suite.onnx("two_conv", two_conv, opset=11, inputs={"data": Uniform(0, 1)})
