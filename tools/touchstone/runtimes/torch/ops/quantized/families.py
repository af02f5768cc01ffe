"""The operators of `com.microsoft` that quantisers write."""

from touchstone.runtimes.torch.ops.quantized import (  # noqa: F401 (importing registers them)
    layers,
    low_bit,
    wrapped,
)
