"""Operators at small and at real sizes, on several kinds of input, in three float types."""

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import torch
from torch.nn import functional

from benchmarks.algorithms import kernels
from touchstone.numerics.values import Tensor

Shape = tuple[int, ...]
DTYPES = tuple(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)))
KINDS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "normal": lambda x: x,
    "wide": lambda x: 4 * x,
    "offset": lambda x: x + 3,
    "flat": lambda x: np.where(x > 1, x, 0.3),  # Mostly one value, as a background or padding is.
}


@dataclasses.dataclass(frozen=True)
class Operator:
    """An ONNX operator, with our kernel for it and torch's.

    Attributes:
        sizes: For each size, the shapes of the inputs.
        roles: A letter for each input: data of each kind, normal data, a weight, a gain or a bias.
    """

    name: str
    kernel: Callable[..., Any]
    in_torch: Callable[..., torch.Tensor]
    roles: str
    sizes: Sequence[Sequence[Shape]]
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def _torch_lstm(x: torch.Tensor, w: torch.Tensor, r: torch.Tensor) -> Any:
    weights = [torch.cat([each[0].chunk(4)[i] for i in (0, 2, 3, 1)]) for each in (w, r)]
    zeros = x.new_zeros(1, x.shape[1], r.shape[-1])
    return torch.lstm(x, (zeros, zeros), weights, False, 1, 0, False, False, False)[0][:, None]


_ROWS = [[(64, 64)], [(16, 4096)]]
_LOGITS = [[(16, 64)], [(1, 1000)], [(2, 256_000)]]
_VECTOR = [[(10, 100)]]
_NORMS = [(16, 64), (1, 1024), (8, 4096)]
OPERATORS = (
    Operator("ReduceSum", kernels.reduce_sum, lambda x: x.sum(-1, True), "d", _ROWS),
    Operator("ReduceMean", kernels.reduce_mean, lambda x: x.mean(-1, True), "d", _ROWS),
    Operator("Div", kernels.div, torch.div, "dg", [[(10, 100), ()], [(10, 100), (10, 100)]]),
    Operator(
        "Gemm",
        kernels.gemm,
        lambda x, w, b: torch.addmm(b, x, w),
        "dwb",
        [[(16, k), (k, 64), (64,)] for k in (64, 1024, 8192)],
    ),
    Operator(
        "Conv",
        kernels.conv,
        functional.conv2d,
        "dwb",
        [[(1, c, 14, 14), (16, c, 3, 3), (16,)] for c in (8, 256)],
    ),
    Operator("Softmax", kernels.softmax, lambda x: x.softmax(-1), "d", _LOGITS),
    Operator("LogSoftmax", kernels.log_softmax, lambda x: x.log_softmax(-1), "d", _LOGITS),
    Operator(
        "LayerNormalization",
        kernels.layer_norm,
        lambda x, g, b: functional.layer_norm(x, g.shape, g, b),
        "dgb",
        [[x, x[1:], x[1:]] for x in _NORMS],
    ),
    Operator(
        "RMSNormalization",
        kernels.rms_norm,
        lambda x, g: functional.rms_norm(x, g.shape, g, 1e-5),
        "dg",
        [[x, x[1:]] for x in _NORMS],
    ),
    Operator(
        "InstanceNormalization",
        kernels.instance_norm,
        lambda x, g, b: functional.instance_norm(x, weight=g, bias=b),
        "dgb",
        [[x, x[1:2], x[1:2]] for x in ((2, 8, 8, 8), (1, 2, 256, 256))],
    ),
    Operator(
        "Attention",
        kernels.attention,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        "ndd",
        [[x] * 3 for x in ((1, 2, 16, 32), (1, 2, 128, 128), (1, 1, 2048, 64))],
        {"is_causal": 1},
    ),
    Operator("Gelu", kernels.gelu, functional.gelu, "d", _VECTOR),
    Operator("Swish", kernels.swish, functional.silu, "d", _VECTOR),
    Operator("Elu", kernels.elu, functional.elu, "d", _VECTOR),
    Operator("Exp", lambda s, x: s.exp(x), torch.exp, "n", _VECTOR),
    Operator("Tanh", lambda s, x: s.tanh(x), torch.tanh, "d", _VECTOR),
    Operator("Sigmoid", lambda s, x: s.sigmoid(x), torch.sigmoid, "d", _VECTOR),
    Operator(
        "LSTM",
        kernels.lstm,
        _torch_lstm,
        "dww",
        [[(t, 2, h), (1, 4 * h, h), (1, 4 * h, h)] for t, h in ((16, 32), (32, 128))],
    ),
)


@dataclasses.dataclass(frozen=True)
class Problem:
    operator: Operator
    name: str
    inputs: dict[str, Tensor]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.inputs["x0"].dtype

    def model(self) -> onnx.ModelProto:
        helper, name = onnx.helper, self.operator.name
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        ports = [helper.make_tensor_value_info(n, element, x.shape) for n, x in self.inputs.items()]
        axes = [onnx.numpy_helper.from_array(np.array([-1]), "axes")] * name.startswith("Reduce")
        sizes = {"hidden_size": self.inputs["x0"].shape[-1]} if name == "LSTM" else {}
        operands = [*self.inputs, *(each.name for each in axes)]
        node = helper.make_node(name, operands, ["y"], **self.operator.attributes, **sizes)
        output = helper.make_tensor_value_info("y", element, None)
        graph = helper.make_graph([node], name, ports, [output], axes)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)], ir_version=10)


def problems(operator: Operator, seed: int) -> Iterator[Problem]:
    for shapes, kind, dtype in itertools.product(operator.sizes, KINDS, DTYPES):
        name = f"{operator.name} {'x'.join(map(str, shapes[0]))} {kind} {dtype}"
        rng = np.random.default_rng([seed, zlib.crc32(f"{name} {shapes}".encode())])
        inputs = {}
        for index, (role, shape) in enumerate(zip(operator.roles, shapes, strict=True)):
            x = np.asarray(rng.normal(size=shape))
            fan_in = x.size / (shape[-1] if len(shape) == 2 else max(shape[:2], default=1))
            fan_in = x[0].size if x.ndim == 4 else fan_in
            roles = {"n": x, "w": x / fan_in**0.5, "g": np.exp(x / 4), "b": x / 16}
            inputs[f"x{index}"] = np.asarray(roles.get(role, KINDS[kind](x))).astype(dtype)
        yield Problem(operator, name, inputs)
