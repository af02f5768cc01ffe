"""Conversions between element types."""

import functools
from typing import Literal

import torch
from onnx import TensorProto
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch import tensors
from touchstone.runtimes.torch.adapters import FLOAT8, HALVES
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import AnyTensor, Emulated

RoundMode = Literal["up", "down", "nearest"]

NARROW_INTEGER_RANGES: dict[int, tuple[int, int]] = {
    TensorProto.INT2: (-2, 1),
    TensorProto.UINT2: (0, 3),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
}
# Mantissa bits, the least normal value and the greatest value. None has an infinity or a NaN.
_NARROW_FLOATS: dict[int, tuple[int, float, float]] = {
    TensorProto.FLOAT4E2M1: (1, 1.0, 6.0),
    TensorProto.FLOAT6E2M3: (3, 1.0, 7.5),
    TensorProto.FLOAT6E3M2: (2, 0.25, 28.0),
}


def numbers(x: AnyTensor) -> Tensor:
    """The values of `x` in a type that torch can compute on."""
    if isinstance(x, Emulated):
        return x.carrier
    return x.float() if x.dtype in FLOAT8 else x


def _round(x: Tensor, epsilon: float, least_normal: float) -> Tensor:
    """Rounds to a narrower float's grid. torch goes through float32, and so may round twice."""
    x = x.double()
    _, exponent = x.abs().clamp(min=least_normal).frexp()
    spacing = torch.exp2(exponent.double() - 1) * epsilon
    return torch.where(x.isfinite(), (x / spacing).round() * spacing, x)


def _to_float8(x: Tensor, dtype: torch.dtype, saturate: int, before_24: bool) -> Tensor:
    if before_24 and dtype in (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz):
        x = torch.where(x.isinf(), torch.nan, x.double())
    info = torch.finfo(dtype)
    # finfo overstates the precision of float8_e5m2fnuz.
    epsilon = 2**-2 if dtype in (torch.float8_e5m2, torch.float8_e5m2fnuz) else 2**-3
    x = _round(x, epsilon, info.smallest_normal)
    overflow = info.max if saturate else torch.inf if dtype == torch.float8_e5m2 else torch.nan
    return torch.where(x.abs() > info.max, torch.full_like(x, overflow).copysign(x), x).to(dtype)


def _to_power_of_two(x: Tensor, saturate: int, round_mode: RoundMode) -> Tensor:
    """float8e8m0 is a bare exponent, biased by 127, with 255 for NaN."""
    x = x.double().abs()
    least, greatest = 2.0**-127, 2.0**127
    mantissa, exponent = x.clamp(least, greatest).frexp()
    if round_mode != "down":
        exponent = exponent + (mantissa > 0.5 if round_mode == "up" else mantissa >= 0.75)
    is_nan = x.isnan() if saturate else ~((x >= least) & (x <= greatest))
    return torch.where(is_nan, 255, exponent + 126).to(torch.uint8).view(torch.float8_e8m0fnu)


def _parse(x: Emulated, to: int) -> Tensor:
    texts = tensors.to_strings(x)
    if not tensors.type_name(to).startswith(("int", "uint")):
        return torch.tensor([float(text) for text in texts], dtype=torch.float64).reshape(x.shape)
    # A float would lose the low digits of a long integer.
    whole = [int(text) if text.strip(" +-").isdigit() else int(float(text)) for text in texts]
    return torch.tensor([n % 2**64 for n in whole], dtype=torch.uint64).long().reshape(x.shape)


@operator("Cast", 24, 28, any_type=True)
def cast(
    x: AnyTensor,
    *,
    to: int,
    saturate: int = 1,
    round_mode: RoundMode = "up",
    before_24: bool = False,
) -> AnyTensor:
    if tensors.elem_type_of(x) == to and to != TensorProto.FLOAT8E5M2:  # Its infinities saturate.
        return x
    is_text = isinstance(x, Emulated) and x.elem_type == TensorProto.STRING
    x = _parse(x, to) if is_text and isinstance(x, Emulated) else numbers(x)
    if to == TensorProto.STRING:
        if x.is_floating_point() or x.dtype == torch.bool:
            raise Unsupported(f"the spec does not fix how {x.dtype} is written as a string")
        return tensors.from_strings(map(str, tensors.ints(x)), x.shape)
    if to in NARROW_INTEGER_RANGES:
        low, high = NARROW_INTEGER_RANGES[to]
        # For a float out of range the spec allows any result. ONNX's own cases expect it to wrap.
        return Emulated(((x.long() - low) % (high - low + 1) + low).to(torch.int8), to)
    if to in _NARROW_FLOATS:
        mantissa_bits, least_normal, greatest = _NARROW_FLOATS[to]
        rounded = _round(x, 2.0**-mantissa_bits, least_normal).clamp(-greatest, greatest)
        return Emulated(rounded.nan_to_num(-0.0).float(), to)
    if to == TensorProto.FLOAT8E8M0:
        return _to_power_of_two(x, saturate, round_mode)
    dtype = tensors.torch_dtype(to)
    if dtype in FLOAT8:
        return _to_float8(x, dtype, saturate, before_24)
    if dtype in HALVES and x.dtype != torch.float32:
        x = _round(x, torch.finfo(dtype).eps, torch.finfo(dtype).smallest_normal)
    return x.to(dtype)


@operator("CastLike", 24, 25, any_type=True)
def cast_like(
    x: AnyTensor,
    like: AnyTensor,
    *,
    saturate: int = 1,
    round_mode: RoundMode = "up",
    before_24: bool = False,
) -> AnyTensor:
    to = tensors.elem_type_of(like)
    return cast(x, to=to, saturate=saturate, round_mode=round_mode, before_24=before_24)


# In these versions an infinity does not saturate to a `fnuz` type, but becomes NaN.
operator("Cast", 6, 23, any_type=True)(functools.partial(cast, before_24=True))
operator("CastLike", 15, 23, any_type=True)(functools.partial(cast_like, before_24=True))


@operator("BitCast", 26, 26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = tensors.torch_dtype(to)
    if dtype.itemsize != x.element_size():
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    return x.view(dtype)
