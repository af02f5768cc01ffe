"""RNN, GRU and LSTM, with the activations, clipping and lengths that the reference ignores."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy  # It loads `special`, which is slow, on first use.

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import choose
from touchstone.oracle.graph.operators.family import IN_STEPS, Family

OPERATORS = Family()

_Activation: TypeAlias = Callable[[Tensor], Tensor]
# One time step. It takes the direction's number, its activations, X Wᵀ + Wb, Rᵀ, Rb and the states,
# and gives the next states.
_Cell: TypeAlias = Callable[..., list[Tensor]]

# Each function, with the defaults of the alpha and beta that it takes. None is "no default".
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float | None, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: scipy.special.expit(x), ()),
    "affine": (lambda x, a, b: a * x + b, (None, None)),
    "leakyrelu": (lambda x, a: np.where(x >= 0, x, a * x), (0.01,)),
    "thresholdedrelu": (lambda x, a: np.where(x >= a, x, 0), (1.0,)),
    "scaledtanh": (lambda x, a, b: a * np.tanh(b * x), (None, None)),
    "hardsigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, a: np.where(x >= 0, x, a * np.expm1(x)), (1.0,)),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(0, x), ()),
}


@OPERATORS.define("RNN", IN_STEPS)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activations: Sequence[str],
    step: Steps,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(
        _: int, act: Sequence[_Activation], xw: Tensor, r: Tensor, rb: Tensor, h: Tensor
    ) -> list[Tensor]:
        return [act[0](_projected(h, r, rb, xw, step))]

    names = activations[: len(w)]  # The default lists two, whatever the direction.
    return _unroll(cell, names, x, w, r, bias, lengths, [initial_h], step, **attributes)


@OPERATORS.define("GRU", IN_STEPS)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int,
    activations: Sequence[str] = (),
    step: Steps,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(
        _: int, act: Sequence[_Activation], xw: Tensor, r: Tensor, rb: Tensor, h: Tensor
    ) -> list[Tensor]:
        f, g = act
        (xg, xh), (rg, rh), (bg, bh) = (np.split(t, [2 * len(r)], -1) for t in (xw, r, rb))
        update, reset = np.split(f(_projected(h, rg, bg, xg, step)), 2, -1)
        if linear_before_reset:
            carried = step.multiply(reset, _projected(h, rh, bh, np.zeros(()), step))
            new = g(step.add(xh, carried))
        else:
            new = g(_projected(step.multiply(reset, h), rh, bh, xh, step))
        # Some kernels add `update * (h - new)` to `new`, so that all of `new` takes part.
        return [_weighted([np.ones_like(h), update, update], [new, -new, h], step)]

    names = activations or ["Sigmoid", "Tanh"] * len(w)
    return _unroll(cell, names, x, w, r, bias, lengths, [initial_h], step, **attributes)


@OPERATORS.define("LSTM", IN_STEPS)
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
    input_forget: int,
    activations: Sequence[str] = (),
    clip: float = np.inf,
    step: Steps,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    require(not input_forget, "the spec does not say how input_forget couples the gates")

    def cell(
        direction: int,
        act: Sequence[_Activation],
        xw: Tensor,
        r: Tensor,
        rb: Tensor,
        h: Tensor,
        c: Tensor,
    ) -> list[Tensor]:
        f, g, squash = act
        into, out, forget, candidate = np.split(_projected(h, r, rb, xw, step), 4, -1)
        p_into, p_out, p_forget = np.split(
            np.zeros(3) if peepholes is None else peepholes[direction], 3
        )
        gates = [*f(np.stack([forget + p_forget * c, into + p_into * c]))]
        c = _weighted(gates, [c, g(candidate)], step)
        require(not (np.abs(c) > clip).any(), "the spec does not say whether clip bounds the cell")
        return [step.multiply(f(out + p_out * c), squash(c)), c]

    names = activations or ["Sigmoid", "Tanh", "Tanh"] * len(w)
    initial = [initial_h, initial_c]
    return _unroll(cell, names, x, w, r, bias, lengths, initial, step, clip=clip, **attributes)


def _projected(h: Tensor, r: Tensor, bias: Tensor, addend: Tensor, step: Steps) -> Any:
    return step(Rounding.PRODUCT, lambda h, r, b, x: h @ r + b + x, h, r, bias, addend)


def _weighted(gates: Sequence[Tensor], states: Sequence[Tensor], step: Steps) -> Any:
    terms = step.multiply(np.stack(gates), np.stack(states))
    return step(Rounding.ARITHMETIC, lambda terms: terms.sum(0), terms)


def _unroll(
    cell: _Cell,
    names: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    step: Steps,
    *,
    direction: str,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = np.inf,
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """Every step's hidden state, zero beyond a sequence's length, and then the last states."""
    orders = choose(
        "direction", direction, {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
    )
    require_defined(len(w) == len(orders), f"the weights do not fit direction {direction!r}")
    require_defined(hidden_size in (None, r.shape[-1]), "the weights do not fit hidden_size")
    if layout:
        x, initial = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in initial]
    length, batch = x.shape[:2]
    lengths = np.full(batch, length) if lengths is None else lengths
    require(((lengths > 0) & (lengths <= length)).all(), "a sequence is empty, or too long")
    activations = _activations(names, activation_alpha, activation_beta, clip, step)
    count = len(activations) // len(orders)

    shape = (len(orders), batch, r.shape[-1])
    states = [
        np.zeros(shape) if state is None else state.reshape(shape).copy() for state in initial
    ]
    y = np.zeros((length, *shape))
    for d, order in enumerate(orders):
        w_bias, r_bias = np.split(np.zeros(2 * w.shape[1]) if bias is None else bias[d], 2)
        projected = step(Rounding.PRODUCT, lambda x, w, b: x @ w + b, x, w[d].T, w_bias)
        act = activations[d * count : (d + 1) * count]
        for t in range(length)[::order]:
            live = t < lengths
            new = cell(d, act, projected[t, live], r[d].T, r_bias, *(s[d, live] for s in states))
            for state, value in zip(states, new, strict=True):
                state[d, live] = value
            y[t, d, live] = new[0]
    if layout:
        return y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)
    return y, *states


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float, step: Steps
) -> list[_Activation]:
    chosen = [choose("an activation", name.lower(), _ACTIVATIONS) for name in names]
    arguments: list[list[float | None]] = [[] for _ in chosen]
    for slot, given in enumerate((alphas, betas)):
        takers = [i for i, (_, defaults) in enumerate(chosen) if slot < len(defaults)]
        require(
            len(given) <= len(takers) or takers == list(range(len(takers))),
            "it lists an alpha or beta for an activation that takes none",
        )
        for turn, i in enumerate(takers):
            arguments[i].append(given[turn] if turn < len(given) else chosen[i][1][slot])
            require(arguments[i][-1] is not None, f"{names[i]} has no default alpha or beta")

    def bind(function: Callable[..., Tensor], values: Sequence[float | None]) -> _Activation:
        def clipped(x: Tensor) -> Tensor:
            return function(np.clip(x, -clip, clip), *values)

        # Kernels may take a tanh from a sigmoid, or the other way round.
        return lambda x: step(Rounding.OFFSET, clipped, x)

    return [bind(function, values) for (function, _), values in zip(chosen, arguments, strict=True)]
