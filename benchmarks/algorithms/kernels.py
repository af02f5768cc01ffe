"""Kernels in float32 arithmetic, whose algorithm and faults are chosen by a `Style`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from touchstone.numerics.floats import DType
from touchstone.numerics.values import Tensor

F32 = np.float32
Function = Callable[[Tensor], Any]


def in_lanes(lanes: int, dtype: Any = F32) -> Function:
    """Adds up the last axis one term after another, in each lane of a vector register."""

    def total(x: Tensor) -> Any:
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % lanes)])
        terms = padded.reshape(*x.shape[:-1], -1, lanes).astype(dtype)
        return np.add.accumulate(terms, -2)[..., -1, :].astype(F32).sum(-1)

    return total


@dataclasses.dataclass(frozen=True)
class Style:
    """The defaults are a plain kernel, which works in float32 and rounds once at the end.

    Attributes:
        dtype: Of the operator's inputs and outputs.
        total: Adds up the last axis.
        steps: The type in which the result of each step is stored.
        operands: Changes the operands of a matrix product.
        chunk: A matrix product adds this many terms at a time to its running total.
        partial: The type of that running total.
        method: Names an algorithm, or a fault, that one kind of kernel has.
        finish: Turns the float32 result into the output, in place of rounding it to nearest.
    """

    dtype: DType
    total: Function = lambda x: np.ascontiguousarray(x).sum(-1)
    exp: Function = np.exp
    erf: Function = scipy.special.erf
    tanh: Function = np.tanh
    sigmoid: Function = scipy.special.expit
    rsqrt: Function = lambda x: 1 / np.sqrt(x)
    divide: Callable[[Tensor, Any], Any] = np.divide
    steps: Any = F32
    operands: Function = np.asarray
    chunk: int = 2**30
    partial: Any = F32
    epsilon: float = 1e-5
    scale: float = 1
    method: str = ""
    finish: Function | None = None

    def run(self, kernel: Callable[..., Any], *inputs: Tensor) -> Tensor:
        with np.errstate(all="ignore"):
            y = kernel(self, *(x.astype(F32) for x in inputs))
            assert y.dtype == F32
            return np.asarray(self.finish(y) if self.finish else y).astype(self.dtype)

    def store(self, x: Any) -> Any:
        return np.asarray(x, F32).astype(self.steps).astype(F32)

    def narrow(self, x: Any) -> Any:
        return np.asarray(x).astype(self.dtype).astype(F32)

    def sum(self, x: Tensor) -> Any:
        return self.total(x[..., :-1] if self.method == "drops a term" else x)[..., None]

    def matmul(self, a: Tensor, b: Tensor) -> Any:
        a, b, y = self.operands(a), self.operands(b), np.zeros((), F32)
        if self.method == "drops a term":
            a, b = a[..., :-1], b[..., :-1, :]
        for start in range(0, a.shape[-1], self.chunk):
            piece = a[..., start : start + self.chunk] @ b[..., start : start + self.chunk, :]
            y = (y + piece).astype(self.partial).astype(F32)
        return y


def reduce_sum(s: Style, x: Tensor) -> Any:
    return s.sum(x)


def reduce_mean(s: Style, x: Tensor) -> Any:
    return s.divide(s.sum(x), F32(x.shape[-1] - (s.method == "divides by N - 1")))


def div(s: Style, x: Tensor, divisor: Tensor) -> Any:
    return s.divide(x, divisor)


def gemm(s: Style, x: Tensor, w: Tensor, bias: Tensor) -> Any:
    if s.method == "fma":  # A product is exact in float64, so each term rounds once.
        y = np.broadcast_to(bias, (len(x), len(bias)))
        for column, row in zip(x.T.astype(float), w.astype(float), strict=True):
            y = (y + column[:, None] * row).astype(F32)
        return y
    if s.method == "split K":
        pairs = zip(np.array_split(x, 4, 1), np.array_split(w, 4), strict=True)
        return sum(s.narrow(a @ b) for a, b in pairs) + bias
    return s.store(s.matmul(x, w)) + bias * (s.method != "drops its bias")


def conv(s: Style, x: Tensor, w: Tensor, bias: Tensor) -> Any:
    """3 by 3, with no padding."""
    if s.method.startswith("winograd"):
        y = _winograd(x, w, int(s.method[-1]))
    else:
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
        columns = windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, w[0].size)
        y = s.matmul(columns, w.reshape(len(w), -1).T)
        y = np.moveaxis(y.reshape(len(x), *windows.shape[2:4], -1), 3, 1)
    return s.store(y) + bias[:, None, None] * (s.method != "drops its bias")


def _winograd(x: Tensor, w: Tensor, tile: int) -> Any:
    """F(tile x tile, 3 x 3), by Toom and Cook's construction on the points that engines use."""
    points = np.array([0, 1, -1, 2, -2, 0.5, -0.5][: tile + 1])

    def powers(count: int) -> Tensor:
        return np.vstack([points[:, None] ** np.arange(count), np.eye(count)[-1]])

    gaps = np.append((points[:, None] - points + np.eye(tile + 1)).prod(1), 1)[:, None]
    of_input = (np.linalg.inv(powers(tile + 2)).T * gaps).round(9).astype(F32)
    of_filter, of_output = (powers(3) / gaps).astype(F32), powers(tile).T.astype(F32)
    tiles = np.lib.stride_tricks.sliding_window_view(x, (tile + 2,) * 2, (2, 3))
    data, filters = of_input @ tiles[:, :, ::tile, ::tile] @ of_input.T, of_filter @ w @ of_filter.T
    y = of_output @ np.einsum("nchwij,kcij->nkhwij", data, filters) @ of_output.T
    return y.transpose(0, 1, 2, 4, 3, 5).reshape(*y.shape[:2], x.shape[2] - 2, -1)


