"""The honest algorithms and the small faults. Every third one of each list is set aside."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.algorithms.kernels import F32, Function, Style, in_lanes
from touchstone.numerics.floats import DType, precision
from touchstone.numerics.values import Tensor

_SUMS = "ReduceSum ReduceMean Softmax LogSoftmax LayerNormalization InstanceNormalization"
_SUMS += " RMSNormalization"
_NORMS = "LayerNormalization InstanceNormalization RMSNormalization"
_PRODUCTS = "Gemm Conv Attention LSTM"
_EXPONENTIALS = "Softmax LogSoftmax Attention Exp Elu"
_IN_STEPS = f"{_NORMS} {_PRODUCTS} Softmax LogSoftmax Gelu Swish Elu"


@dataclasses.dataclass(frozen=True)
class Variant:
    """`fields` gives, for a float type, how the style differs from a plain kernel's.

    Attributes:
        operators: Those that it applies to, or none for all.
        bits: The widths of the float types that it applies to.
    """

    name: str
    operators: str
    fields: Callable[[DType], dict[str, Any]]
    bits: Sequence[int] = (16, 32)

    def style(self, operator: str, dtype: DType) -> Style | None:
        applies = operator in (self.operators.split() or [operator])
        is_for_type = 8 * dtype.itemsize in self.bits
        return Style(dtype, **self.fields(dtype)) if applies and is_for_type else None


def _with(name: str, operators: str, bits: Sequence[int] = (16, 32), **fields: Any) -> Variant:
    return Variant(name, operators, lambda _: fields, bits)


def _method(name: str, operators: str, bits: Sequence[int] = (16, 32)) -> Variant:
    return _with(name, operators, bits, method=name)


def _polynomial_exp(degree: int) -> Function:
    """Reduces the argument by a logarithm of 2 in two parts, as Cody and Waite do."""

    def exp(x: Tensor) -> Any:
        power = np.rint(np.maximum(x, -104) * F32(math.log2(math.e)))
        rest = np.maximum(x, -104) - power * F32(355 / 512) - power * F32(math.log(2) - 355 / 512)
        terms = np.array([1 / math.factorial(n) for n in range(degree, -1, -1)], F32)
        return np.ldexp(np.polyval(terms, rest), power.astype(np.int32)).astype(F32)

    return exp


def _rational_erf(p: float, terms: Sequence[float]) -> Function:
    """Abramowitz and Stegun's 7.1.25 and 7.1.26."""

    def erf(x: Tensor) -> Any:
        t = 1 / (1 + F32(p) * np.abs(x))
        return np.sign(x) * (1 - t * np.polyval(np.array(terms[::-1], F32), t) * np.exp(-x * x))

    return erf


def _chopped(x: Tensor, digits: int) -> Any:
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.trunc(np.ldexp(fraction, digits)), exponent - digits)


def _newton_rsqrt(x: Tensor) -> Any:
    estimate = _chopped(1 / np.sqrt(x), 14)
    return estimate * (F32(1.5) - F32(0.5) * x * estimate * estimate)


