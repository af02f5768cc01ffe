"""The operators of `com.microsoft` that quantisers write."""

from touchstone.oracle.graph.operators.family import Family

FAMILIES: tuple[Family, ...] = ()
