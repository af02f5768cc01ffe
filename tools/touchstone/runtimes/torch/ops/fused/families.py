"""The float operators of `com.microsoft`, into which optimisers fuse standard ones."""

from touchstone.runtimes.torch.ops.fused import attention  # noqa: F401 (importing registers it)