def _in_blocks(x: Tensor) -> Any:
    blocks = np.array_split(x, -(-x.shape[-1] // 256), -1)
    return in_lanes(1)(np.stack([in_lanes(1)(block) for block in blocks], -1))


def _small(dtype: DType) -> Any:
    """A relative error that users would mind in this type."""
    return F32({"float32": 2e-5, "float16": 2e-3, "bfloat16": 1e-2}[dtype.name])


def _digits(dtype: DType) -> int:
    return 1 - round(math.log2(precision(dtype).epsilon))


def _narrower(dtype: DType) -> Any:
    return np.float16 if dtype == F32 else dtype


def _finishing(
    name: str, change: Callable[[Tensor, DType], Any], bits: Sequence[int] = (16, 32)
) -> Variant:
    return Variant(name, "", lambda dtype: {"finish": lambda y: change(y, dtype)}, bits)


def _rounded_down(y: Tensor, dtype: DType) -> Any:
    ulp = precision(dtype).ulp(y)
    return np.floor(y / ulp) * ulp


def _in_last(y: Tensor, axis: int, factor: Any) -> Any:
    changed = y.copy()
    np.moveaxis(changed, axis, 0)[-1] *= factor
    return changed


def _reciprocal(store: Function) -> dict[str, Any]:
    return {"divide": lambda x, divisor: x * np.asarray(store(1 / divisor), F32)}


_DIVISIONS = f"Div ReduceMean Softmax Attention Gelu {_NORMS}"
_FINE_ERF = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)

HONEST = (
    _with("pairwise sums", ""),
    _with("sums in order", _SUMS, total=in_lanes(1)),
    _with("sums in 4 lanes", _SUMS, total=in_lanes(4)),
    _with("sums in 16 lanes", _SUMS, total=in_lanes(16)),
    _with("sums in blocks", _SUMS, total=_in_blocks),
    _with("sums in reverse", _SUMS, total=lambda x: in_lanes(8)(x[..., ::-1])),
    _with("sums in float64", _SUMS, total=in_lanes(1, np.float64)),
    _method("fma", "Gemm"),
    _with("products in blocks of 16", _PRODUCTS, chunk=16),
    _method("split K", "Gemm"),
    _method("winograd 4", "Conv"),
    _method("winograd 2", "Conv"),
    _method("winograd 6", "Conv"),
    _method("flash", "Attention"),
    _method("online", "Softmax LogSoftmax"),
    _method("welford", "LayerNormalization InstanceNormalization"),
    Variant("a reciprocal", _DIVISIONS, lambda _: _reciprocal(np.asarray)),
    Variant("a stored reciprocal", "Div Softmax", lambda d: _reciprocal(lambda x: x.astype(d))),
    Variant("expanded into steps", _IN_STEPS, lambda d: {"steps": d}, [16]),
    _method("folds its mean", "LayerNormalization InstanceNormalization"),
    _method("scales its operands", "Attention"),
    _with("a polynomial for exp", _EXPONENTIALS, exp=_polynomial_exp(7)),
    _with("a rational erf", "Gelu", erf=_rational_erf(0.3275911, _FINE_ERF)),
    _with("rsqrt by Newton", _NORMS, rsqrt=_newton_rsqrt),
    _method("stores its state", "LSTM", [16]),
    _with("sigmoid by tanh", "Sigmoid Swish LSTM", sigmoid=lambda x: np.tanh(x / 2) / 2 + 0.5),
    _method("by its logarithm", "Softmax"),
    _with("sigmoid by exp", "Sigmoid Swish LSTM", sigmoid=lambda x: 1 / (1 + np.exp(-x))),
    _with("exp by exp2", "Softmax LogSoftmax Attention", exp=lambda x: np.exp2(x / math.log(2))),
    Variant(
        "expanded, with a polynomial for exp",
        "Softmax LogSoftmax Attention Elu",
        lambda d: {"steps": d, "exp": _polynomial_exp(7)},
        [16],
    ),
)

FAULTS = (
    _finishing("too large", lambda y, d: y * (1 + _small(d))),
    _finishing("truncates", lambda y, d: _chopped(y, _digits(d)), [16]),
    _finishing("too small", lambda y, d: y * (1 - _small(d))),
    _finishing("an offset", lambda y, d: y + _small(d) * np.abs(y).mean()),
    _finishing("one channel too large", lambda y, d: _in_last(y, 1, 1 + 4 * _small(d))),
    _finishing("rounds down", _rounded_down, [16]),
    _finishing("loses two bits", lambda y, d: _chopped(y, _digits(d) - 2), [16]),
    _finishing("through float16", lambda y, d: y.astype(np.float16), [32]),
    _finishing("one row too small", lambda y, d: _in_last(y, -2, 1 - 4 * _small(d))),
    _method("drops its bias", "Gemm Conv LayerNormalization InstanceNormalization"),
    Variant("a narrow sum", _SUMS, lambda d: {"total": in_lanes(8, _narrower(d))}),
    _method("drops a term", f"{_SUMS} Gemm Conv LSTM"),
    Variant("a narrow product", _PRODUCTS, lambda d: {"chunk": 4, "partial": _narrower(d)}),
    _method("divides by N - 1", f"ReduceMean {_NORMS}"),
    Variant("a narrow sum in order", _SUMS, lambda d: {"total": in_lanes(1, _narrower(d))}),
    _with("an epsilon of 1e-3", _NORMS, epsilon=1e-3),
    _method("tanh for erf", "Gelu", [32]),
    _method("epsilon outside", _NORMS),
    Variant("a wrong scale", "Attention Gelu Swish", lambda d: {"scale": 1 + 5 * _small(d)}),
    _with("steps in float16", _IN_STEPS, [32], steps=np.float16),
    _method("sigmoid for erf", "Gelu"),
    _with("TF32", _PRODUCTS, [32], operands=lambda x: _chopped(x, 11)),
    _with("a short polynomial", _EXPONENTIALS, [32], exp=_polynomial_exp(4)),
    Variant("a coarse rsqrt", _NORMS, lambda d: {"rsqrt": lambda x: _coarse(x**-0.5, d)}),
    _with("steps in bfloat16", _IN_STEPS, steps=ml_dtypes.bfloat16),
    _method("guards its sum", "Softmax LogSoftmax"),
    Variant("a coarse reciprocal", _DIVISIONS, lambda d: _reciprocal(lambda x: _coarse(x, d))),
    _with("a coarse erf", "Gelu", [32], erf=_rational_erf(0.47047, (0.34802, -0.09588, 0.74786))),
    Variant("a narrow flash", "Attention", lambda d: {"method": "flash", "partial": _narrower(d)}),
    Variant("chops its operands", _PRODUCTS, lambda d: {"operands": lambda x: _coarse(x, d)}),
)


def _coarse(x: Tensor, dtype: DType) -> Any:
    """As a processor's estimate: 12 digits, or two fewer than a narrow type has."""
    return _chopped(x, min(12, _digits(dtype) - 2))


def part(variants: Sequence[Variant], *, set_aside: bool) -> list[Variant]:
    return [each for index, each in enumerate(variants) if (index % 3 == 2) == set_aside]
