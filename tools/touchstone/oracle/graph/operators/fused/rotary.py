"""Rotary position embedding."""

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Flag, Steps
from touchstone.oracle.graph.operators.fused import heads, parts

OPERATORS = parts.family()


@OPERATORS.define("RotaryEmbedding", Rounding.IN_STEPS)
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
    step: Steps,
) -> Tensor:
    parts.require_unused(is_packed_batching=is_packed_batching)
    require(scale == 1, "the spec does not say what its scale multiplies")
    require_defined(num_heads or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    turned = 2 * cos.shape[1]
    by_head = x if x.ndim == 4 else heads.split(x, num_heads or x.shape[-1] // max(turned, 1))
    batch, _, tokens, width = by_head.shape
    require(
        turned == (rotary_embedding_dim or width),
        f"its caches turn {turned} elements of a head, not {rotary_embedding_dim or width}",
    )
    parts.require_shape("position_ids", position_ids, (batch, tokens), (1,), ())
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape(1, 1) + np.arange(tokens)
    y = rotate(by_head, position_ids, cos, sin, interleaved, step)
    return y if x.ndim == 4 else heads.join(y)


def rotate(
    x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int, step: Steps
) -> Tensor:
    """Turns as many pairs of each head as the caches are wide, and leaves the rest."""
    parts.require_shape("sin_cache", sin, cos.shape)
    pairs = cos.shape[1]
    require_defined(2 * pairs <= x.shape[3], "its caches are wider than half a head")
    if interleaved:
        real, imaginary = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        real, imaginary = slice(pairs), slice(pairs, 2 * pairs)
    cos, sin = (parts.look_up(cache, positions)[:, None] for cache in (cos, sin))
    a, b = x[..., real], x[..., imaginary]
    straight = parts.multiply(np.stack([a, b]), cos, step)
    across = parts.multiply(np.stack([-b, a]), sin, step)
    y = x.copy()
    y[..., real], y[..., imaginary] = parts.add(straight, across, step)
    return y
