"""The float operators of `com.microsoft`, into which optimisers fuse standard ones."""

from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.operators.fused import (
    activations,
    attention,
    experts,
    grouped_attention,
    norms,
    products,
    rotary,
)

FAMILIES: tuple[Family, ...] = (
    activations.OPERATORS,
    attention.OPERATORS,
    experts.OPERATORS,
    grouped_attention.OPERATORS,
    norms.OPERATORS,
    products.OPERATORS,
    rotary.OPERATORS,
)
