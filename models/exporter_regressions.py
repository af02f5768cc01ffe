"""Faults of torch's exporter. Every ONNX backend agrees on these, and all of them are wrong."""

import numpy as np
from torch.nn import functional

from touchstone.authoring import Suite, exports_wrong_values

suite = Suite(adapt=True)

suite.torch(
    "torch_avgpool_divisor",
    lambda: lambda x: functional.avg_pool2d(x, 2, divisor_override=1),
    {"x": np.arange(8, dtype=np.float32).reshape(1, 1, 2, 4)},
    known={"output": [[[[10, 18]]]]},
    gaps={
        "dynamo": exports_wrong_values(
            r"is (2\.5, expected 10|4\.5, expected 18)\.0",
            "The exporter drops divisor_override, so sums become means.",
            "https://github.com/pytorch/pytorch/issues/105349",
        )
    },
)
suite.torch(
    "torch_tiny_epsilon",
    lambda: lambda x: x / (x + 1e-9),
    {"x": [0.0, 1e-9, 1.0]},
    known={"output": [0, 0.5, 1]},
    gaps={
        "dynamo": exports_wrong_values(
            r"is nan, expected 0\.0",
            "The exporter's optimiser takes 1e-9 for zero, and writes x / x.",
        )
    },
)
