"""Operators that slide a window: pools, convolutions and the STFT."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from touchstone.numerics import steps
from touchstone.numerics.floats import finite, precision
from touchstone.numerics.operation import MAGNITUDE, Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import is_integer, one_of, require_ordered
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, NodeCall

OPERATORS = Family()


_AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
# A convolution unfolds about this many elements at a time, which bounds its memory.
_UNFOLDED = 2**19


@dataclasses.dataclass(frozen=True)
class Axis:
    """How a window slides along one spatial axis of `size` elements."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def same_pad(self) -> int:
        """The padding that gives a window for each stride. It is negative if there is too much."""
        return (self.size - 1) // self.stride * self.stride + self.span - self.size

    def padded_same(self, auto_pad: str) -> "Axis":
        total = max(self.same_pad, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return dataclasses.replace(self, before=before, after=total - before)

    def positions(self, ceil_mode: int = 0) -> Tensor:
        """For each window, the indices that it reads. Those of padding lie outside the input."""
        room = self.before + self.size + self.after - self.span
        count = (room + (self.stride - 1 if ceil_mode else 0)) // self.stride + 1
        if ceil_mode and (count - 1) * self.stride >= self.before + self.size:
            count -= 1  # No window starts in the padding at the end.
        require_defined(count > 0, "the window is larger than the padded input")
        starts = np.arange(count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def spatial_axes(
    x: Tensor,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> list[Axis]:
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    require_defined(min(pads) >= 0, "a pad is negative")
    ones = [1] * rank
    columns = (x.shape[2:], kernel_shape, strides or ones, dilations or ones)
    return [Axis(*row) for row in zip(*columns, pads[:rank], pads[rank:], strict=True)]


def _pool_axes(x: Tensor, ceil_mode: int, auto_pad: str, **geometry: Any) -> list[Axis]:
    one_of("auto_pad", auto_pad, _AUTO_PADS)
    axes = spatial_axes(x, **geometry)
    if auto_pad == "NOTSET":
        return axes
    require_defined(not any(geometry.get("pads", ())), "pads cannot be used with auto_pad")
    if auto_pad == "VALID":
        require(
            all(len(axis.positions(ceil_mode)) == len(axis.positions()) for axis in axes),
            "with VALID and ceil_mode, the spec's text and its shape inference disagree",
        )
        return axes
    require(
        all(axis.same_pad >= -1 for axis in axes),
        f"{auto_pad} gives a negative pad, which the spec does not place",
    )
    return [axis.padded_same(auto_pad) for axis in axes]


def _windows(x: Tensor, axes: Sequence[Axis], ceil_mode: int, fill: Any) -> Tensor:
    """The elements of each window in a last axis, with `fill` for those of the padding."""
    # Every position outside the input reads the one element of padding added at its end.
    padded = np.pad(x, [(0, 0), (0, 0), *[(0, 1)] * len(axes)], constant_values=fill)
    indices: list[Any] = []
    for i, axis in enumerate(axes):
        positions = axis.positions(ceil_mode)
        shape = [1] * 2 * len(axes)
        shape[i], shape[len(axes) + i] = positions.shape
        inside = (positions >= 0) & (positions < axis.size)
        indices.append(np.where(inside, positions, axis.size).reshape(shape))
    windows: Tensor = padded[..., *indices]
    return windows.reshape(*windows.shape[: x.ndim], math.prod(axis.kernel for axis in axes))


def _counts(axes: Sequence[Axis], ceil_mode: int, include_pad: int) -> Tensor:
    """How many elements each window holds. What ceil_mode adds beyond the pads never counts."""
    counts = np.ones((), np.int64)
    for axis in axes:
        low, high = (-axis.before, axis.size + axis.after) if include_pad else (0, axis.size)
        positions = axis.positions(ceil_mode)
        counts = np.multiply.outer(counts, ((positions >= low) & (positions < high)).sum(1))
    require(counts.all(), "a window holds nothing but padding")
    return counts


@OPERATORS.define("AveragePool", Rounding.SUM)
def average_pool(x: Tensor, *, count_include_pad: int, ceil_mode: int = 0, **geometry: Any) -> Any:
    axes = _pool_axes(x, ceil_mode, **geometry)
    return _windows(x, axes, ceil_mode, 0).sum(-1) / _counts(axes, ceil_mode, count_include_pad)


@OPERATORS.define("LpPool", Rounding.SUM, bounds=MAGNITUDE)
def lp_pool(x: Tensor, *, p: int, ceil_mode: int = 0, **geometry: Any) -> Any:
    axes = _pool_axes(x, ceil_mode, **geometry)
    return _windows(np.abs(x) ** p, axes, ceil_mode, 0).sum(-1) ** (1 / p)


@OPERATORS.define("GlobalLpPool", Rounding.SUM, bounds=MAGNITUDE)
def global_lp_pool(x: Tensor, *, p: int) -> Any:
    return p_norm(x, p, tuple(range(2, x.ndim)))


def p_norm(x: Tensor, p: int, axes: tuple[int, ...]) -> Any:
    magnitudes = np.abs(x)
    peak = magnitudes.max(axes, keepdims=True, initial=0)
    unit = np.where(np.isfinite(peak) & (peak > 0), peak, 1)  # Keeps high powers in range.
    return unit * ((magnitudes / unit) ** p).sum(axes, keepdims=True) ** (1 / p)


@OPERATORS.define("MaxPool", Rounding.EXACT)
def max_pool(
    x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, call: NodeCall, **geometry: Any
) -> tuple[Tensor, ...]:
    require_ordered(x)
    axes = _pool_axes(x, ceil_mode, **geometry)
    _counts(axes, ceil_mode, include_pad=0)
    windows = _windows(x, axes, ceil_mode, np.iinfo(x.dtype).min if is_integer(x) else -np.inf)
    y = windows.max(-1)
    if not call.wants(1):
        return (y,)
    plane = x.shape[2:]
    within = np.arange(math.prod(plane)).reshape(plane, order="F" if storage_order else "C")
    starts = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2]) * within.size
    indices = _windows(np.add.outer(starts, within), axes, ceil_mode, -1)
    first = ((windows == y[..., None]) & (indices >= 0)).argmax(-1, keepdims=True)
    return y, np.take_along_axis(indices, first, -1)[..., 0]


@OPERATORS.define("Conv", Rounding.PRODUCT, convolves=True, vector_inputs="B")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    **geometry: Any,
) -> Tensor:
    one_of("auto_pad", auto_pad, _AUTO_PADS)
    require_defined(
        x.ndim == w.ndim > 2 and x.shape[1] == group * w.shape[1] and len(w) % group == 0,
        f"weights of shape {w.shape} do not fit an input of shape {x.shape} in {group} groups",
    )
    require_defined(
        tuple(kernel_shape) in ((), w.shape[2:]), "kernel_shape is not the weights' shape"
    )
    axes = spatial_axes(x, w.shape[2:], pads=pads if auto_pad == "NOTSET" else (), **geometry)
    if auto_pad.startswith("SAME"):
        axes = [axis.padded_same(auto_pad) for axis in axes]
    taps = _taps(x, axes)
    plane, terms = taps.shape[x.ndim :], math.prod(w.shape[1:])
    filters = w.reshape(group, len(w) // group, terms)
    y = np.empty((len(x), len(w), *plane))
    # The output is computed in bands of rows. A layer with many weights gets taller bands, because
    # each band reads all the weights.
    band = max(_UNFOLDED, w.size) * plane[0] // max(taps.size, 1) + 1
    for start in range(0, plane[0], band):
        part = y[:, :, start : start + band]
        unfolded = taps[*[slice(None)] * x.ndim, start : start + band]
        columns = unfolded.reshape(len(x), group, terms, math.prod(part.shape[2:]))
        part[...] = (filters @ np.ascontiguousarray(columns)).reshape(part.shape)
    if bias is not None:
        y += bias.reshape(-1, *[1] * len(axes))
    return y


def _taps(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """A view of `x` with axes for the batch, the channel, the place in a window, and the window."""
    if any(axis.before or axis.after for axis in axes):
        x = np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    counts = [length - axis.span + 1 for length, axis in zip(x.shape[2:], axes, strict=True)]
    require_defined(min(counts) > 0, "the window is larger than the padded input")
    every = sliding_window_view(x, counts, tuple(range(2, x.ndim)))
    steps = [axis.dilation for axis in axes] + [axis.stride for axis in axes]
    return np.asarray(every[:, :, *(slice(None, None, step) for step in steps)])


@OPERATORS.define("ConvTranspose", Rounding.PRODUCT, vector_inputs="B")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    call: NodeCall,
    **geometry: Any,
) -> Tensor:
    one_of("auto_pad", auto_pad, _AUTO_PADS)
    require_defined(
        tuple(kernel_shape) in ((), w.shape[2:]), "kernel_shape is not the weights' shape"
    )
    axes = spatial_axes(x, w.shape[2:], **geometry)
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = [axis.size * axis.stride for axis in axes]
    require(len(output_shape) in (0, len(axes)), "output_shape must list the spatial axes only")

    kept, full_shape = [], []
    for i, axis in enumerate(axes):
        full = (axis.size - 1) * axis.stride + axis.span + (output_padding or [0] * len(axes))[i]
        before, end = axis.before, full - axis.after
        if output_shape:
            total = full - output_shape[i]
            require(
                total % 2 == 0 or call.version >= 11,
                "before opset 11, the spec puts an odd pad at both ends",
            )
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            end = before + output_shape[i]
        require(0 <= before < end, "the pads that it implies are negative, or leave nothing")
        kept.append(slice(before, end))
        full_shape.append(max(full, end))

    batch, channels = len(x), group * w.shape[1]
    inputs = x.reshape(batch, group, len(w) // group, math.prod(x.shape[2:]))
    filters = w.reshape(group, len(w) // group, math.prod(w.shape[1:]))
    shares = (filters.mT @ inputs).reshape(batch, channels, *w.shape[2:], *x.shape[2:])
    y = np.zeros((batch, channels, *full_shape))
    for tap in np.ndindex(*w.shape[2:]):
        reached = [
            slice(k * a.dilation, k * a.dilation + (a.size - 1) * a.stride + 1, a.stride)
            for k, a in zip(tap, axes, strict=True)
        ]
        y[:, :, *reached] += shares[:, :, *tap]
    y = y[:, :, *kept]
    return y if bias is None else y + bias.reshape(channels, *[1] * len(axes))


@OPERATORS.define("CausalConvWithState", IN_STEPS)
def causal_conv_with_state(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
    step: Steps,
) -> tuple[Tensor, Tensor]:
    one_of("activation", activation, ["none", "silu", "swish"])
    batch, channels, length = x.shape
    history = (batch, channels, (w.shape[2] - 1) * dilation)
    require(past is None or past.shape == history, f"past_state must have shape {history}")
    joined = np.concatenate([np.zeros(history) if past is None else past, x], 2)
    taps = np.arange(length)[:, None] + np.arange(w.shape[2]) * dilation
    y = step(Rounding.PRODUCT, lambda x, w: (x[:, :, taps] * w).sum(-1), joined, w)
    y = y if bias is None else step.add(y, bias[:, None])
    return y if activation == "none" else steps.swish(y, step), joined[:, :, length:]


@OPERATORS.define("DFT", IN_STEPS)
def dft(x: Tensor, *others: Tensor | None, call: NodeCall, step: Steps, **attributes: int) -> Any:
    def transform(signal: Tensor) -> Tensor:
        return reference.run("DFT", call.version, signal, *others, **attributes)

    given = others[1] if len(others) > 1 else None
    axis = attributes.get("axis", -2 if given is None else given.item())
    # Every bin errs as a sum over the whole signal does. The largest bin of sizes is that sum.
    sums = np.abs(transform(np.abs(finite(x)))).max((axis, -1), keepdims=True, initial=0)
    return step.store(step.stated(transform(x), precision(step.inner).epsilon * sums / 2))


@OPERATORS.define("STFT", IN_STEPS)
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
    call: NodeCall,
    step: Steps,
) -> Tensor:
    if signal.ndim == 2:  # The spec wants a last axis of 1, which torch's exporter leaves out.
        signal = signal[..., None]
    require_defined(signal.ndim == 3 and signal.shape[2] in (1, 2), "it is no batch of signals")
    require_defined(frame_step.item() > 0, "frame_step is not positive")
    if window is None:
        window = np.ones(signal.shape[1] if frame_length is None else frame_length.item())
    require_defined(
        frame_length is None or frame_length.item() == len(window),
        "frame_length is not the window's length",
    )
    pieces = sliding_window_view(signal, len(window), 1)[:, :: frame_step.item()]
    frames = step(Rounding.ARITHMETIC, np.multiply, pieces, window)
    # Every bin is a sum over its whole frame, and errs as a sum does, however small it comes out.
    deviation = precision(call.output_dtype).inner_epsilon * _sum_of_magnitudes(frames) / 2
    bins = len(window) // 2 + 1 if onesided else len(window)
    spectra = step(Rounding.STATED, functools.partial(_fourier_transform, bins), frames, deviation)
    return np.asarray(step(Rounding.ARITHMETIC, np.positive, spectra))


def _fourier_transform(bins: int, frames: Tensor, deviation: Tensor) -> Tensor:
    del deviation
    parts = np.ascontiguousarray(frames.mT)
    spectra = np.fft.fft((parts.view(complex) if parts.shape[-1] == 2 else parts)[..., 0])
    pairs = np.stack([spectra.real[..., :bins], spectra.imag[..., :bins]], -1)
    # A value that is 0 by symmetry is set to exactly 0. Otherwise its sign would differ between
    # CPUs, and so would any phase that is computed from it.
    return np.where(np.abs(pairs) < 2**-52 * _sum_of_magnitudes(frames), 0, pairs)


def _sum_of_magnitudes(frames: Tensor) -> Tensor:
    return np.asarray(np.abs(finite(frames)).sum((2, 3), keepdims=True))