def _peak_and_total(s: Style, x: Tensor) -> tuple[Any, Any]:
    peak, total = F32(-np.inf), F32(0)
    for block in np.array_split(x, -(-x.shape[-1] // 64) if s.method == "online" else 1, -1):
        old, peak = peak, np.maximum(peak, block.max(-1, keepdims=True))
        total = total * s.exp(old - peak) + s.sum(s.store(s.exp(s.store(block - peak))))
    return peak, s.store(total + F32(s.method == "guards its sum") * F32(0.01))


def softmax(s: Style, x: Tensor) -> Any:
    peak, total = _peak_and_total(s, x)
    if s.method == "by its logarithm":
        return s.exp(x - peak - np.log(total))
    return s.divide(s.store(s.exp(s.store(x - peak))), total)


def log_softmax(s: Style, x: Tensor) -> Any:
    peak, total = _peak_and_total(s, x)
    return s.store(x - peak) - s.store(np.log(total))


def _moments(s: Style, x: Tensor) -> tuple[Any, Any]:
    count = F32(x.shape[-1])
    if s.method == "welford":
        lanes = 1 if count <= 4096 else 64
        terms = np.moveaxis(x.reshape(*x.shape[:-1], -1, lanes), -2, 0)
        means = squares = np.zeros_like(terms[0])
        for seen, term in enumerate(terms, 1):
            change = term - means
            means = means + change / F32(seen)
            squares = squares + change * (term - means)
        mean = means.mean(-1, keepdims=True)
        return mean, s.sum(squares + len(terms) * (means - mean) ** 2) / count
    mean = s.store(s.divide(s.sum(x), count))
    squares = s.sum(s.store(s.store(x - mean) ** 2))
    return mean, s.store(s.divide(squares, count - (s.method == "divides by N - 1")))


def _inverse_deviation(s: Style, variance: Tensor) -> Any:
    if s.method == "epsilon outside":
        return 1 / (np.sqrt(variance) + F32(1000 * s.epsilon))
    return s.store(s.rsqrt(s.store(variance + F32(s.epsilon))))


def layer_norm(s: Style, x: Tensor, gamma: Tensor, beta: Tensor) -> Any:
    mean, variance = _moments(s, x)
    inverse, beta = _inverse_deviation(s, variance), beta * (s.method != "drops its bias")
    if s.method == "folds its mean":
        return x * (inverse * gamma) + (beta - mean * (inverse * gamma))
    return s.store(s.store(s.store(x - mean) * inverse) * gamma) + beta


def instance_norm(s: Style, x: Tensor, gamma: Tensor, beta: Tensor) -> Any:
    rows = x.reshape(*x.shape[:2], -1)
    return layer_norm(s, rows, gamma[:, None], beta[:, None]).reshape(x.shape)


def rms_norm(s: Style, x: Tensor, gamma: Tensor) -> Any:
    return s.store(x * _inverse_deviation(s, s.store(reduce_mean(s, s.store(x * x))))) * gamma


def attention(s: Style, q: Tensor, k: Tensor, v: Tensor) -> Any:
    """Causal."""
    scale, tokens = F32(s.scale / math.sqrt(q.shape[-1])), np.arange(q.shape[-2])
    if s.method == "scales its operands":
        q, k = (s.narrow(x * s.narrow(np.sqrt(scale))) for x in (q, k))
        scale = F32(1)
    scores = s.store(s.store(s.matmul(q, k.mT)) * scale)
    scores = np.where(tokens <= tokens[:, None], scores, F32(-np.inf))
    if not s.method.startswith("flash"):
        return s.matmul(s.store(softmax(dataclasses.replace(s, method=""), scores)), v)
    peak, total, y = F32(-np.inf), F32(0), np.zeros((), F32)
    for start in range(0, len(tokens), 64):
        block = scores[..., start : start + 64] * F32(math.log2(math.e))
        old, peak = peak, np.maximum(peak, block.max(-1, keepdims=True))
        weights, shrink = np.exp2(block - peak), np.exp2(old - peak)
        total = total * shrink + s.sum(weights)
        y = y * shrink + s.narrow(weights) @ v[..., start : start + 64, :]
        y = y.astype(s.partial).astype(F32)
    return s.divide(y, total)


def gelu(s: Style, x: Tensor) -> Any:
    if s.method == "tanh for erf":
        return x / 2 * (1 + np.tanh(F32(math.sqrt(2 / math.pi)) * (x + F32(0.044715) * x**3)))
    if s.method == "sigmoid for erf":
        return x * s.sigmoid(F32(1.702) * x)
    erf = s.store(s.erf(s.store(s.divide(x, s.store(math.sqrt(2) / s.scale)))))
    return s.store(x / 2) * s.store(1 + erf)


def swish(s: Style, x: Tensor) -> Any:
    return x * s.store(s.sigmoid(x * F32(s.scale)))


def elu(s: Style, x: Tensor) -> Any:
    return np.where(x < 0, s.store(s.exp(x)) - 1, x)


def lstm(s: Style, x: Tensor, w: Tensor, r: Tensor) -> Any:
    hidden = cell = np.zeros((x.shape[1], r.shape[-1]), F32)
    keep, states = s.narrow if s.method == "stores its state" else s.store, []
    for token in x:
        gates = s.store(s.store(s.matmul(token, w[0].T)) + s.store(s.matmul(hidden, r[0].T)))
        into, out, forget, new = np.split(gates, 4, 1)
        kept = s.store(s.store(s.sigmoid(forget)) * cell)
        cell = keep(kept + s.store(s.store(s.sigmoid(into)) * s.store(s.tanh(new))))
        states.append(hidden := keep(s.store(s.sigmoid(out)) * s.store(s.tanh(cell))))
    return np.stack(states)[:, None]
