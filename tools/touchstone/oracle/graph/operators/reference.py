"""Operators that `onnx.reference` computes for us."""

import functools
from typing import Any

import onnx
from onnx.reference.ops import load_op

from touchstone.oracle.graph.operators.family import Call, Kernel


def borrow(name: str) -> Kernel:
    def kernel(*inputs: Any, call: Call, **attributes: Any) -> Any:
        node = onnx.helper.make_node(
            name,
            [f"x{i}" for i in range(len(inputs))],
            [f"y{i}" for i in range(len(call.output_dtypes))],
            **{
                k: onnx.numpy_helper.from_array(v) if hasattr(v, "dtype") else v
                for k, v in attributes.items()
            },
        )
        op = load_op("", name, call.version)(
            node, {"log": lambda *a: None, "opsets": {"": call.version}, "new_ops": None}
        )
        return op.run(*inputs)

    return kernel
