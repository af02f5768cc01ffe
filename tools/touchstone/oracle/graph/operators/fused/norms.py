"""Normalisations, with the sums and the look-ups that come before them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.numerics import steps
from touchstone.numerics.floats import DType
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import normalization
from touchstone.oracle.graph.operators.checks import require_precision
from touchstone.oracle.graph.operators.family import IN_STEPS, NodeCall
from touchstone.oracle.graph.operators.fused import parts
from touchstone.oracle.graph.protos import dtype_of

OPERATORS = parts.family()

_Types = Sequence[DType | None]
_FLOAT32 = np.dtype(np.float32)
_BERT_EPSILON, _EPSILON = float(np.float32(1e-12)), float(np.float32(1e-5))


@dataclasses.dataclass(frozen=True)
class Norm:
    """A node's normalisation. Unless it is `centred`, it takes the mean to be 0."""

    epsilon: float
    step: Steps
    centred: bool = True

    def __call__(
        self, x: Tensor, scale: Tensor, bias: Tensor | None, axis: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Normalises the axes from `axis` on. Also gives the mean and the inverse deviation."""
        y, mean, _, inverse = normalization.from_axis(
            x, axis, self.epsilon, scale, bias, self.step, centred=self.centred
        )
        return y, mean, inverse

    def of_rows(
        self, x: Tensor, gamma: Tensor, beta: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        parts.require_shape("gamma", gamma, x.shape[-1:])
        parts.require_shape("beta", beta, x.shape[-1:])
        return self(x, gamma, beta, -1)


def _like_scale(inputs: _Types, attributes: Mapping[str, Any]) -> _Types:
    return [inputs[1], dtype_of(attributes.get("stash_type", onnx.TensorProto.FLOAT))]


@OPERATORS.define("LayerNormalization", IN_STEPS, domain="", types=_like_scale)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = onnx.TensorProto.FLOAT,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, Tensor, Tensor]:
    """The form that optimisers write before opset 17. The input and scale may differ in type."""
    require_precision(stash_type, call.input_dtypes[0])
    return Norm(epsilon, step)(x, scale, bias, axis)


@OPERATORS.define("SimplifiedLayerNormalization", IN_STEPS, domain="", types=_like_scale)
def simplified_layer_normalization(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = onnx.TensorProto.FLOAT,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, Tensor]:
    require_precision(stash_type, call.input_dtypes[0])
    y, _, inverse = Norm(epsilon, step, centred=False)(x, scale, None, axis)
    return y, inverse


def _with_statistics(inputs: _Types, attributes: Mapping[str, Any]) -> _Types:
    return [inputs[0], _FLOAT32, _FLOAT32, inputs[0]]


def _skip_sum(x: Tensor, skip: Tensor, bias: Tensor | None, step: Steps) -> Tensor:
    require_defined(x.ndim in (2, 3), f"its input has rank {x.ndim}, not 2 or 3")
    parts.require_shape("skip", skip, x.shape, x.shape[-2:], (1, *x.shape[-2:]))
    parts.require_shape("the bias", bias, x.shape[-1:])
    return parts.total([x, skip.reshape(skip.shape[-x.ndim :]), bias], step)


@OPERATORS.define("SkipLayerNormalization", IN_STEPS, types=_with_statistics)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, ...]:
    total = _skip_sum(x, skip, bias, step)
    return *Norm(epsilon, step).of_rows(total, gamma, beta), total


@OPERATORS.define("SkipSimplifiedLayerNormalization", IN_STEPS, types=_with_statistics)
def skip_simplified_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, ...]:
    total = _skip_sum(x, skip, bias, step)
    return *Norm(epsilon, step, centred=False).of_rows(total, gamma), total


def _like_embedding(inputs: _Types, attributes: Mapping[str, Any]) -> _Types:
    return [inputs[2], np.dtype(np.int32), inputs[2]]


@OPERATORS.define("EmbedLayerNormalization", IN_STEPS, types=_like_embedding)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    mask_index_type: int = 1,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, ...]:
    del mask_index_type  # It serves only shape inference.
    _, tokens = ids.shape
    parts.require_shape("segment_ids", segment_ids, ids.shape)
    parts.require_shape("the mask", mask, ids.shape)
    parts.require_shape("position_ids", position_ids, ids.shape, (1, tokens))
    require_defined(
        (segment_ids is None) == (segments is None), "segment ids and their table go together"
    )
    terms = [
        parts.look_up(words, ids),
        parts.look_up(positions, np.arange(tokens) if position_ids is None else position_ids),
    ]
    if segments is not None and segment_ids is not None:
        terms.append(parts.look_up(segments, segment_ids))
    total = parts.total(terms, step)
    lengths = np.zeros(len(ids), np.int32) if mask is None else _lengths(mask)
    return Norm(epsilon, step).of_rows(total, gamma, beta)[0], lengths, total


def _lengths(mask: Tensor) -> Tensor:
    ones: Tensor = (mask == 1).sum(1)
    require(
        (ones == (mask != 0).cumprod(1).sum(1)).all(),
        "its mask is not ones and then zeros, so the spec gives mask_index two meanings",
    )
    return ones


@OPERATORS.define("GroupNorm", IN_STEPS)
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = _EPSILON,
    call: NodeCall,
    step: Steps,
) -> Any:
    require_defined(x.ndim == 4, f"its input has rank {x.ndim}, not 4")
    require(activation in (0, 1), f"activation {activation} is not implemented")
    first = np.moveaxis(x, 3, 1) if channels_last else x
    channels = first.shape[1]
    require_defined(groups > 0 and channels % groups == 0, "its groups are not of one size")
    parts.require_shape("gamma", gamma, (channels,))
    parts.require_shape("beta", beta, (channels,))
    grouped = first.reshape(len(x), groups, channels // groups, -1)
    gamma, beta = gamma.reshape(groups, -1, 1), beta.reshape(groups, -1, 1)
    y = Norm(epsilon, step)(grouped, gamma, beta, 2)[0].reshape(first.shape)
    y = steps.swish(y, step) if activation else y
    return np.moveaxis(y, 1, 3) if channels_last else y


@OPERATORS.define("SkipGroupNorm", IN_STEPS)
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = _EPSILON,
    call: NodeCall,
    step: Steps,
) -> tuple[Tensor, Tensor]:
    require(channels_last, "the spec gives skip no layout with channels first")
    batch, _, _, channels = x.shape
    parts.require_shape("skip", skip, x.shape, (batch, 1, 1, channels), (batch, channels))
    parts.require_shape("the bias", bias, (channels,))
    total = parts.total([x, skip[:, None, None] if skip.ndim == 2 else skip, bias], step)
    y = group_norm(
        total,
        gamma,
        beta,
        activation=activation,
        groups=groups,
        epsilon=epsilon,
        call=call,
        step=step,
    )
    return y, total
