"""What every form of attention does once it has its queries, keys and values, head by head."""

import math

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.family import Steps

# A mask's fill need not fit float16, so kernels add it in this type.
_MASKING_TYPE = np.dtype(np.float32)


def split(x: Tensor, heads: int) -> Tensor:
    """From (batch, tokens, heads * width) to (batch, heads, tokens, width)."""
    require_defined(
        x.ndim == 3 and heads > 0 and x.shape[2] % heads == 0,
        f"shape {x.shape} does not hold {heads} heads",
    )
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def join(x: Tensor) -> Tensor:
    batch, heads, tokens, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * width)


def score(q: Tensor, k: Tensor, scale: float, step: Steps) -> Tensor:
    """Each query against each key. A scale of 0 stands for the usual one."""
    require_defined(len(q) == len(k), "the queries and the keys differ in their batch size")
    factor = scale or 1 / math.sqrt(q.shape[3])
    scores: Tensor = step(Rounding.PRODUCT, lambda q, k: q @ k.mT * factor, q, _for_each_head(k, q))
    return scores


def mix(
    scores: Tensor, v: Tensor, mask: Tensor | None, step: Steps, sinks: Tensor | None = None
) -> Tensor:
    """The values, weighted by the softmax of the scores, with their heads joined.

    Args:
        mask: Is added to the scores.
        sinks: For each head, the score of one more key, whose value is zero.
    """
    keys = scores.shape[3]
    if mask is not None:
        mask = np.broadcast_to(mask, scores.shape)
        scores = step(Rounding.ARITHMETIC, np.add, scores, mask, dtype=_MASKING_TYPE)
    if sinks is not None:
        column = np.broadcast_to(sinks.reshape(-1, 1, 1), (*scores.shape[:3], 1))
        scores = np.concatenate([scores, column], 3)
    weights = step(Rounding.SOFTMAX, softmax, scores)[..., :keys]
    return join(step(Rounding.PRODUCT, np.matmul, weights, _for_each_head(v, scores)))


def softmax(x: Tensor) -> Tensor:
    return reference.run("Softmax", 13, x, axis=-1)


def _for_each_head(x: Tensor, like: Tensor) -> Tensor:
    """Neighbouring heads of queries may share one of keys and values."""
    return x if x.shape[1] == like.shape[1] else x.repeat(like.shape[1] // x.shape[1], 1)
