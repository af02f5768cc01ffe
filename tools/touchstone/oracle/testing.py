"""What the oracle's tests share."""

import numpy as np
import onnx

from touchstone.cases.golden import Answer
from touchstone.numerics.judge import measure
from touchstone.numerics.values import Tensor


def parse(graph: str, opset: int = 21, functions: str = "") -> onnx.ModelProto:
    imports = f'["": {opset}, "local": 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {graph} {functions}")


def normal(*shape: int, seed: int = 0) -> Tensor:
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def accepted(answer: Answer, output: Tensor, name: str = "y") -> Tensor:
    """Which elements of `output` the answer takes for right."""
    return ~measure(np.asarray(output), answer.expected[name], answer.allowances[name]).wrong
