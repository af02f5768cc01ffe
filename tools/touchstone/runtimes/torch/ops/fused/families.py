"""The float operators of `com.microsoft`, into which optimisers fuse standard ones."""

from touchstone.runtimes.torch.ops.fused import (  # noqa: F401 (importing a family registers it)
    activations,
    attention,
    decoding,
    experts,
    norms,
    products,
)
