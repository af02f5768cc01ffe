"""Arithmetic that can be dropped, merged or done ahead of time."""

from collections.abc import Sequence

import numpy as np

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value, element_of
from touchstone.hunt.graphs.operators import table
from touchstone.hunt.graphs.patterns.family import PatternFamily
from touchstone.hunt.graphs.tensors import NUMBERS, TYPES

FAMILY = PatternFamily()


@FAMILY.add(NUMBERS)
def neutral_operand(g: Builder) -> Value:
    op, neutral = g.pick("operator", ("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1), ("Pow", 1))
    x = g.Abs(g.input())
    shape = g.pick("operand", None, x.shape[-1:], (0,), (2, *x.shape))
    return g.Neg(g.op(op, x, neutral if shape is None else np.full(shape, neutral, x.dtype)))


@FAMILY.add(NUMBERS)
def reciprocal_product(g: Builder) -> Value:
    with g.exactly():
        x = g.Add(g.Abs(g.input()), 1)
    inverse = g.Reciprocal(x) if g.flag("by Reciprocal") else g.Div(1, x)
    return g.Mul(inverse, g.pick("factor", g.operand(x), x, inverse))


@FAMILY.add(NUMBERS)
def constants_in_a_row(g: Builder) -> Value:
    x = g.input()
    first, second = (
        g.pick(name, "Mul", "Add", "Div", "Max", "Min") for name in ("first", "second")
    )
    return g.op(second, g.op(first, x, 3), g.pick("operand", np.array(2, x.dtype), g.positives(1)))


@FAMILY.add(NUMBERS)
def inverse_functions(g: Builder) -> Value:
    pairs = (("Neg", "Neg"), ("Abs", "Relu"), ("Exp", "Log"), ("Floor", "Ceil"), ("Sign", "Abs"))
    inner, outer = g.pick("pair", *pairs)
    return g.op(outer, g.op(inner, g.input()))


@FAMILY.add(NUMBERS, since=9)
def negated_condition(g: Builder) -> Sequence[Value]:
    x = g.input()
    negated = g.Not(g.Less(x, 0) if g.flag("computed") else g.input(*x.shape, dtype=bool))
    chosen = [g.Where(negated, x, g.operand(x)) for _ in range(g.pick("readers", 1, 2))]
    if g.flag("as a value too"):
        chosen.append(g.Where(g.like(negated), negated, g.like(negated)))
    return chosen


@FAMILY.add(TYPES, weight=3)
def casts_in_a_row(g: Builder) -> Value:
    x = g.input()
    between = np.dtype(g.pick("between", x.dtype.name, *TYPES))
    y = g.Cast(g.Cast(x, to=element_of(between)), to=element_of(np.dtype(g.pick("to", *TYPES))))
    return g.Cast(y, to=x.element) if g.flag("back") else y


@FAMILY.add(["float16"])
def half_precision_among_casts(g: Builder) -> Value:
    """An engine with no float16 kernel adds casts of its own, and then removes some."""
    x = g.input(dtype=g.pick("from", "float32", "float16", "int32", "float64"))
    y = table.apply(g, g.Cast(x, to=element_of(g.dtype)), "Relu", "Add", "MatMul", "Floor", "Equal")
    y = g.Cast(y, to=element_of(np.dtype(g.pick("to", "float32", "float16", "int32", "bool"))))
    return g.Cast(y, to=element_of(np.dtype("float32"))) if g.flag("again") else y


@FAMILY.add(NUMBERS, weight=2)
def twins(g: Builder) -> Sequence[Value]:
    """Two nodes that are alike, or nearly, on one input."""
    x = g.input()
    name = g.pick("twin", "ReduceSum", "Slice", "LeakyRelu", "Clip", "Pad", "TopK", "If", "Dropout")
    return [g.Identity(table.OPERATORS[name].apply(g, x)) for _ in range(2)]


@FAMILY.add(NUMBERS)
def equal_constants(g: Builder) -> Sequence[Value]:
    x = g.input()
    return g.Mul(g.Add(x, 2), 2), g.Sub(g.input(dtype=g.pick("other", *NUMBERS)), 2)


@FAMILY.add()
def signed_zeros(g: Builder) -> Sequence[Value]:
    """0 and -0 compare equal, and yet a division tells them apart."""
    x = g.graph.input(g.positives(4))
    op = g.pick("operator", "Mul", "LeakyRelu")
    with g.exactly():
        zeros = [
            g.Mul(x, zero) if op == "Mul" else g.LeakyRelu(g.Neg(x), alpha=zero)
            for zero in (0.0, -0.0)
        ]
        return [g.Div(x, zero) for zero in zeros]


@FAMILY.add(NUMBERS, weight=2)
def constant_subgraph(g: Builder) -> Sequence[Value]:
    operator = g.pick("operator", *table.OPERATORS.values())
    like = operator.new_input(g)
    y = operator.apply(g, g.graph.constant(g.weights(*like.shape, dtype=like.dtype)))
    return g.Identity(y), g.Identity(like)


@FAMILY.add(TYPES)
def idle_node(g: Builder) -> Sequence[Value]:
    x = g.input()
    x = x if g.flag("of an input") else g.Transpose(x)
    y = table.apply(
        g, x, "Identity", "Dropout", "Expand", "Slice", "Cast", "Reshape", "Tile", "Pad"
    )
    return [y if g.flag("as an output") else g.Transpose(y), *[g.Identity(x)] * g.flag("twin")]


@FAMILY.add(["int64"])
def encoders_in_a_row(g: Builder) -> Value:
    x = g.input()
    is_float = g.flag("through floats")
    kind, middle = ("floats", [5.0, 6.0, 7.0]) if is_float else ("int64s", [5, 6, 7])
    default = {f"default_{kind[:-1]}": g.pick("default", None, middle[0], middle[0] * 9)}
    y = g.LabelEncoder(x, keys_int64s=[0, 1, 2], **{f"values_{kind}": middle}, **default)
    keys = g.pick("keys", middle, middle[::-1], [middle[0], -1, 0] if not is_float else middle)
    last = g.pick("last default", None, 3)
    return g.LabelEncoder(y, **{f"keys_{kind}": keys}, values_int64s=[7, 8, 9], default_int64=last)
