"""The rounding, the domain and the range of each ATen operator that `fused` does not expand."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from touchstone.numerics.operation import (
    DIVISOR,
    MAGNITUDE,
    NOT_NEGATIVE,
    NOT_ZERO,
    PROBABILITY,
    UNIT,
    Domain,
    Rounding,
    by_name,
    power_domain,
)

# Their results hold no data, or constants that torch rounds once and for all.
CONSTANTS = frozenset(
    """
    eye full full_like new_full new_ones new_zeros ones ones_like scalar_tensor zeros zeros_like
    """.split()  # noqa: SIM905
)
UNINITIALISED = frozenset(
    {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
)

_ROUNDING = by_name(
    {
        Rounding.EXACT: """
            _unsafe_index abs adaptive_max_pool2d adaptive_max_pool3d alias_copy amax amin aminmax
            block_diag cat channel_shuffle clamp clamp_max clamp_min clone constant_pad_nd copysign
            cummax cummin diag_embed diagonal_copy diagonal_scatter embedding expand_copy fill flip
            fmax fmin fractional_max_pool2d fractional_max_pool3d gather hardtanh im2col index
            index_copy index_fill index_select kthvalue masked_fill masked_scatter masked_select
            max max_pool2d_with_indices max_pool3d_with_indices max_unpool2d max_unpool3d maximum
            median min minimum mode nan_to_num nanmedian native_channel_shuffle native_dropout neg
            permute_copy pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
            reflection_pad3d relu repeat replication_pad1d replication_pad2d replication_pad3d roll
            rot90 select_copy select_scatter slice_copy slice_scatter sort split_with_sizes_copy
            squeeze_copy stack t_copy take topk transpose_copy tril triu unbind_copy unfold_copy
            unsqueeze_copy upsample_nearest1d upsample_nearest2d upsample_nearest3d
            _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
            view_copy where zero _unique2 unique_dim unique_consecutive diagonal_backward
            select_backward slice_backward
        """,
        Rounding.ARITHMETIC: """
            _prelu_kernel add reciprocal rrelu_with_noise rsub softshrink sqrt sub
        """,
        Rounding.SCALING: "div mul",
        Rounding.SUM: """
            _adaptive_avg_pool2d _adaptive_avg_pool3d _embedding_bag _embedding_bag_forward_only
            adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d col2im cumprod cumsum
            index_add linalg_vector_norm mean nansum nll_loss_forward nll_loss2d_forward norm prod
            scatter_add sum trace _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
            adaptive_max_pool2d_backward adaptive_max_pool3d_backward avg_pool2d_backward
            avg_pool3d_backward embedding_dense_backward unfold_backward
        """,
        Rounding.PRODUCT: """
            _convolution _grouped_mm _trilinear addbmm addcdiv addcmul addmm addmv addr baddbmm bmm
            convolution dot mm mv vdot
        """,
        Rounding.FUNCTION: """
            acos acosh asin asinh atan atan2 atanh cos cosh erf exp exp2 hypot log log10 log2 pow
            rsqrt sin sinh tan tanh xlogy
        """,
        Rounding.OFFSET: "erfc expm1 log1p log_sigmoid_forward logaddexp logit sigmoid",
        Rounding.INTERPOLATION: """
            _upsample_bicubic2d_aa _upsample_bilinear2d_aa upsample_bicubic2d upsample_bilinear2d
            upsample_linear1d upsample_trilinear3d
        """,
        Rounding.STEP: """
            ceil eq floor floor_divide ge gt heaviside histc le lt ne round sign trunc
            fake_quantize_per_channel_affine_cachemask fake_quantize_per_tensor_affine_cachemask
        """,
        Rounding.JUMP: """
            fmod frac hardshrink remainder threshold hardshrink_backward hardsigmoid_backward
            hardtanh_backward leaky_relu_backward softshrink_backward threshold_backward
        """,
    }
)
_DOMAINS = by_name(
    {
        NOT_NEGATIVE: "log log10 log2 rsqrt sqrt",
        NOT_ZERO: "reciprocal",
        DIVISOR: "div",
        Domain(-1): "log1p",
        Domain(-1, 1): "acos asin atanh",
        Domain(0, 1): "logit",
        Domain(1): "acosh",
        Domain(0, operand=1): "xlogy",
    }
)
BOUNDS = by_name(
    {
        PROBABILITY: "_safe_softmax _softmax hardsigmoid sigmoid",
        UNIT: "cos erf sin tanh",
        MAGNITUDE: "abs exp linalg_vector_norm relu softplus sqrt",
        (-math.inf, 0.0): "_log_softmax",
    }
)
# Their results hold values of their first operand, and so keep to its bounds.
COPIES = frozenset({"_to_copy", "clone", "flip", "gather", "index", "index_select", "repeat"})


def domain_of(name: str, arguments: Mapping[str, Any]) -> Domain | None:
    if name == "pow" and isinstance(arguments["exponent"], int | float):
        return power_domain(np.asarray(arguments["exponent"]))
    return NOT_NEGATIVE if name == "pow" else _DOMAINS.get(name)


def rounding_of(name: str, arguments: Mapping[str, Any]) -> Rounding:
    """The kind of the operator `name`, without its in-place underscore, on these arguments."""
    match name:
        case "div" if arguments.get("rounding_mode"):
            return Rounding.STEP
        case "pow" if isinstance(arguments["exponent"], int | float) and arguments["exponent"] == 2:
            return Rounding.ARITHMETIC
        case "index_put" | "put" | "scatter":
            accumulates = arguments.get("accumulate") or arguments.get("reduce")
            return Rounding.SUM if accumulates else Rounding.EXACT
        case "add" | "sub" | "rsub" if arguments.get("alpha", 1) != 1:
            return Rounding.GENERAL
    return _ROUNDING.get(name, Rounding.GENERAL)
