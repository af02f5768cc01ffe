"""Matrix products, and what is folded into them."""

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators import table
from touchstone.hunt.graphs.patterns.activations import any_activation
from touchstone.hunt.graphs.patterns.family import PatternFamily
from touchstone.hunt.graphs.tensors import NUMBERS

FAMILY = PatternFamily()


@FAMILY.add(NUMBERS, weight=3)
def product_and_bias(g: Builder) -> Value:
    y = table.apply(g, g.input(ranks=(2, 3, 1, 4)), "MatMul")
    y = g.Add(y, g.like(y) if g.flag("residual") else g.beside(y))
    return any_activation(g, y) if g.flag("activated") else y


@FAMILY.add(NUMBERS, weight=3)
def scaled_product(g: Builder) -> Value:
    def scaled(x: Value, where: str) -> Value:
        if where not in places:
            return x
        return g.op(g.pick("by", "Mul", "Div"), x, g.pick("factor", 3, 0.5, 1000))

    places = g.pick("scaled", ["after"], ["left"], ["right"], ["left", "right", "after"])
    x = g.input(ranks=(2, 3, 1))
    right = g.input(*g.pick("right", (x.shape[-1], 4), x.shape[-1:], (1, x.shape[-1], 4)))
    return scaled(g.MatMul(scaled(x, "left"), scaled(right, "right")), "after")


@FAMILY.add(NUMBERS, weight=3)
def transposed_product(g: Builder) -> Value:
    def operand(side: str) -> Value:
        with g.scope(side):
            x = g.input(*[4] * g.pick("rank", rank, 1, 2, 3, 4))
            x = table.apply(g, x, "Transpose") if side in sides else x
            return g.Cast(x, to=x.element) if g.flag("cast") else x

    rank, sides = g.pick("rank", 3, 2, 4), g.pick("sides", ["left"], ["right"], ["left", "right"])
    return g.MatMul(operand("left"), operand("right"))


@FAMILY.add(weight=2)
def transposed_gemm(g: Builder) -> Value:
    def flipped(x: Value, where: str) -> Value:
        return g.Transpose(x, perm=g.pick("perm", [1, 0], [0, 1], None)) if where in places else x

    places = g.pick("places", ["left"], ["right"], ["after"], ["left", "right", "after"])
    left = flipped(g.input(4, 4), "left")
    right = left if g.flag("with itself") else flipped(g.input(4, 4), "right")
    bias = g.pick("bias", None, g.weights(4), g.weights(4, 4))
    flips = {name: g.pick(name, None, 1) for name in ("transA", "transB")}
    return flipped(g.Gemm(left, right, bias, alpha=g.pick("alpha", None, 2), **flips), "after")


@FAMILY.add(since=11, weight=2)
def gemm_and_sum(g: Builder) -> Value:
    x = g.input(ranks=[2])
    factors = {name: g.pick(name, None, 2, 0) for name in ("alpha", "beta")}
    y = g.Gemm(x, g.weights(x.shape[1], 4), g.pick("bias", None, g.weights(4)), **factors)
    others = [g.pick("addend", g.beside(y), g.like(y), y) for _ in range(g.pick("addends", 1, 2))]
    return g.Sum(y, *others)


@FAMILY.add(weight=2)
def activated_product(g: Builder) -> Value:
    y = table.apply(g, g.input(ranks=(2, 3)), "Gemm", "MatMul")
    return any_activation(g, g.Mul(y, 0.5) if g.flag("scaled") else y)


@FAMILY.add(weight=2)
def product_and_batch_norm(g: Builder) -> Value:
    y = table.apply(g, g.input(ranks=(2, 3)), "MatMul")
    between = g.pick("between", "", "Transpose", "Reshape")
    return table.apply(g, table.apply(g, y, between) if between else y, "BatchNormalization")


@FAMILY.add(NUMBERS)
def products_in_a_row(g: Builder) -> Value:
    y = table.apply(g, g.input(ranks=(2, 3)), "MatMul")
    y = g.Mul(y, g.beside(y)) if g.flag("scaled") else y
    return table.apply(g, y, "MatMul", "ReduceSum", "Gather")
