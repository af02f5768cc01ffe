"""Activations, as exporters spell them out."""

import math

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators import table
from touchstone.hunt.graphs.patterns.family import PatternFamily
from touchstone.hunt.graphs.tensors import NUMBERS
from touchstone.hunt.knobs import InvalidChoices

FAMILY = PatternFamily()

FUSED = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip", "Elu", "Selu", "Softplus")
FUSED_MORE = ("HardSwish", "Softsign", "ThresholdedRelu", "Gelu")


def any_activation(g: Builder, x: Value) -> Value:
    with g.scope("activation"):
        return table.apply(g, x, *FUSED, *FUSED_MORE)


@FAMILY.add((*NUMBERS, "int8"), weight=2)
def relu_and_clip(g: Builder) -> Value:
    low, high = g.pick("min", -1, None, 0, 1, -3), g.pick("max", 1, None, 6, 0, -0.5)
    if g.opset < 13 and low is not None and high is not None and low > high:
        raise InvalidChoices("the spec does not yet say what crossed bounds give")
    if g.flag("clip first"):
        return g.Relu(g.Clip(g.input(), min=low, max=high))
    return g.Clip(g.Relu(g.input()), min=low, max=high)


@FAMILY.add(since=9, weight=2)
def erf_gelu(g: Builder) -> Value:
    x = _biased(g)
    inner = g.Mul(_same(g, x), math.sqrt(0.5)) if g.flag("by Mul") else g.Div(_same(g, x), 2**0.5)
    return _halved(g, x, g.Add(g.Erf(inner), 1))


@FAMILY.add(weight=2)
def tanh_gelu(g: Builder) -> Value:
    x, root = _biased(g), math.sqrt(2 / math.pi)
    if g.flag("factored"):
        factor = g.Add(g.Mul(g.Mul(x, 0.044715), _same(g, x)), 1)
        inner = g.Mul(g.Mul(x, root), factor)
    else:
        inner = g.Mul(g.Add(_same(g, x), g.Mul(g.Pow(x, 3.0), 0.044715)), root)
    return _halved(g, x, g.Add(g.Tanh(inner), 1))


@FAMILY.add(opset=20, since=20)
def biased_gelu(g: Builder) -> Value:
    x = g.input()
    return table.apply(g, g.Add(x, g.beside(x)), "Gelu")


@FAMILY.add()
def sigmoid_gate(g: Builder) -> Value:
    """Swish, the quick Gelu and SwiGLU."""
    x = g.input()
    scaled = x if g.flag("unscaled") else g.Mul(x, 1.702)
    y = g.Mul(_same(g, x), g.Sigmoid(scaled))
    return g.Mul(y, g.operand(y)) if g.flag("gated") else y


@FAMILY.add(since=11)
def hard_swish(g: Builder) -> Value:
    x = g.input()
    if g.flag("by HardSigmoid"):
        return g.Mul(_same(g, x), g.HardSigmoid(x, alpha=g.pick("alpha", 1 / 6, 0.2)))
    return g.Div(g.Mul(_same(g, x), g.Clip(g.Add(x, 3), 0, 6)), 6)


@FAMILY.add()
def mish(g: Builder) -> Value:
    x = g.input()
    soft = g.Log(g.Add(g.Exp(x), 1)) if g.flag("spelled out") else g.Softplus(x)
    return g.Mul(_same(g, x), g.Tanh(soft))


@FAMILY.add()
def leaky_maximum(g: Builder) -> Value:
    x = g.input()
    return g.Max(_same(g, x), g.Mul(x, g.pick("slope", 0.1, 1.5)))


@FAMILY.add()
def softmax_spelled_out(g: Builder) -> Value:
    x = g.input(ranks=(3, 2, 4))
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, axes=g.axes(x, "largest along"))))
    return g.Div(powers, g.ReduceSum(powers, axes=g.axes(x), keepdims=g.pick("keepdims", 1, 0)))


@FAMILY.add()
def biased_softmax(g: Builder) -> Value:
    x = g.input(ranks=(3, 2, 4))
    y = g.Add(x, g.operand(x))
    return table.apply(g, y, "Softmax", "Dropout")


def _biased(g: Builder) -> Value:
    x = g.input()
    return g.Add(x, g.beside(x)) if g.flag("bias") else x


def _same(g: Builder, x: Value) -> Value:
    """`x` again, as the pattern needs; or, with the knob turned, another value like it."""
    with g.scope("same"):
        return g.like(x) if g.flag("is another") else x


def _halved(g: Builder, x: Value, gate: Value) -> Value:
    order = g.pick("order", "half of x", "half of all", "half of the gate")
    if order == "half of x":
        return g.Mul(g.Mul(x, 0.5), gate)
    return g.Mul(g.Mul(x, gate), 0.5) if order == "half of all" else g.Mul(x, g.Mul(gate, 0.5))
