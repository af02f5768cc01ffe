"""What MatMulNBits' `accuracy_level` allows: a backend may round the activations, or may not.

So the right answer is the exact product, and the rounding is an error of a stated size.
"""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np
import onnx

from touchstone.numerics.floats import DType, finite, precision
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import once_per_weights

INT8 = 4
_FLOATS = {2: np.dtype(np.float16), 3: np.dtype(ml_dtypes.bfloat16)}
COARSE = {**{level: dtype.name for level, dtype in _FLOATS.items()}, INT8: "int8"}

# Fewer results than this could show a pattern by chance.
_FEWEST = 8
# How far float32 may move an activation that has been scaled to at most 127.
_TIE = 127 * 2.0**-21
_MOST_TIES = 4096


def coarseness(node: onnx.NodeProto) -> str | None:
    level = next((each.i for each in node.attribute if each.name == "accuracy_level"), 0)
    if level not in COARSE:
        return None
    return f"accuracy_level={level} lets a backend round the activations to {COARSE[level]}"


def deviation(a: Tensor, weights: Tensor, level: int, block_size: int) -> Tensor:
    """The standard deviation of each element's error in `a @ weights.T`, at a coarse `level`."""
    a = finite(a)
    if level == INT8:
        step = int8_steps(a, block_size)
        rounded = np.rint(a / np.where(step == 0, 1, step)) * step
        variance = step[..., ::block_size] ** 2 / 12 @ _block_energies(weights, block_size).T
    else:
        limits = precision(_FLOATS[level])
        step = limits.ulp(a)
        rounded = np.rint(a / step) * step
        # Such a kernel rounds its weights and its result to the same type.
        variance = step**2 * (a != 0) / 4 @ _block_energies(weights, 1).T
    # Biased errors do not cancel. They arise when an outlier rounds its neighbours to zero.
    bias = (rounded - a) @ weights.T
    return np.asarray(np.sqrt(variance + (bias / 3) ** 2))


def int8_steps(a: Tensor, block_size: int) -> Tensor:
    """For each activation, the step that puts the largest of its block at 127."""
    peaks = np.maximum.reduceat(np.abs(a), np.arange(0, a.shape[-1], block_size), axis=-1)
    return np.repeat(peaks / 127, block_size, axis=-1)[..., : a.shape[-1]]


def is_unrounded(y: Tensor, exact: Tensor, dtype: DType) -> bool:
    """Whether a backend's result is too near the exact one to come of rounded activations."""
    share = max(precision(dtype).epsilon / 3, 2.0**-20)
    return y.size >= _FEWEST and bool(np.linalg.norm(y - exact) <= share * np.linalg.norm(exact))


def as_rounded(
    a: Tensor, y: Tensor, product: Callable[[Tensor], Tensor], block_size: int
) -> Tensor | None:
    """`a` as a backend rounded it on the way to `y`, or None unless it rounded by `int8_steps`.

    That rounding leaves its own pattern of errors in `y`, which a fault adds to but does not erase.
    """
    if y.size < _FEWEST or not (np.isfinite(a).all() and np.isfinite(y).all()):
        return None
    rows, y = a.reshape(-1, a.shape[-1]), y.reshape(-1, y.shape[-1])
    step = int8_steps(rows, block_size)
    scaled = rows / np.where(step == 0, 1, step)
    rounded, remainder = np.rint(scaled) * step, scaled - np.rint(scaled)

    # The result also shows which way each near tie fell, if a row has few of them.
    row, column = np.nonzero(np.abs(remainder) > 0.5 - _TIE)
    if len(row) > _MOST_TIES or np.bincount(row).max(initial=0) > y.shape[1] / 2:
        return None
    jumps = np.zeros((len(row) + 1, rows.shape[1]))
    jumps[range(len(row)), column] = (np.sign(remainder) * step)[row, column]
    effects, residue = product(jumps), y - product(rounded)
    for each in np.unique(row):
        (ties,) = np.nonzero(row == each)
        shares = np.linalg.lstsq((effects[ties] - effects[-1]).T, residue[each])[0]
        rounded[each] += (shares > 0.5) @ jumps[ties]

    # Blocks count alike, since every way to round agrees on the block that holds an outlier.
    usual = np.quantile(step[step > 0], 0.25) if step.any() else 1
    probe = product((rounded - rows) / np.maximum(step, usual) ** 2 * usual) - effects[-1]
    coarse = product(rounded)
    whole, missing = np.sum((coarse - product(rows)) * probe), (coarse - y) * probe
    # At least three quarters of the pattern must show, and four times what chance would give.
    is_shown = whole - missing.sum() > max(0.75 * whole, 4 * float(np.linalg.norm(missing)))
    return rounded.reshape(a.shape) if whole > 0 and is_shown else None


@once_per_weights
def _block_energies(weights: Tensor, block_size: int) -> Tensor:
    starts = block_size * np.arange(math.ceil(weights.shape[1] / block_size))
    return np.add.reduceat(weights**2, starts, axis=1)
