"""Quantise and dequantise nodes, as quantisers write them and as they might."""

import dataclasses
from typing import Self

import numpy as np

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.numerics.values import Tensor

# Without VNNI, x86's products of wider weights saturate, which every engine documents.
_LARGEST_WEIGHT = 63
_SINCE = {"uint8": 10, "int8": 10, "uint16": 21, "int16": 21}


@dataclasses.dataclass(frozen=True)
class Grid:
    """A scale and a zero point: one of each, or one for each place along `axis`."""

    scale: Tensor
    zero: Tensor | None
    axis: int | None = None

    @classmethod
    def pick(cls, g: Builder, x: Value, scale: float = 0.03, usual: str = "") -> Self:
        """By default its type is the one that the other grids of the pattern have."""
        types = [name for name, opset in _SINCE.items() if opset <= g.opset]
        usual = usual or g.pick("integers", *types)
        with g.scope("grid"):
            dtype = np.dtype(g.seldom("type", usual, *(t for t in types if t != usual)))
            limits = np.iinfo(dtype)
            middle = (limits.min + limits.max + 1) // 2
            zero = g.pick("zero point", middle, middle + 9, limits.min, limits.max, None)
            scale *= g.pick("scale", 1, 0.31, 3.7)
            axis = None
            if g.opset >= 13 and x.rank and g.flag("per axis"):
                axis = g.axis(x)
            shape = () if axis is None else (x.shape[axis],)
            scales = scale * (g.positives(*shape, dtype="float64") if shape else np.ones(()))
            zeros = None if zero is None else np.full(shape, zero, dtype)
            return cls(np.asarray(scales).astype(x.dtype), zeros, axis)

    def quantize(self, g: Builder, x: Value) -> Value:
        return self._apply(g, "QuantizeLinear", x)

    def dequantize(self, g: Builder, x: Value | Tensor) -> Value:
        return self._apply(g, "DequantizeLinear", x)

    def round(self, g: Builder, x: Value) -> Value:
        return self.dequantize(g, self.quantize(g, x))

    def _apply(self, g: Builder, op_type: str, x: Value | Tensor) -> Value:
        zero = None if self.zero is None else g.graph.constant(self.zero)
        return g.op(op_type, x, g.graph.constant(self.scale), zero, axis=self.axis)


def rounded(g: Builder, x: Value, scale: float = 0.03) -> Value:
    return Grid.pick(g, x, scale).round(g, x)


def codes(g: Builder, *shape: int, dtype: str = "int8") -> Tensor:
    low = 0 if dtype.startswith("u") else -_LARGEST_WEIGHT
    return np.asarray(g.rng("codes").integers(low, _LARGEST_WEIGHT + 1, shape)).astype(dtype)


def weights(g: Builder, *shape: int, axis: int) -> tuple[Value, Grid]:
    """Dequantised weights, whose output channels lie along `axis`."""
    with g.scope("weights"):
        dtype = g.pick("type", "int8", "uint8")
        along = g.pick("axis", None, axis, *(a for a in range(len(shape)) if a != axis))
        each = () if along is None else (shape[along],)
        zero = g.pick("zero point", np.zeros(each, dtype), codes(g, *each, dtype=dtype) // 4, None)
        grid = Grid(np.asarray(g.positives(*each) / 64).astype(g.dtype), zero, along)
        return grid.dequantize(g, codes(g, *shape, dtype=dtype)), grid
