"""Faults seen in ExecuTorch, each with its right value."""

import numpy as np
import torch
from torch.nn import functional

from touchstone.authoring import Suite

suite = Suite(adapt=True)

# The result has the sign of the divisor. The portable kernel gives that of the dividend.
suite.torch(
    "remainder_int64",
    lambda: lambda x: torch.remainder(x, 3),
    {"x": np.array([-7, 7, -1, 5], np.int64)},
    known={"output": [2, 1, 2, 2]},
)

# The portable kernel takes the variance as the mean square less the squared mean, which cancels.
suite.torch(
    "layer_norm_large_mean",
    lambda: lambda x: functional.layer_norm(x, (3,)),
    {"x": [10000.0, 10001.0, 10002.0]},
    known={"output": [-1.2247357, 0, 1.2247357]},
)

# XNNPACK goes by the ratio of the sizes, 4 to 3, and not by the scale.
suite.torch(
    "bilinear_scale_factor",
    lambda: lambda x: functional.interpolate(x, scale_factor=(1, 1.5), mode="bilinear"),
    {"x": [[[[0.0, 3.0, 6.0]]]]},
    known={"output": [[[[0, 1.5, 3.5, 5.5]]]]},
)

# XNNPACK computes the exact Gelu in its place.
suite.torch(
    "gelu_tanh",
    lambda: lambda x: functional.gelu(x, approximate="tanh"),
    {"x": [-2.5, 1.0]},
    known={"output": [-0.015084266, 0.841192]},
)
