"""RNN, GRU and LSTM, from the spec's equations: torch's fused kernels lack most of the options."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.ops import activations as ops
from touchstone.runtimes.torch.registry import operator

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = Callable[[Tensor], Tensor]
# The next states, hidden state first, from the direction's index, an input and the last states.
Cell = Callable[..., Sequence[Tensor]]

# Each function with the defaults of the parameters that it takes; None where the spec has none.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float | None]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": None, "beta": None}),
    "elu": (ops.elu, {"alpha": 1.0}),
    "hardsigmoid": (ops.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (ops.leaky_relu, {"alpha": 0.01}),
    "relu": (ops.relu, {}),
    "scaledtanh": (lambda x, alpha, beta: alpha * (beta * x).tanh(), {"alpha": None, "beta": None}),
    "sigmoid": (ops.sigmoid, {}),
    "softplus": (ops.softplus, {}),
    "softsign": (ops.softsign, {}),
    "tanh": (torch.tanh, {}),
    "thresholdedrelu": (lambda x, alpha: torch.where(x >= alpha, x, 0), {"alpha": 1.0}),
}


def _activations(
    names: list[str], alphas: list[float] | None, betas: list[float] | None, clip: float | None
) -> list[Activation]:
    """Only a function that takes an alpha or a beta consumes one."""
    supplies = {"alpha": iter(alphas or []), "beta": iter(betas or [])}

    def build(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"activation {name} is not implemented")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(supplies[key], default) for key, default in defaults.items()}
        if None in parameters.values():
            raise Unsupported(f"activation {name} has no default alpha or beta")
        bound = functools.partial(function, **parameters)
        return bound if clip is None else lambda x: bound(x.clamp(-clip, clip))

    return [build(name) for name in names]


def _biases(bias: Tensor | None, r: Tensor, hidden_size: int | None) -> Sequence[Tensor]:
    """The input bias and the recurrence bias, each with a row per direction."""
    if hidden_size not in (None, r.shape[2]):
        raise ValueError(f"hidden_size is {hidden_size}, but the weights have {r.shape[2]}")
    return [r.new_zeros(r.shape[:2])] * 2 if bias is None else bias.chunk(2, 1)


def _unroll(
    cell: Cell,
    x: Tensor,
    initial: Sequence[Tensor | None],
    hidden_size: int,
    lengths: Tensor | None,
    direction: Direction,
    layout: int,
) -> tuple[Tensor, ...]:
    """Every hidden state, then the last value of each state."""
    x = x.transpose(0, 1) if layout else x
    steps, batch, _ = x.shape
    lengths = torch.full((batch, 1), steps) if lengths is None else lengths.unsqueeze(1)
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    y = x.new_zeros(steps, len(backwards), batch, hidden_size)
    finals = []
    for d, is_backward in enumerate(backwards):
        states = [x.new_zeros(y.shape[2:]) if s is None else s.select(layout, d) for s in initial]
        for t in reversed(range(steps)) if is_backward else range(steps):
            # Past its length, a sequence keeps its states and gives zeros.
            pairs = zip(cell(d, x[t], *states), states, strict=True)
            states = [torch.where(t < lengths, new, old) for new, old in pairs]
            y[t, d] = torch.where(t < lengths, states[0], 0)
        finals.append(states)
    lasts = (torch.stack(state, layout) for state in zip(*finals, strict=True))
    return (y.movedim(2, 0) if layout else y, *lasts)


@operator("RNN", 7, 22)
@rounded_once
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str],
    clip: float | None = None,
    direction: Direction,
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    functions = _activations(activations, activation_alpha, activation_beta, clip)
    w_bias, r_bias = _biases(bias, r, hidden_size)

    def cell(d: int, x_t: Tensor, h: Tensor) -> list[Tensor]:
        return [functions[d](F.linear(x_t, w[d], w_bias[d]) + F.linear(h, r[d], r_bias[d]))]

    return _unroll(cell, x, [initial_h], r.shape[2], lengths, direction, layout)


@operator("GRU", 7, 22)
@rounded_once
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction,
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int,
) -> tuple[Tensor, ...]:
    names = activations or ["Sigmoid", "Tanh"] * 2
    functions = _activations(names, activation_alpha, activation_beta, clip)
    w_bias, r_bias = _biases(bias, r, hidden_size)

    def cell(d: int, x_t: Tensor, h: Tensor) -> list[Tensor]:
        f, g = functions[2 * d : 2 * d + 2]
        x_update, x_reset, x_new = F.linear(x_t, w[d], w_bias[d]).chunk(3, 1)
        h_update, h_reset, h_new = F.linear(h, r[d], r_bias[d]).chunk(3, 1)
        update, reset = f(x_update + h_update), f(x_reset + h_reset)
        if linear_before_reset:
            h_new = reset * h_new
        else:
            h_new = F.linear(reset * h, r[d].chunk(3)[2], r_bias[d].chunk(3)[2])
        return [(1 - update) * g(x_new + h_new) + update * h]

    return _unroll(cell, x, [initial_h], r.shape[2], lengths, direction, layout)


@operator("LSTM", 7, 22)
@rounded_once
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction,
    hidden_size: int | None = None,
    input_forget: int,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    names = activations or ["Sigmoid", "Tanh", "Tanh"] * 2
    functions = _activations(names, activation_alpha, activation_beta, clip)
    w_bias, r_bias = _biases(bias, r, hidden_size)

    def cell(d: int, x_t: Tensor, hidden: Tensor, c: Tensor) -> list[Tensor]:
        f, g, h = functions[3 * d : 3 * d + 3]
        gates = F.linear(x_t, w[d], w_bias[d]) + F.linear(hidden, r[d], r_bias[d])
        admit, emit, forget, candidate = gates.chunk(4, 1)
        peep_admit, peep_emit, peep_forget = [0] * 3 if peepholes is None else peepholes[d].chunk(3)
        admit = f(admit + c * peep_admit)
        forget = 1 - admit if input_forget else f(forget + c * peep_forget)
        c = forget * c + admit * g(candidate)
        return [f(emit + c * peep_emit) * h(c), c]

    return _unroll(cell, x, [initial_h, initial_c], r.shape[2], lengths, direction, layout)
