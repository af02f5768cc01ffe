"""Arithmetic, comparison and logic, element by element."""

import functools
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.torch.adapters import (
    FLOAT8,
    WIDE_UNSIGNED,
    from_sort_key,
    on_bits,
    rounded_once,
    sort_key,
)
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import AnyTensor, Emulated, signed_view

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]


def _unary(name: str, first: int, last: int, kernel: Unary) -> None:
    operator(name, first, last)(lambda x: kernel(x))


def _binary(name: str, first: int, last: int, kernel: Binary) -> None:
    operator(name, first, last)(on_bits(lambda a, b: kernel(a, b)))


def _comparison(name: str, first: int, last: int, kernel: Binary) -> None:
    operator(name, first, last)(lambda a, b: kernel(sort_key(a), sort_key(b)))


_unary("Acos", 7, 22, torch.acos)
_unary("Acosh", 9, 22, torch.acosh)
_unary("Asin", 7, 22, torch.asin)
_unary("Asinh", 9, 22, torch.asinh)
_unary("Atan", 7, 22, torch.atan)
_unary("Atanh", 9, 22, torch.atanh)
_unary("BitwiseNot", 18, 18, on_bits(torch.bitwise_not))
_unary("Ceil", 6, 13, torch.ceil)
_unary("Cos", 7, 22, torch.cos)
_unary("Cosh", 9, 22, torch.cosh)
_unary("Exp", 6, 13, torch.exp)
_unary("Expm1", 29, 29, torch.expm1)
_unary("Floor", 6, 13, torch.floor)
_unary("IsNaN", 9, 20, torch.isnan)
_unary("Log", 6, 13, torch.log)
_unary("Log1p", 29, 29, torch.log1p)
_unary("Neg", 6, 13, torch.neg)
_unary("Not", 1, 1, torch.logical_not)
_unary("Reciprocal", 6, 13, torch.reciprocal)
_unary("Round", 11, 22, torch.round)
_unary("Sin", 7, 22, torch.sin)
_unary("Sinh", 9, 22, torch.sinh)
_unary("Sqrt", 6, 13, torch.sqrt)
_unary("Tan", 7, 22, torch.tan)
_unary("Tanh", 6, 13, torch.tanh)

_binary("Add", 7, 14, torch.add)
_binary("And", 7, 7, torch.logical_and)
_binary("BitwiseAnd", 18, 18, torch.bitwise_and)
_binary("BitwiseOr", 18, 18, torch.bitwise_or)
_binary("BitwiseXor", 18, 18, torch.bitwise_xor)
_binary("Mul", 7, 14, torch.mul)
_binary("Or", 7, 7, torch.logical_or)
_binary("Sub", 7, 14, torch.sub)
_binary("Xor", 7, 7, torch.logical_xor)

_comparison("Greater", 7, 13, torch.gt)
_comparison("GreaterOrEqual", 12, 16, torch.ge)
_comparison("Less", 7, 13, torch.lt)
_comparison("LessOrEqual", 12, 16, torch.le)


@operator("Equal", 7, 19, any_type=True)
def equal(a: AnyTensor, b: AnyTensor) -> Tensor:
    left, right = (x.carrier if isinstance(x, Emulated) else x for x in (a, b))
    return left == right


@operator("Abs", 6, 13)
def absolute(x: Tensor) -> Tensor:
    return x.abs() if x.dtype.is_signed else x


@operator("Sign", 9, 13)
def sign(x: Tensor) -> Tensor:
    if not x.dtype.is_signed:
        return (x != 0).to(x.dtype)
    return torch.where(x.isnan(), x, x.sign())  # torch gives NaN the sign 0.


@operator("Erf", 9, 13)
def erf(x: Tensor) -> Tensor:
    return x.erf() if x.is_floating_point() else x.double().erf().to(x.dtype)


@operator("IsInf", 10, 20)
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    x = x.float() if x.dtype in FLOAT8 else x
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


def _divide_unsigned(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Quotient and remainder, exact even for uint64 values that int64 reads as negative."""
    dividend, divisor = a.long(), b.long()
    # Half the dividend fits int64, and twice its quotient is at most 1 short.
    half = (dividend >> 1) & torch.iinfo(torch.int64).max
    quotient = torch.where(divisor < 0, 0, half // divisor * 2)
    rest = dividend - quotient * divisor
    quotient = quotient + (sort_key(rest.view(torch.uint64)) >= sort_key(b.to(torch.uint64)))
    return quotient.to(a.dtype), (dividend - quotient * divisor).to(a.dtype)


def _without_minus_one(divisor: Tensor) -> Tensor:
    """Dividing the least integer by -1 traps in the processor, so callers divide by 1 there."""
    return torch.where(divisor == -1, 1, divisor)


@operator("Div", 7, 14)
def div(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return a / b
    if not a.dtype.is_signed:
        return _divide_unsigned(a, b)[0]
    return torch.where(b == -1, -a, torch.div(a, _without_minus_one(b), rounding_mode="trunc"))


@operator("Mod", 10, 28)
def mod(a: Tensor, b: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    if not a.dtype.is_signed:
        return _divide_unsigned(a, b)[1]
    if not a.is_floating_point():
        return (torch.fmod if fmod else torch.remainder)(a, _without_minus_one(b))
    return torch.fmod(a, b) if fmod else torch.remainder(a, b).copysign(b)


@operator("Pow", 7, 15)
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.is_floating_point() and x.dtype == y.dtype:
        return x.pow(y)
    if x.is_floating_point() or y.is_floating_point():
        return x.double().pow(y.double()).to(x.dtype)
    return x.long().pow(y.long()).to(x.dtype)


@operator("BitShift", 11, 28)
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    # torch treats a count that is negative or too large as the spec does.
    bits, count = (signed_view(t) if t.dtype in WIDE_UNSIGNED else t for t in (x, y))
    if direction == "LEFT":
        return (bits << count).view(x.dtype)
    if x.dtype not in WIDE_UNSIGNED:
        return bits >> count
    # Shifting by one and clearing the sign bit leaves no sign to extend.
    halved = (bits >> 1) & torch.iinfo(bits.dtype).max
    return torch.where(count == 0, bits, halved >> (count - 1)).view(x.dtype)


@operator("Max", 6, 13)
def maximum(*inputs: Tensor) -> Tensor:
    return from_sort_key(functools.reduce(torch.maximum, map(sort_key, inputs)), inputs[0].dtype)


@operator("Min", 6, 13)
def minimum(*inputs: Tensor) -> Tensor:
    return from_sort_key(functools.reduce(torch.minimum, map(sort_key, inputs)), inputs[0].dtype)


@operator("Sum", 6, 13)
@rounded_once
def total(*inputs: Tensor) -> Tensor:
    return functools.reduce(torch.add, inputs)


@operator("Mean", 6, 13)
@rounded_once
def mean(*inputs: Tensor) -> Tensor:
    return total(*inputs) / len(inputs)


@operator("Clip", 6, 6)
@rounded_once
def clip_6(x: Tensor, *, min: float, max: float) -> Tensor:
    return x.clamp(min, max)


@operator("Clip", 11, 12)
def clip_11(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """An omitted bound is the type's finite limit. Version 13's function body has none."""
    if x.is_floating_point():
        largest = x.new_tensor(torch.finfo(x.dtype).max)
        low, high = -largest if low is None else low, largest if high is None else high
    return clip(x, low, high)


@operator("Clip", 13, 13)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if low is not None:
        x = maximum(x, low.reshape(()))
    return x if high is None else minimum(x, high.reshape(()))


@operator("Where", 9, 16, any_type=True)
@on_bits
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(condition, x, y)
