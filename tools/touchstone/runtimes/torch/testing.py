"""For tests: runs one node, and compares what it gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from touchstone.numerics.values import Tensor, Value
from touchstone.runtimes.torch.interpreter import Interpreter


def floats(values: Any) -> Tensor:
    return np.array(values, np.float32)


def int64s(values: Any) -> Tensor:
    return np.array(values, np.int64)


def run_all(
    op_type: str, opset: int, inputs: Sequence[Value], outputs: int, **attributes: Any
) -> list[Value]:
    """The outputs of one node. An input that is None is left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], **attributes)
    graph = helper.make_graph(
        [node],
        op_type,
        [onnx.ValueInfoProto(name=name) for name in names if name],
        [onnx.ValueInfoProto(name=name) for name in node.output],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
    return list(Interpreter(model).run(feeds).values())


def run(op_type: str, opset: int, *inputs: Value, **attributes: Any) -> Value:
    return run_all(op_type, opset, inputs, 1, **attributes)[0]


def assert_same(actual: Any, expected: Tensor) -> None:
    """The same type and shape, and the same values but for float32's rounding."""
    if expected.dtype == np.float32:
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
