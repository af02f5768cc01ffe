"""The operators of `com.microsoft` that quantisers write."""

from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.operators.quantized import (
    blocks,
    experts,
    products,
    qlinear,
    recurrent,
    transformers,
)

FAMILIES: tuple[Family, ...] = (
    blocks.OPERATORS,
    experts.OPERATORS,
    products.OPERATORS,
    qlinear.OPERATORS,
    recurrent.OPERATORS,
    transformers.OPERATORS,
)
