"""References as users write them, each with a fused kernel. Every third family is set aside."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.fused_kernels.language import Language

_EPSILON = 1e-5
_GROUPS, _CAP = 4, 5.0


class Family(NamedTuple):
    """Each of `inputs` is a shape to draw normal values in, or a function that gives a tensor."""

    name: str
    reference: Callable[..., Any]
    body: Callable[..., Any]
    inputs: Sequence[tuple[int, ...] | Callable[[], Tensor]]


def _rms_norm(k: Language, x: Tensor, w: Tensor) -> Any:
    inverse = k.rsqrt(k.mean(x * x), _EPSILON)
    unit = x * inverse

    def backward(g: Tensor) -> Any:
        scaled = g * k.weight(w)
        return inverse * (scaled - k.term(unit * k.mean(scaled * unit))), k.sum(g * unit, 0)[0]

    return (unit * w,), backward


def _llama_norm(x: Tensor, w: Tensor) -> Tensor:
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + _EPSILON)).to(x.dtype)


def _standardised(k: Language, x: Tensor, axis: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    mean = k.mean(x, axis)
    inverse = k.rsqrt(k.variance(x, mean, axis), _EPSILON)
    unit = (x - mean) * inverse
    return unit, lambda g: inverse * (g - k.term(k.mean(g, axis)) - unit * k.mean(g * unit, axis))


def _norm_along(axis: int) -> Callable[..., Any]:
    def body(k: Language, x: Tensor, w: Tensor, b: Tensor) -> Any:
        unit, of_x = _standardised(k, x, axis)
        return (unit * w + b,), lambda g: (
            of_x(g * k.weight(w)),
            k.sum(g * unit, 0)[0],
            k.sum(g, 0)[0],
        )

    return body


def _group_norm(k: Language, x: Tensor, w: Tensor) -> Any:
    grouped, of_x = _standardised(k, x.reshape(len(x), _GROUPS, -1), -1)
    unit = grouped.reshape(x.shape)

    def backward(g: Tensor) -> Any:
        scaled = (g * k.weight(w)[:, None]).reshape(grouped.shape)
        return of_x(scaled).reshape(x.shape), k.sum(k.sum(g * unit), 0).flatten()

    return (unit * w[:, None],), backward


def _log_total(k: Language, x: Tensor) -> Tensor:
    peak = k.peak(x)
    return peak + k.sum(k.exp(x - peak)).log()


def _softmax(k: Language, x: Tensor) -> Any:
    powers = k.exp(x - k.peak(x))
    y = powers / k.sum(powers)
    return (y,), lambda g: (y * (g - k.term(k.sum(g * y))),)


def _log_softmax(k: Language, x: Tensor) -> Any:
    y = x - _log_total(k, x)
    return (y,), lambda g: (g - k.term(k.exp(y) * k.sum(g)),)


def _cross_entropy(k: Language, x: Tensor, target: Tensor) -> Any:
    total, chosen = _log_total(k, x), functional.one_hot(target, x.shape[1])
    loss = (total - x.gather(1, target[:, None]))[:, 0]
    return (loss,), lambda g: (g[:, None] * (k.exp(x - total) - k.term(chosen)), None)


def _linear(k: Language, x: Tensor, w: Tensor, b: Tensor) -> Any:
    return (k.dot(x, w.T) + b,), lambda g: (k.dot(g, w), k.dot(g.T, x), k.term(k.sum(g, 0)[0]))


def _swiglu(k: Language, a: Tensor, b: Tensor) -> Any:
    def backward(g: Tensor) -> Any:
        gate = k.sigmoid(a)
        return g * b * gate * (1 + k.term(a * (1 - gate))), g * a * gate

    return (a * k.sigmoid(a) * b,), backward


def _geglu(k: Language, a: Tensor, b: Tensor) -> Any:
    factor = math.sqrt(8 / math.pi)
    gate = k.sigmoid(factor * (a + 0.044715 * a**3))
    slope = a * gate * (1 - gate) * factor * (1 + 3 * 0.044715 * a * a)
    return (a * gate * b,), lambda g: (g * b * (gate + k.term(slope)), g * a * gate)


def _attention(k: Language, q: Tensor, keys: Tensor, v: Tensor) -> Any:
    """As flash attention: its backward pass starts from the stored output and log of the total."""
    scale, hidden = q.shape[-1] ** -0.5, ~torch.ones(q.shape[-2], q.shape[-2]).tril().bool()
    scores = (k.dot(q, keys.mT) * scale).masked_fill(hidden, -math.inf)
    powers = k.exp(scores - (peak := k.peak(scores)))
    y = k.dot(powers, v) / (total := k.sum(powers))

    def backward(g: Tensor) -> Any:
        chances = k.exp(scores - (peak + total.log()))
        of_scores = chances * (k.dot(g, v.mT) - k.term(k.sum(g * y.to(k.dtype)))) * scale
        return k.dot(of_scores, keys), k.dot(of_scores.mT, q), k.dot(chances.mT, g)

    return (y,), backward


def _turned(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _rotary(k: Language, x: Tensor, cos: Tensor, sin: Tensor) -> Any:
    def backward(g: Tensor) -> Any:
        if x.shape[-1] % 2:
            raise ValueError("the head's size must be even")
        of_tables = (k.sum(g * each, 0)[0] for each in (x, _turned(x)))
        return g * cos - k.term(_turned(g * sin)), *of_tables

    return (x * cos + _turned(x) * sin,), backward


def _l2_norm(k: Language, x: Tensor) -> Any:
    inverse = k.rsqrt(k.sum(x * x), _EPSILON)
    y = x * inverse
    return (y,), lambda g: (inverse * (g - k.term(y * k.sum(g * y))),)


def _embedding(k: Language, table: Tensor, ids: Tensor) -> Any:
    chosen = functional.one_hot(ids, len(table)).float()
    return (table[ids] * 1.7,), lambda g: (k.dot(chosen.T, g) * 1.7, None)


def _log_sum_exp(k: Language, x: Tensor) -> Any:
    total = _log_total(k, x)
    return (total[:, 0],), lambda g: (g[:, None] * k.exp(x - total),)


def _divergence(k: Language, x: Tensor, target: Tensor) -> Any:
    ours, theirs = (each - _log_total(k, each) for each in (x, target))
    loss = k.sum(k.exp(theirs) * (theirs - ours))

    def backward(g: Tensor) -> Any:
        of_target = k.exp(theirs) * (theirs - ours - k.term(loss))
        return g[:, None] * (k.exp(ours) - k.exp(theirs)), g[:, None] * of_target

    return (loss[:, 0],), backward


def _residual_norm(k: Language, x: Tensor, residual: Tensor, w: Tensor) -> Any:
    (y,), of_norm = _rms_norm(k, x + residual, w)

    def backward(g: Tensor, of_sum: Tensor) -> Any:
        of_x, of_w = of_norm(g)
        return of_x + of_sum, of_x + of_sum, of_w

    return (y, x + residual), backward


def _running_sum(k: Language, x: Tensor) -> Any:
    upper = torch.ones(x.shape[1], x.shape[1]).triu()
    return (k.dot(x, upper),), lambda g: (k.dot(g, upper.T),)


def _causal_convolution(k: Language, x: Tensor, w: Tensor) -> Any:
    def windows(x: Tensor, padding: tuple[int, int]) -> Tensor:
        return functional.pad(x, padding).unfold(-1, w.shape[1], 1)

    past = windows(x, (w.shape[1] - 1, 0))

    def backward(g: Tensor) -> Any:
        of_x = (windows(g, (0, w.shape[1] - 1)) * k.weight(w).flip(1)[:, None]).sum(-1)
        return of_x, k.sum(k.sum(past * g[..., None], 2), 0)[0, :, 0]

    return ((past * w[:, None]).sum(-1),), backward


def _masked_mean(k: Language, x: Tensor, mask: Tensor) -> Any:
    shares = mask[..., None] / mask.sum(1).clamp(min=1)[:, None, None]
    return (k.sum(x * shares, 1)[:, 0],), lambda g: (g[:, None] * shares, None)


def _squared_error(k: Language, x: Tensor, target: Tensor) -> Any:
    loss = k.mean(((x - target) ** 2).flatten())[0]
    return (loss,), lambda g: tuple(sign * 2 * g * (x - target) / x.numel() for sign in (1, -1))


def _recurrence(k: Language, x: Tensor, gate: Tensor) -> Any:
    decay, states = k.sigmoid(gate), [torch.zeros_like(x[0])]
    for step in x:
        states.append(states[-1] * decay + step)

    def backward(g: Tensor) -> Any:
        carried = [torch.zeros_like(x[0])]
        for step in g.flip(0):
            carried.append(k.term(carried[-1] * decay) + step)
        of_x = torch.stack(carried[:0:-1])
        return of_x, k.sum(of_x * torch.stack(states[:-1]), 0)[0] * decay * (1 - decay)

    return (torch.stack(states[1:]),), backward


def _scan(x: Tensor, gate: Tensor) -> Tensor:
    if len(x) > 64:
        raise ValueError("a loop in Python would take too long")
    decay, states = gate.sigmoid(), [torch.zeros_like(x[0])]
    for step in x:
        states.append(states[-1] * decay + step)
    return torch.stack(states[1:])


def _bias_gelu(k: Language, x: Tensor, b: Tensor) -> Any:
    a = x + b
    gate = (1 + torch.erf(a / math.sqrt(2))) / 2

    def backward(g: Tensor) -> Any:
        of_a = g * (gate + k.term(a * k.exp(-a * a / 2) / math.sqrt(2 * math.pi)))
        return of_a, k.sum(of_a, 0)[0]

    return (a * gate,), backward


def _soft_cap(k: Language, x: Tensor) -> Any:
    bounded = torch.tanh(x / _CAP)
    return (_CAP * bounded,), lambda g: (g * (1 - k.term(bounded * bounded)),)


def _product_relu(k: Language, a: Tensor, b: Tensor) -> Any:
    y = k.dot(a, b).relu()
    return (y,), lambda g: (k.dot(g * (y > 0), b.mT), k.dot(a.mT, g * (y > 0)))


def _cosine(k: Language, a: Tensor, b: Tensor) -> Any:
    ((first,), of_a), ((second,), of_b) = _l2_norm(k, a), _l2_norm(k, b)
    y = k.sum(first * second)[:, 0]
    return (y,), lambda g: (*of_a(g[:, None] * second), *of_b(g[:, None] * first))


def _unit(x: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) + _EPSILON)).to(x.dtype)


def _ones() -> Tensor:
    return torch.ones(128)


def _indices(count: int, end: int) -> Callable[[], Tensor]:
    return lambda: torch.randint(end, (count,))


_ROWS, _ROW, _HEADS = (32, 128), (128,), (2, 32, 16)
FAMILIES = (
    Family("RMS norm", _llama_norm, _rms_norm, [_ROWS, _ones]),
    Family(
        "layer norm",
        lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        _norm_along(-1),
        [_ROWS, _ones, _ROW],
    ),
    Family(
        "group norm",
        lambda x, w: functional.group_norm(x, _GROUPS, w),
        _group_norm,
        [(4, 16, 32), (16,)],
    ),
    Family("softmax", lambda x: x.softmax(-1), _softmax, [_ROWS]),
    Family("log softmax", lambda x: x.log_softmax(-1), _log_softmax, [_ROWS]),
    Family(
        "cross entropy",
        lambda x, y: functional.cross_entropy(x, y, reduction="none"),
        _cross_entropy,
        [_ROWS, _indices(32, 128)],
    ),
    Family("linear", functional.linear, _linear, [(32, 64), (48, 64), (48,)]),
    Family("SwiGLU", lambda a, b: functional.silu(a) * b, _swiglu, [_ROWS, _ROWS]),
    Family(
        "GeGLU", lambda a, b: functional.gelu(a, approximate="tanh") * b, _geglu, [_ROWS, _ROWS]
    ),
    Family(
        "causal attention",
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        _attention,
        [_HEADS] * 3,
    ),
    Family(
        "rotary embedding",
        lambda x, cos, sin: x * cos + _turned(x) * sin,
        _rotary,
        [(4, 32, 16), (32, 16), (32, 16)],
    ),
    Family("L2 norm", _unit, _l2_norm, [_ROWS]),
    Family(
        "embedding", lambda table, ids: table[ids] * 1.7, _embedding, [(48, 32), _indices(64, 48)]
    ),
    Family("log-sum-exp", lambda x: x.logsumexp(-1), _log_sum_exp, [_ROWS]),
    Family(
        "KL divergence",
        lambda x, y: (y.softmax(-1) * (y.log_softmax(-1) - x.log_softmax(-1))).sum(-1),
        _divergence,
        [_ROWS, _ROWS],
    ),
    Family(
        "residual and RMS norm",
        lambda x, r, w: (_llama_norm(x + r, w), x + r),
        _residual_norm,
        [_ROWS, _ROWS, _ROW],
    ),
    Family("running sum", lambda x: x.cumsum(1), _running_sum, [_ROWS]),
    Family(
        "causal convolution",
        lambda x, w: functional.conv1d(
            functional.pad(x, (w.shape[1] - 1, 0)), w[:, None], groups=len(w)
        ),
        _causal_convolution,
        [(2, 16, 64), (16, 4)],
    ),
    Family(
        "masked mean",
        lambda x, m: (x * m[..., None]).sum(1) / m.sum(1, keepdim=True).clamp(min=1),
        _masked_mean,
        [(8, 32, 16), lambda: torch.rand(8, 32) < 0.7],
    ),
    Family("mean squared error", functional.mse_loss, _squared_error, [_ROWS, _ROWS]),
    Family("linear recurrence", _scan, _recurrence, [(16, 64), (64,)]),
    Family("bias and GELU", lambda x, b: functional.gelu(x + b), _bias_gelu, [_ROWS, _ROW]),
    Family(
        "batch norm",
        lambda x, w, b: functional.batch_norm(x, None, None, w, b, True),
        _norm_along(0),
        [_ROWS, _ones, _ROW],
    ),
    Family(
        "product and ReLU", lambda a, b: (a @ b).relu(), _product_relu, [(2, 32, 64), (2, 64, 48)]
    ),
    Family("soft cap", lambda x: _CAP * torch.tanh(x / _CAP), _soft_cap, [_ROWS]),
    Family("cosine", lambda a, b: (_unit(a) * _unit(b)).sum(-1), _cosine, [_ROWS, _ROWS]),
)
