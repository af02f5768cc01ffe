"""The few operations that the benchmark's kernels are written in, each in honest and faulty forms.

A kernel computes in float32, as one in Triton does, and gives its outputs and its backward pass.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

BLOCK, LARGEST_BLOCK = 16, 1024

HONEST = ("plain", "in blocks", "in order")
# Each name that starts with "backward" is the fault of that name, in the backward pass alone.
_IN_EITHER_PASS = (
    *("ignores strides", "ignores the offset", "drops a partial block", "has a largest block"),
    *("a narrow sum", "a narrow product", "coarse operands", "a coarse exp"),
    *("too large", "truncates", "leaves out a tail", "one row too small", "overwrites an input"),
)
FAULTS = (
    *_IN_EITHER_PASS,
    *(f"backward {name}" for name in _IN_EITHER_PASS),
    *("no peak", "a peak from 0", "no epsilon", "a wrong epsilon", "divides by N - 1"),
    *("a variance from squares", "a coarse rsqrt", "a term left out", "ignores a weight"),
    *("caches by shape", "saves in a global", "reuses its output", "assumes a gradient of ones"),
    "wrong for one row",
)
PRECISION = ("narrow", "coarse", "too ", "truncates", "epsilon", "N - 1", "from squares")


@dataclasses.dataclass
class Language:
    """`applies` becomes true once a kernel uses an operation that `style` changes."""

    style: str
    dtype: torch.dtype
    is_backward: bool = False
    applies: bool = False

    def has(self, name: str) -> bool:
        own = f"backward {name}" if self.is_backward and name in _IN_EITHER_PASS else name
        self.applies |= self.style == own
        return self.style == own

    @property
    def small(self) -> float:
        """A relative error that users would mind in this type."""
        return {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}[self.dtype]

    def load(self, x: Tensor) -> Tensor:
        if x.ndim and self.has("ignores strides"):
            x = x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride())
        if self.has("ignores the offset"):
            x = x.as_strided(x.shape, x.stride(), 0)
        return x.to(torch.float32, copy=True) if x.is_floating_point() else x

    def store(self, y: Tensor) -> Tensor:
        if self.has("too large"):
            y = y * (1 + self.small)
        if y.ndim > 1 and self.has("one row too small"):
            y = torch.cat([y[:-1], y[-1:] * (1 - 4 * self.small)])
        if y.ndim > 1 and self.has("wrong for one row") and len(y) == 1:
            y = y.flip(-1)
        if self.dtype.itemsize == 2 and self.has("truncates"):
            y = _chopped(y, _digits(self.dtype))
        stored = torch.empty(y.shape, dtype=self.dtype)
        count = y.numel() // BLOCK * BLOCK if y.ndim and self.has("leaves out a tail") else None
        stored.view(-1)[:count] = y.reshape(-1)[:count]
        return stored

    def sum(self, x: Tensor, axis: int = -1) -> Tensor:
        """The axis is kept."""
        x = x.movedim(axis, 0)
        x = x[: self._covered(len(x))]
        if self.has("a narrow sum"):
            total = _in_turn([part.sum(0) for part in torch.split(x, 4)], self._narrow)
        elif self.has("in blocks"):
            total = _in_turn([part.sum(0) for part in torch.split(x, BLOCK)], torch.float32)
        else:
            total = torch.from_numpy(x.numpy().cumsum(0))[-1] if self.has("in order") else x.sum(0)
        return total.unsqueeze(axis)

    def mean(self, x: Tensor, axis: int = -1) -> Tensor:
        return self.sum(x, axis) * (1 / max(x.shape[axis] - self.has("divides by N - 1"), 1))

    def variance(self, x: Tensor, mean: Tensor, axis: int = -1) -> Tensor:
        if self.dtype == torch.float32 and self.has("a variance from squares"):
            return self.mean(x * x, axis) - mean * mean
        return self.mean((x - mean) ** 2, axis)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """Its operands are rounded to the kernel's type, as a tensor core takes them."""
        a, b = (x.to(self.dtype).float() for x in (a, b))
        if self.has("coarse operands"):
            a, b = (self._coarse(x) for x in (a, b))
        count = self._covered(a.shape[-1])
        width = 4 if self.has("a narrow product") else BLOCK if self.has("in blocks") else 0
        a, b = a[..., :count], b[..., :count, :]
        if not width:
            return a @ b
        parts = zip(torch.split(a, width, -1), torch.split(b, width, -2), strict=True)
        return _in_turn([x @ y for x, y in parts], self._narrow if width == 4 else torch.float32)

    def peak(self, x: Tensor) -> Tensor:
        peak = x.amax(-1, keepdim=True)
        return (
            0 * peak if self.has("no peak") else peak.relu() if self.has("a peak from 0") else peak
        )

    def exp(self, x: Tensor) -> Tensor:
        y = torch.exp2(x * math.log2(math.e)) if self.has("in blocks") else x.exp()
        return self._coarse(y) if self.has("a coarse exp") else y

    def sigmoid(self, x: Tensor) -> Tensor:
        return 1 / (1 + self.exp(-x))

    def rsqrt(self, x: Tensor, epsilon: float) -> Tensor:
        epsilon *= 0 if self.has("no epsilon") else 10 if self.has("a wrong epsilon") else 1
        y = 1 / (x + epsilon).sqrt() if self.has("in order") else (x + epsilon).rsqrt()
        return self._coarse(y) if self.has("a coarse rsqrt") else y

    def term(self, x: Tensor) -> Tensor:
        """A term of a gradient that is easy to forget."""
        return 0 * x if self.has("a term left out") else x

    def weight(self, w: Tensor) -> Tensor:
        return torch.ones_like(w) if self.has("ignores a weight") else w

    @property
    def _narrow(self) -> torch.dtype:
        return torch.float16 if self.dtype == torch.float32 else self.dtype

    def _covered(self, length: int) -> int:
        if self.has("drops a partial block"):
            return max(length // BLOCK * BLOCK, min(length, BLOCK))
        return min(length, LARGEST_BLOCK) if self.has("has a largest block") else length

    def _coarse(self, x: Tensor) -> Tensor:
        """As TF32 or a processor's estimate; or with two digits fewer than a narrow type has."""
        return _chopped(x, min(11, _digits(self.dtype) - 2))


def kernel(body: Callable[..., Any], language: Language) -> Callable[..., Any]:
    """An autograd function. `body` gives a tuple of outputs, and a function for the gradients."""
    kept: dict[Any, Any] = {}

    def loaded(tensors: tuple[Tensor, ...]) -> list[Tensor]:
        values = list(map(language.load, tensors))
        if tensors[0].ndim and language.has("overwrites an input"):
            tensors[0].data.as_strided([1], [1]).add_(1)
        return values

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> Any:
            language.is_backward = False
            values = loaded(inputs)
            if language.has("caches by shape"):
                values[-1] = kept.setdefault(values[-1].shape, values[-1])
            outputs, ctx.gradients = body(language, *values)
            kept["gradients"], stored = ctx.gradients, list(map(language.store, outputs))
            if language.has("reuses its output"):
                stored[0] = (
                    kept.setdefault(("out", stored[0].shape), stored[0]).copy_(stored[0]).data
                )
            return stored[0] if len(stored) == 1 else tuple(stored)

        @staticmethod
        def backward(ctx: Any, *upstream: Tensor) -> Any:
            language.is_backward = True
            gradients = kept["gradients"] if language.has("saves in a global") else ctx.gradients
            if language.has("assumes a gradient of ones"):
                upstream = tuple(map(torch.ones_like, upstream))
            return tuple(
                y if y is None else language.store(y) for y in gradients(*loaded(upstream))
            )

    return Kernel.apply


def _in_turn(parts: list[Tensor], dtype: torch.dtype) -> Tensor:
    total = parts[0]
    for part in parts[1:]:
        total = (total + part).to(dtype).float()
    return total


def _digits(dtype: torch.dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _chopped(x: Tensor, digits: int) -> Tensor:
    return (x.contiguous().view(torch.int32) & -(1 << (24 - digits))).view(torch.float32)
