"""Operators that work element by element. Each is kept well within its domain."""

import numpy as np

from touchstone.hunt.graphs import tensors
from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value, element_of
from touchstone.hunt.graphs.operators.family import OperatorFamily

FAMILY = OperatorFamily()

_ATTRIBUTES = {
    "Celu": ["alpha"],
    "Elu": ["alpha"],
    "HardSigmoid": ["alpha", "beta"],
    "LeakyRelu": ["alpha"],
    "Selu": ["alpha", "gamma"],
    "Shrink": ["bias", "lambd"],
    "Swish": ["alpha"],
    "ThresholdedRelu": ["alpha"],
}


@FAMILY.add("Relu", "Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Identity", "IsNaN", "IsInf")
@FAMILY.add("Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Mish", "Erf")
@FAMILY.add("Sin", "Cos", "Atan", "Asinh", "Not", "BitwiseNot")
def unary(g: Builder, op: str, x: Value) -> Value:
    return g.op(op, x)


@FAMILY.add("Asin", "Acos", "Atanh", "Tan", "Exp", "Sinh", "Cosh")
def bounded(g: Builder, op: str, x: Value) -> Value:
    bound = 6 if op in ("Exp", "Sinh", "Cosh") else 0.875
    with g.exactly():
        x = g.Clip(x, min=-bound, max=bound)
    return g.op(op, x)


@FAMILY.add("Sqrt", "Log", "Reciprocal", "Acosh")
def positive(g: Builder, op: str, x: Value) -> Value:
    return g.op(op, _above_one(g, x))


@FAMILY.add(*_ATTRIBUTES)
def activation(g: Builder, op: str, x: Value) -> Value:
    return g.op(op, x, **{name: g.pick(name, None, 0.25, 2.0) for name in _ATTRIBUTES[op]})


@FAMILY.add("Gelu")
def gelu(g: Builder, op: str, x: Value) -> Value:
    return g.Gelu(x, approximate=g.pick("approximate", None, "tanh"))


@FAMILY.add("Clip")
def clip(g: Builder, op: str, x: Value) -> Value:
    return g.Clip(x, min=g.pick("min", 0, None, 1), max=g.pick("max", 6, None, 1))


@FAMILY.add("PRelu")
def prelu(g: Builder, op: str, x: Value) -> Value:
    shape = g.pick("slope", *tensors.broadcasting(x.shape)[:-2])
    return g.PRelu(x, g.weights(*shape, dtype=x.dtype))


@FAMILY.add("Add", "Sub", "Mul", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
@FAMILY.add("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def binary(g: Builder, op: str, x: Value) -> Value:
    with g.exactly():
        other = g.operand(x)
    return g.op(op, x, other)


@FAMILY.add("Max", "Min", "Sum", "Mean")
def variadic(g: Builder, op: str, x: Value) -> Value:
    return g.op(op, x, *(g.operand(x) for _ in range(g.pick("others", 1, 0, 2))))


@FAMILY.add("Div", "Mod")
def division(g: Builder, op: str, x: Value) -> Value:
    shape = g.pick("divisor", *tensors.broadcasting(x.shape))
    divisor = g.positives(*shape, dtype=x.dtype)
    if x.dtype.kind != "u" and g.flag("negative"):
        divisor = np.asarray(-divisor)
    fmod = None if op == "Div" else g.pick("fmod", 0, 1) if x.dtype.kind in "iu" else 1
    with g.exactly():
        return g.op(op, x, divisor, fmod=fmod)


@FAMILY.add("Pow")
def power(g: Builder, op: str, x: Value) -> Value:
    exponent = g.pick("exponent", 2, 3, 1, 0, *[0.5, -1.5] * (x.dtype.kind == "f"))
    others = ["int64", "float32"][isinstance(exponent, float) :] * (g.opset >= 12)
    dtype = g.pick("exponent's type", x.dtype.name, *others)
    base = _above_one(g, x) if isinstance(exponent, float) else x
    with g.exactly():
        return g.Pow(base, np.array(exponent, dtype))


@FAMILY.add("BitShift")
def shift(g: Builder, op: str, x: Value) -> Value:
    return g.BitShift(x, g.pick("by", 1, 0, 7), direction=g.pick("direction", "LEFT", "RIGHT"))


@FAMILY.add("Where", types_of="Equal")
def where(g: Builder, op: str, x: Value) -> Value:
    condition = g.beside(x, dtype=bool) if g.flag("constant") else g.Equal(x, g.like(x))
    return g.Where(condition, g.operand(x), x)


@FAMILY.add("Cast", "CastLike")
def cast(g: Builder, op: str, x: Value) -> Value:
    to = np.dtype(g.pick("to", *tensors.TYPES))
    if op == "CastLike":
        return g.CastLike(x, np.zeros(1, to))
    return g.Cast(x, to=element_of(to))


@FAMILY.add("Dropout")
def dropout(g: Builder, op: str, x: Value) -> Value:
    """Before opset 12 the spec does not say what the mask holds, outside training."""
    count = g.pick("outputs", 1, 2) if g.opset >= 12 else 1
    with g.exactly():
        y, *mask = g.several(op, count, x, ratio=g.pick("ratio", None, 0.25))
    g.shown += mask
    return y


def _above_one(g: Builder, x: Value) -> Value:
    with g.exactly():
        return g.Add(g.Abs(x), 1.25)
