"""An LSTM with 8-bit weights, which quantises its input, and its hidden state at every step."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import choose
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, like_input, once_per_weights
from touchstone.oracle.graph.operators.quantized import qlinear
from touchstone.oracle.graph.operators.recurrent import lstm

OPERATORS = Family(domain="com.microsoft", types=like_input(0))

_ORDERS = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
_BATCH_NOTE = "in a batch of several, a backend chooses which states to round to 8 bits together"


@OPERATORS.define("DynamicQuantizeLSTM", IN_STEPS, coarseness=lambda node: _BATCH_NOTE)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float = np.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    step: Steps,
) -> tuple[Tensor, Tensor, Tensor]:
    orders = choose("direction", direction, _ORDERS)
    require_defined(len(w) == len(orders), f"the weights do not fit direction {direction!r}")
    require(
        len(orders) == 1 or not (activation_alpha or activation_beta),
        "an alpha or a beta in two directions is not implemented",
    )
    count, batch, _ = x.shape
    lengths = np.full(batch, count) if lengths is None else lengths
    require(((lengths > 0) & (lengths <= count)).all(), "a sequence is empty, or too long")
    x = _through_bytes(x[: lengths.max()], step)

    shape = (len(orders), batch, r.shape[1])
    y = np.zeros((count, *shape))
    hs, cs = (np.zeros(shape) if s is None else s.reshape(shape) for s in (initial_h, initial_c))
    last = []
    for d, order in enumerate(orders):
        cell = functools.partial(
            _cell,
            activation_alpha=activation_alpha,
            activation_beta=activation_beta,
            activations=activations[3 * d : 3 * d + 3],
            clip=clip,
            hidden_size=hidden_size,
            input_forget=input_forget,
            step=step,
        )
        fixed = (
            _weights(w, w_scale, w_zero_point, d),
            _weights(r, r_scale, r_zero_point, d),
            np.zeros(8 * shape[2]) if bias is None else bias[d],
            np.zeros(3 * shape[2]) if peepholes is None else peepholes[d],
        )
        h, c = hs[d], cs[d]
        for turn in range(len(x)):
            # Sequences start together in reverse too, which affects the range of their states.
            times, live = np.full(batch, turn) if order > 0 else lengths - 1 - turn, turn < lengths
            new = cell(x[times, range(batch)], *fixed, _rounded(h, step), c)
            h, c = np.where(live[:, None], new, (h, c))
            y[times[live], d, live] = h[live]
        last.append((h, c))
    last_h, last_c = np.stack(last, 1)
    return y, last_h, last_c


def _cell(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor,
    peepholes: Tensor,
    h: Tensor,
    c: Tensor,
    **attributes: Any,
) -> tuple[Tensor, Tensor]:
    """One step, as an LSTM over one token."""
    operands = (
        None if each is None else each[None] for each in (x, w, r, bias, None, h, c, peepholes)
    )
    _, h, c = lstm(*operands, direction="forward", **attributes)  # type: ignore[arg-type]
    return h[0], c[0]


def _through_bytes(x: Tensor, step: Steps) -> Tensor:
    return qlinear.dequantise(*qlinear.quantise_dynamically(x, step), step)


def _rounded(h: Tensor, step: Steps) -> Any:
    """The hidden state in 8 bits, or for a batch of several, with that much error allowed.

    Threads divide a batch, and each finds a scale for its own part, so only a bound is known.
    """
    if len(h) == 1:
        return _through_bytes(h, step)
    coarsest = (h.max(initial=0) - h.min(initial=0)) / 255
    return step(Rounding.STATED, lambda h, _: h, h, coarsest / np.sqrt(12))


@once_per_weights
def _weights(w: Tensor, scale: Tensor, zero_point: Tensor, direction: int) -> Tensor:
    """One direction's weights, dequantised and transposed as a plain LSTM takes them."""
    qlinear.require_bytes(w, zero_point)
    centred = w[direction].astype(np.float64) - zero_point[direction]
    return np.asarray((centred * scale[direction]).T)
