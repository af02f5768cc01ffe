"""A mixture of experts. Which experts a token goes to is a decision, with near ties."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from touchstone.numerics import steps
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import choose, require_ordered
from touchstone.oracle.graph.operators.family import IN_STEPS, Flag
from touchstone.oracle.graph.operators.fused import parts

OPERATORS = parts.family()

_ACTIVATIONS: dict[str, Callable[[Tensor, Steps], Any]] = {
    "gelu": steps.tanh_gelu,  # The spec is silent; every kernel has tanh.
    "identity": lambda x, _: x,
    "relu": lambda x, _: np.maximum(x, 0),
    "silu": steps.swish,
}


@OPERATORS.define("MoE", IN_STEPS)
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    fc1: Tensor,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: Flag = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1,
    activation_beta: float = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    step: Steps,
) -> Any:
    """The spec calls the router's input `router_probs`, but kernels take its softmax."""
    parts.require_unused(
        use_sparse_mixer=use_sparse_mixer,
        swiglu_limit_after_activation=swiglu_limit_after_activation,
    )
    is_swiglu = activation_type == "swiglu"
    require(
        swiglu_fusion in ((0, 1, 2) if is_swiglu else (0,)), "that swiglu_fusion has no meaning"
    )
    require(
        not is_swiglu or (fc3 is None) == bool(swiglu_fusion), "swiglu needs a gate and a value"
    )
    require_defined(fc3 is not None or fc3_bias is None, "fc3 has a bias but no weights")
    tokens = x.reshape(-1, x.shape[-1])
    (count, hidden), inner = (len(fc1), x.shape[-1]), fc2.shape[-1]
    require(
        fc1.shape[1:] == (inner * (1 + bool(swiglu_fusion)), hidden)
        and fc2.shape == (count, hidden, inner),
        f"weights of shapes {fc1.shape} and {fc2.shape} are not in the spec's layout",
    )
    parts.require_shape("router_probs", logits, (len(tokens), count))
    require_defined(0 < k <= count, f"it takes {k} of {count} experts")
    chosen, shares = _route(logits, k, normalize_routing_weights, step)

    def layer(x: Tensor, weights: Tensor, bias: Tensor | None, expert: int) -> Tensor:
        return parts.project(x, weights[expert].T, None if bias is None else bias[expert], step)

    results = np.zeros((k, *tokens.shape))
    places = chosen.cumsum(1) - 1
    # An expert with no tokens takes its steps too, so that every run numbers the steps alike.
    for expert in range(count):
        rows = np.flatnonzero(chosen[:, expert])
        gate = layer(tokens[rows], fc1, fc1_bias, expert)
        value = None if fc3 is None else layer(tokens[rows], fc3, fc3_bias, expert)
        if swiglu_fusion:
            gate, value = (
                (gate[:, ::2], gate[:, 1::2]) if swiglu_fusion == 1 else np.hsplit(gate, 2)
            )
        if is_swiglu and value is not None:
            gate = steps.swish(np.minimum(gate, swiglu_limit), step, activation_alpha)
            value = np.clip(value, -swiglu_limit, swiglu_limit)
            value = parts.add(value, np.asarray(float(activation_beta)), step)
        else:
            gate = choose("activation_type", activation_type, _ACTIVATIONS)(gate, step)
        active = gate if value is None else step.multiply(gate, value)
        y = layer(active, fc2, fc2_bias, expert)
        results[places[rows, expert], rows] = step.multiply(y, shares[rows, expert, None])
    return step(Rounding.SUM, lambda terms: terms.sum(0), results).reshape(x.shape)


def _route(logits: Tensor, k: int, normalize: int, step: Steps) -> tuple[Tensor, Tensor]:
    """For each token and expert, whether the token goes there, and with what weight."""

    def best(shares: Tensor) -> Tensor:
        return np.argsort(np.argsort(-shares, kind="stable")) < k

    shares = steps.softmax(logits, -1, step)
    require_ordered(shares)
    chosen = step(Rounding.EXACT, best, shares)
    if normalize:
        total = step(Rounding.SUM, lambda x: x.sum(1, keepdims=True), shares * chosen)
        shares = step.divide(shares * chosen, total)
    return chosen, shares
