"""The float operators of `com.microsoft`, into which optimisers fuse standard ones."""

from touchstone.oracle.graph.operators.family import Family

FAMILIES: tuple[Family, ...] = ()
