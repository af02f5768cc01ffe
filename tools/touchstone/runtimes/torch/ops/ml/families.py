"""The operators of `ai.onnx.ml`, which classical models are made of."""

from touchstone.runtimes.torch.ops.ml import (  # noqa: F401 (importing registers them)
    lookups,
    preprocessing,
    trees,
    vectors,
)
