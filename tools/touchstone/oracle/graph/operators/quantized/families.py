"""The operators of `com.microsoft` that quantisers write."""

from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.operators.quantized import blocks

FAMILIES: tuple[Family, ...] = (blocks.OPERATORS,)
