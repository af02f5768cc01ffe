"""The operators of `com.microsoft` that quantisers write."""

from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.operators.quantized import (
    blocks,
    products,
    qlinear,
    recurrent,
    transformers,
)

FAMILIES: tuple[Family, ...] = (
    blocks.OPERATORS,
    products.OPERATORS,
    qlinear.OPERATORS,
    recurrent.OPERATORS,
    transformers.OPERATORS,
)
