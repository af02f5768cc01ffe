"""Every pattern, by name."""

from touchstone.hunt.graphs.patterns import (
    activations,
    algebra,
    convolutions,
    layouts,
    norms,
    products,
    quantized,
)

PATTERNS = {
    name: pattern
    for module in (algebra, activations, norms, products, convolutions, layouts, quantized)
    for name, pattern in module.FAMILY.items()
}
