"""Padding, causal and validity masks."""

import numpy as np

from benchmarks.blind_spots.graphs.builder import (
    BOOL,
    INT64,
    GraphFamily,
    bools,
    cast,
    floats,
    ints,
    let,
    mask,
    mean,
    op,
    scores,
    total,
    w,
)

GRAPHS = add = GraphFamily("masks")
X = floats(2, 8, 4)
LOWEST = float(np.finfo(np.float32).min)

add("mean_pool", lambda x, m: total(x * m, 1) / op.Clip(total(m, 1), 1e-9), x=X, mask=mask(2, 8, 1))
add("max_pool", lambda x, m: op.ReduceMax(x + (1.0 - m) * -1e9, [1]), x=X, mask=mask(2, 8, 1))
add(
    "additive",
    lambda q, k, m: op.Softmax(scores(q, k) + (1.0 - m) * -1e4) @ k,
    q=X,
    k=X,
    attention_mask=mask(2, 1, 8),
)
add(
    "filled",
    lambda q, k, m: op.Softmax(op.Where(m, scores(q, k), LOWEST)) @ k,
    q=X,
    k=X,
    mask=bools(2, 1, 8),
)
add(
    "causal",
    lambda q, k: op.Softmax(scores(q, k) * 0.5 + op.Trilu(np.full((8, 8), -1e9), 1, upper=1)) @ k,
    q=X,
    k=X,
)
add(
    "token_mask",
    lambda x, m: op.Tanh(x @ w(4, 4)) * op.Unsqueeze(cast(m), [2]),
    x=floats("b", "t", 4),
    attention_mask=mask("b", "t", element=INT64),
)
add(
    "from_lengths",
    lambda x, n: op.Where(op.Less(op.Range(0, 12, 1), op.Unsqueeze(n, [1])), x, 0.0),
    x=floats(4, 12),
    lengths=ints(13, 4),
)
add(
    "from_padding",
    lambda ids: op.Gather(w(500, 4), ids) * op.Unsqueeze(cast(op.Not(op.Equal(ids, 0))), [2]),
    ids=ints(500, 4, 16),
)
add(
    "positions",
    lambda m: op.Gather(w(40, 4), op.CumSum(m, 1) * m),
    attention_mask=mask(3, 16, element=INT64),
)
add(
    "no_data",
    lambda x: op.AveragePool(op.Where(op.Less(x, -0.5), 0.0, x), kernel_shape=[2, 2]),
    x=floats(1, 2, 6, 6),
)
add(
    "inpaint",
    lambda x, y, m: x * m + op.Sigmoid(y) * (1.0 - m),
    x=floats(1, 3, 6, 6),
    y=floats(1, 3, 6, 6),
    mask=mask(1, 1, 6, 6),
)
add(
    "both_valid",
    lambda x, a, b: op.Where(op.And(a, op.Not(b)), op.Exp(x), x),
    x=X,
    a=bools(2, 8, 1),
    b=bools(2, 1, 4),
)
add(
    "log_probabilities",
    lambda x, m: op.LogSoftmax(op.Where(m, x @ w(4, 6), -1e9)),
    x=floats(5, 4),
    allowed=bools(5, 6),
)
add(
    "window",
    lambda q, k: op.Softmax(
        op.Where(
            cast(op.Trilu(op.Trilu(np.ones((8, 8)), 0, upper=0), -2, upper=1), BOOL),
            scores(q, k),
            -1e9,
        )
    ),
    q=X,
    k=X,
)
add(
    "norm_of_valid",
    lambda x, m: let(
        x - total(x * m, 1, 1) / (total(m, 1, 1) + 1e-6),
        lambda d: d * m / op.Sqrt(mean(d * d, 1, 1) + 1e-5),
    ),
    x=X,
    padding_mask=mask(2, 8, 1),
)
add(
    "threshold", lambda x: let(op.Sigmoid(x @ w(4, 4)), lambda p: p * cast(op.Greater(p, 0.9))), x=X
)
add(
    "compress", lambda x, m: op.Softplus(op.Compress(x, m, axis=0)), x=floats(12, 3), keep=bools(12)
)
add(
    "outer_mask",
    lambda q, m: scores(q, q) * (op.Unsqueeze(m, [1]) * op.Unsqueeze(m, [2])),
    q=X,
    mask=mask(2, 8),
)
add(
    "channel_mask",
    lambda x, m: op.Relu(op.Conv(x, w(4, 3, 3, 3))) * m,
    x=floats(2, 3, 6, 6),
    mask=mask(2, 4, 1, 1),
)
add(
    "top_p",
    lambda x: let(
        op.Softmax(x * 3.0), lambda p: op.Where(op.Greater(op.CumSum(p, 1), 0.8), 0.0, p)
    ),
    x=floats(4, 10),
)
add(
    "frame_mask",
    lambda x, n: (
        op.Conv(x, w(2, 2, 3), pads=[1, 1]) * cast(op.Less(op.Range(0.0, 16.0, 1.0), cast(n)))
    ),
    x=floats(3, 2, 16),
    frames=ints(17, 3, 1, 1),
)
add(
    "segments",
    lambda q, s: op.Softmax(
        op.Where(op.Equal(op.Unsqueeze(s, [1]), op.Unsqueeze(s, [2])), scores(q, q), -1e9)
    ),
    q=X,
    segment=ints(3, 2, 8),
)
