"""The float operators of `com.microsoft`, into which optimisers fuse standard ones."""

from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.operators.fused import attention

FAMILIES: tuple[Family, ...] = (attention.OPERATORS,)
