"""How a constant of the converted model differs from the original's, by more than its rounding."""

import dataclasses
import math
from typing import Any

import numpy as np
import onnx

from touchstone.conversions import fidelity
from touchstone.conversions.layers import LAYER, LayeredGraph
from touchstone.numerics.floats import DType, finite, precision
from touchstone.numerics.values import Tensor, is_float
from touchstone.oracle.graph.operators.quantization import dequantize_linear
from touchstone.oracle.graph.protos import read_tensor

_HALF = np.dtype(np.float16)
_LEAST_CLAMP = 1e4  # Older converters clamp to this, and newer ones to float16's largest.


@dataclasses.dataclass(frozen=True)
class Constant:
    """Real values, the type that they are stored in, and a quantiser's step for each."""

    values: Tensor
    dtype: DType
    steps: Tensor | float = 0


@dataclasses.dataclass(frozen=True)
class ConstantDifference:
    """How a constant differs, in words that follow "which".

    If all the values that differ are too large or too small for a type, `clamped_to` is that type.
    """

    words: str
    clamped_to: DType | None = None


def find(graph: LayeredGraph, name: str) -> Constant | None:
    """Numbers that are stored, seen through the nodes that only convert them."""
    node = graph.nodes[graph.maker[name]] if name in graph.maker else onnx.NodeProto()
    stored = node.attribute[0].t if node.op_type == "Constant" else graph.stored.get(name)
    if stored and stored.data_type:
        values = read_tensor(stored)
        return None if values.dtype.kind in "Oc" else Constant(values.astype(float), values.dtype)
    if node.op_type in ("Cast", "Identity", "Reshape"):
        return find(graph, node.input[0])
    if node.op_type != "DequantizeLinear":
        return None
    parts = [part for each in node.input if (part := find(graph, each))]
    if len(parts) != len(node.input):
        return None
    codes, *levels = (part.values for part in parts)
    layout: dict[str, Any] = {each.name: each.i for each in node.attribute}
    step = precision(parts[0].dtype).ulp(codes) if is_float(parts[0].dtype) else 1
    values, above = (dequantize_linear(x, *levels, **layout) for x in (codes, codes + step))
    return Constant(np.asarray(values), parts[1].dtype, np.abs(above - values).ravel())


def difference(original: Constant, converted: Constant) -> ConstantDifference | None:
    """How two constants differ. None if they do not, or if they cannot be compared."""
    a, b = original.values.ravel(), converted.values.ravel()
    if a.size != b.size or is_float(original.dtype) != is_float(converted.dtype):
        return None
    if not (is_wrong := _are_apart(a, converted)).any():
        return None
    if original.values.ndim > 1 and not _are_apart(original.values.swapaxes(0, 1), converted).any():
        is_square = original.values.shape == converted.values.shape
        return ConstantDifference("is the original's, transposed") if is_square else None
    if a.size > 1 and not b.any():
        return ConstantDifference("is all zeros, unlike the original's")
    gain = fidelity.gain(a, b) if a.size > 1 else None
    at = int(np.argmax(np.where(is_wrong, np.abs(fidelity.errors(a, b)), 0)))
    if gain is not None and is_wrong.mean() > 0.5:
        return ConstantDifference(f"is {gain:.6g} times the original's")
    narrow = (
        converted.dtype if is_float(converted.dtype) and converted.dtype.itemsize < 4 else _HALF
    )
    ours, theirs = np.abs(a[is_wrong]), np.abs(b[is_wrong])
    is_small = np.maximum(ours, theirs) < precision(narrow).smallest_normal
    is_out_of_range = (is_small | ((ours > theirs) & (theirs >= _LEAST_CLAMP))).all()
    is_cut = is_out_of_range or (a.size > 1 and (theirs == np.abs(b).max()).all())
    count = f", and differs in {ours.size} of {a.size} elements" * (a.size > 1)
    verb = "is clamped to" if is_cut else "holds"
    return ConstantDifference(
        f"{verb} {b[at]:.6g}, where the original has {a[at]:.6g}{count}",
        narrow if is_out_of_range and is_float(converted.dtype) else None,
    )


def _are_apart(original: Tensor, converted: Constant) -> Tensor:
    a = original.ravel()
    errors = np.abs(fidelity.errors(a, converted.values.ravel()))
    if not is_float(converted.dtype):
        return np.asarray(errors > 0)
    # Among weights some are always too small for their type, and that does no harm.
    usual = fidelity.signal(a) / math.sqrt(a.size) if a.size >= LAYER else 0
    rounding = precision(converted.dtype).epsilon * np.maximum(np.abs(finite(a)), usual)
    return np.asarray(errors > rounding + converted.steps)
