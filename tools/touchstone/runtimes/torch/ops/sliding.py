"""The geometry of a window that slides over a tensor, shared by convolution and pooling."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from touchstone.runtimes.torch.ops.shapes import pad_constant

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
