"""Every operator that a random graph is grown from, by name."""

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators import (
    control,
    elementwise,
    indexing,
    layers,
    quantized,
    reductions,
    shapes,
    windows,
)
from touchstone.hunt.graphs.operators.family import RandomOperator

OPERATORS: dict[str, RandomOperator] = {
    operator.name: operator
    for module in (elementwise, reductions, shapes, indexing, windows, layers, control, quantized)
    for operator in module.FAMILY
}


def apply(g: Builder, x: Value, *names: str) -> Value:
    """One of those operators, with all of its knobs."""
    return OPERATORS[g.pick("operator", *names) if names[1:] else names[0]].apply(g, x)
