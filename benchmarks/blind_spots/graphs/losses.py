"""Losses and metrics, most of which end in a single number."""

from benchmarks.blind_spots.graphs.builder import (
    GraphFamily,
    cast,
    floats,
    ints,
    let,
    mask,
    mean,
    op,
    total,
    w,
)

GRAPHS = add = GraphFamily("losses")
X = floats(8, 6)
LABELS = ints(6, 8)

add("cross_entropy", lambda x, t: op.SoftmaxCrossEntropyLoss(x @ w(6, 6), t), x=X, t=LABELS)
add(
    "weighted",
    lambda x, t: op.NegativeLogLikelihoodLoss(op.LogSoftmax(x), t, op.Abs(w(6)), ignore_index=1),
    x=X,
    t=LABELS,
)
add(
    "per_pixel",
    lambda x, t: op.SoftmaxCrossEntropyLoss(op.Conv(x, w(5, 2, 1, 1)), t, reduction="sum"),
    x=floats(2, 2, 3, 3),
    t=ints(5, 2, 3, 3),
)
add(
    "next_token",
    lambda x, t: op.Exp(
        op.SoftmaxCrossEntropyLoss(op.Reshape(x @ w(4, 12), [-1, 12]), op.Reshape(t, [-1]))
    ),
    x=floats("b", "t", 4),
    labels=ints(12, "b", "t"),
)
add("squared", lambda x, y: mean(op.Pow(x @ w(6, 6) - y, 2.0)), x=X, y=X)
add(
    "huber",
    lambda x, y: let(
        op.Abs(x - y), lambda d: mean(op.Where(op.Less(d, 2.5), d * d * 0.5, d * 2.5 - 3.125))
    ),
    x=X,
    y=X,
)
add(
    "binary",
    lambda x, y: let(
        op.Sigmoid(x), lambda p: op.Neg(mean(y * op.Log(p) + (1.0 - y) * op.Log(1.0 - p)))
    ),
    x=X,
    y=X,
)
add(
    "binary_of_probabilities",
    lambda p, y: op.Neg(mean(y * op.Log(p) + (1.0 - y) * op.Log(1.0 - p))),
    p=X,
    y=X,
)
add("with_logits", lambda x, y: mean(op.Relu(x) - x * y + op.Softplus(op.Neg(op.Abs(x)))), x=X, y=X)
add(
    "divergence",
    lambda x, y: let(op.Softmax(y), lambda q: total(q * (op.Log(q) - op.LogSoftmax(x)))),
    x=X,
    y=X,
)
add("hinge", lambda x, y: mean(op.Max(1.0 - x * op.Sign(y), 0.0)), x=X, y=X)
add(
    "triplet",
    lambda a, p, n: mean(op.Relu(op.ReduceL2(a - p, [1]) - op.ReduceL2(a - n, [1]) + 0.2)),
    a=X,
    p=X,
    n=X,
)
add(
    "cosine",
    lambda x, y: mean(
        1.0 - total(x * y, 1, 1) / op.Max(op.ReduceL2(x, [1]) * op.ReduceL2(y, [1]), 1e-8)
    ),
    x=X,
    y=X,
)
add(
    "dice",
    lambda x, m: let(
        op.Sigmoid(x), lambda p: 1.0 - (total(p * m) * 2.0 + 1.0) / (total(p) + total(m) + 1.0)
    ),
    x=X,
    mask=mask(8, 6),
)
add(
    "focal",
    lambda x, t: let(
        op.GatherElements(op.Softmax(x), t, axis=1),
        lambda p: op.Neg(mean(op.Pow(1.0 - p, 2.0) * op.Log(p))),
    ),
    x=X,
    t=ints(6, 8, 1),
)
add("log_error", lambda x, y: op.Sqrt(mean(op.Pow(op.Log(x) - op.Log(y), 2.0))), x=X, y=X)
add(
    "gaussian",
    lambda m, v, y: mean(op.Log(v) + op.Pow(y - m, 2.0) / v) * 0.5,
    mu=X,
    variance=X,
    y=X,
)
add(
    "accuracy",
    lambda x, t: mean(cast(op.Equal(op.ArgMax(x @ w(6, 6), axis=1, keepdims=0), t))),
    x=X,
    t=LABELS,
)
add(
    "contrastive",
    lambda x, y: op.SoftmaxCrossEntropyLoss(
        op.LpNormalization(x) @ op.Transpose(op.LpNormalization(y)) / 0.07, list(range(8))
    ),
    x=X,
    y=X,
)
add(
    "clipped_ratio",
    lambda new, old, gain: let(
        op.Exp(new - old), lambda r: op.Neg(mean(op.Min(r * gain, op.Clip(r, 0.8, 1.2) * gain)))
    ),
    new=X,
    old=X,
    gain=X,
)
add("latent_prior", lambda m, v: total(op.Exp(v) + m * m - v - 1.0) * 0.5, mu=X, log_variance=X)
add(
    "signal_to_noise",
    lambda x, y: (
        op.Log(op.ReduceSumSquare(y, [1]) / (op.ReduceSumSquare(x - y, [1]) + 1e-8)) * 4.343
    ),
    x=X,
    y=X,
)
