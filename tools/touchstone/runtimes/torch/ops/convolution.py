"""Convolutions, Col2Im, and the geometry of a sliding window, which pooling shares."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.ops.shapes import pad_constant
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import along, ints

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


@dataclasses.dataclass(frozen=True)
class Window:
    """Each field has one entry per spatial axis."""

    spans: list[int]  # From the first tap to the last.
    strides: list[int]
    dilations: list[int]
    begins: list[int]
    ends: list[int]
    overhangs: list[int]  # How far ceil_mode takes the last window past the padding.

    def pad(self, x: Tensor, value: float = 0) -> Tensor:
        return pad_constant(x, self.begins, self.ends, value)

    def slide(self, padded: Tensor, overhang_value: float = 0) -> Tensor:
        """A view of every window, with an axis for each position and then for each tap."""
        rank = len(self.spans)
        x = pad_constant(padded, [0] * rank, self.overhangs, overhang_value)
        for i in range(rank):
            windows = x.unfold(padded.ndim - rank + i, self.spans[i], self.strides[i])
            x = windows[..., :: self.dilations[i]]
        return x


def split_padding(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def plan_window(
    lengths: Sequence[int],
    kernel_shape: Sequence[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    rank = len(lengths)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel_shape, dilations, strict=True)]
    begins, ends, overhangs = pads[:rank], pads[rank:], [0] * rank
    for i, (length, span, stride) in enumerate(zip(lengths, spans, strides, strict=True)):
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            last_start = (length - 1) // stride * stride
            begins[i], ends[i] = split_padding(max(last_start + span - length, 0), auto_pad)
        elif ceil_mode and auto_pad == "NOTSET":
            slack = begins[i] + length + ends[i] - span
            last_start = slack + -slack % stride
            if last_start >= begins[i] + length:  # A window may not start in the end padding.
                last_start -= stride
            overhangs[i] = last_start - slack
    return Window(spans, strides, dilations, begins, ends, overhangs)


def _kernel_shape(w: Tensor, declared: list[int] | None) -> list[int]:
    shape = list(w.shape[2:])
    if declared not in (None, shape):
        raise ValueError(f"kernel_shape is {declared}, but the weights have {shape}")
    if len(shape) > 3:
        raise Unsupported(f"{len(shape)} spatial axes are not implemented")
    return shape


def _convolve(
    x: Tensor, w: Tensor, bias: Tensor | None, window: Window, group: int, transposed: bool
) -> Tensor:
    """Convolves without padding, since torch can only pad both ends alike."""
    if w.numel() == 0 or (transposed and 0 in x.shape[2:]):
        raise Unsupported("torch cannot convolve empty weights, or an empty image")
    zeros = [0] * (x.ndim - 2)
    return torch.convolution(
        x, w, bias, window.strides, zeros, window.dilations, transposed, zeros, group
    )


@operator("Conv", 1, 22)
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    dilations: list[int] | None = None,
    group: int,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    kernel_shape = _kernel_shape(w, kernel_shape)
    window = plan_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return _convolve(window.pad(x), w, bias, window, group, transposed=False)


@operator("ConvTranspose", 11, 22)
@rounded_once  # The bias is added apart, since it also fills the padding.
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    dilations: list[int] | None = None,
    group: int,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    mirrored: bool = False,
) -> Tensor:
    rank = x.ndim - 2
    pads = pads if auto_pad == "NOTSET" else None
    window = plan_window(x.shape[2:], _kernel_shape(w, kernel_shape), strides, dilations, pads)
    full = _convolve(x, w, None, window, group, transposed=True)
    full = pad_constant(full, [0] * rank, output_padding or [0] * rank)

    if output_shape and mirrored:
        auto_pad = "SAME_LOWER" if auto_pad == "SAME_UPPER" else "SAME_UPPER"
    if not output_shape and auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        output_shape = [n * stride for n, stride in zip(x.shape[2:], window.strides, strict=True)]
    crops = list(zip(window.begins, window.ends, strict=True))
    if output_shape:
        totals = [n - m for n, m in zip(full.shape[2:], output_shape[-rank:], strict=True)]
        # An output larger than the full result grows at the end.
        crops = [split_padding(total, auto_pad) if total > 0 else (0, total) for total in totals]
    y = pad_constant(full, [-begin for begin, _ in crops], [-end for _, end in crops])
    return y if bias is None else y + along(bias, 1, y.ndim)


# To reach a given output_shape, version 1 crops an odd element from the opposite end.
operator("ConvTranspose", 1, 1)(functools.partial(conv_transpose, mirrored=True))


@operator("Col2Im", 18, 18)
@rounded_once
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    lengths, block = ints(image_shape), ints(block_shape)
    window = plan_window(lengths, block, strides, dilations, pads)
    # Sliding the window over the pixels' indices says where each entry goes. Entries in the padding
    # go to one extra pixel, which is dropped.
    pixels, taps = math.prod(lengths), math.prod(block)
    sources = window.slide(window.pad(torch.arange(pixels).reshape(lengths), pixels))
    targets = sources.reshape(-1, taps).T.reshape(-1)
    columns = torch.unflatten(x, 1, (-1, taps)).flatten(2)
    image = columns.new_zeros(*columns.shape[:2], pixels + 1).index_add(2, targets, columns)
    return torch.unflatten(image[..., :pixels], 2, lengths)
