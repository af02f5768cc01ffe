"""Blocks in half precision, whose allowances are a thousand times as wide."""

from benchmarks.blind_spots.graphs.builder import (
    HALF,
    GraphFamily,
    cast,
    halves,
    ints,
    let,
    mask,
    mean,
    op,
    scores,
    total,
    w,
)

GRAPHS = add = GraphFamily("float16")
X, TOKENS, IMAGE = halves(4, 16), halves(2, 6, 8), halves(1, 3, 8, 8)

add("perceptron", lambda x: op.Relu(x @ w(16, 16) + w(16)) @ w(16, 4), x=X)
add("gated", lambda x: let(x @ w(16, 16), lambda g: g * op.Sigmoid(g) * (x @ w(16, 16))), x=X)
add("erf_gelu", lambda x: let(x @ w(16, 16), lambda h: h * 0.5 * (op.Erf(h / 1.414) + 1.0)), x=X)
add("tanh_gelu", lambda x: x * 0.5 * (op.Tanh((x + op.Pow(x, 3.0) * 0.0447) * 0.798) + 1.0), x=X)
add("rms_norm", lambda x: x / op.Sqrt(mean(x * x, 1, 1) + 1e-5) * w(16), x=X)
add(
    "rms_norm_in_float32",
    lambda x: let(cast(x), lambda f: cast(f / op.Sqrt(mean(f * f, 1, 1)), HALF) * w(16)),
    x=X,
)
add("residual_norm", lambda x: op.LayerNormalization(x + x @ w(16, 16), w(16), w(16)), x=X)
add("attention", lambda x: op.Softmax(scores(x @ w(8, 8), x) * 0.35) @ x, x=TOKENS)
add(
    "masked_attention",
    lambda x, m: op.Softmax(scores(x, x) + (1.0 - m) * -1e4) @ x,
    x=TOKENS,
    mask=mask(2, 1, 6, element=HALF),
)
add(
    "written_softmax",
    lambda x: let(op.Exp(x - op.ReduceMax(x, [1])), lambda e: e / total(e, 1, 1)),
    x=X,
)
add(
    "rotary",
    lambda x: let(
        *op.Split(x, axis=2, num_outputs=2, results=2),
        w(6, 8),
        lambda a, b, t: x * op.Cos(t) + op.Concat(op.Neg(b), a, axis=2) * op.Sin(t),
    ),
    x=TOKENS,
)
add("soft_cap", lambda x: op.Tanh(x @ w(16, 8) / 30.0) * 30.0, x=X)
add("relu6", lambda x: op.Clip(op.Conv(x, w(4, 3, 3, 3), w(4), pads=[1] * 4), 0.0, 6.0), x=IMAGE)
add(
    "batch_norm",
    lambda x: op.LeakyRelu(
        op.BatchNormalization(op.Conv(x, w(4, 3, 3, 3)), w(4), w(4), w(4), [0.5, 1.0, 2.0, 0.1]),
        alpha=0.1,
    ),
    x=IMAGE,
)
add(
    "excitation",
    lambda x: x * op.HardSigmoid(op.Conv(op.GlobalAveragePool(x), w(3, 3, 1, 1))),
    x=IMAGE,
)
add(
    "depthwise",
    lambda x: op.MaxPool(
        op.HardSwish(op.Conv(x, w(3, 1, 3, 3), group=3)), kernel_shape=[2, 2], strides=[2, 2]
    ),
    x=IMAGE,
)
add("upsample", lambda x: op.Tanh(op.DepthToSpace(op.Conv(x, w(8, 3, 1, 1)), blocksize=2)), x=IMAGE)
add("instance_norm", lambda x: op.Elu(op.InstanceNormalization(x, w(3), w(3))) + x, x=IMAGE)
add("embedding", lambda i, x: op.Gather(w(40, 8), i) * 2.83 + x, ids=ints(40, 2, 6), x=TOKENS)
add("adapter", lambda x: x @ w(16, 16) + x @ w(16, 2) @ w(2, 16, scale=0.02) * 0.5, x=X)
add(
    "classifier",
    lambda x: op.LogSoftmax(op.Gemm(op.Tanh(x), w(5, 16), w(5), transB=1, alpha=0.5)),
    x=X,
)
add("variance", lambda x: let(mean(x, 1), lambda m: op.Sqrt(mean(x * x, 1) - m * m)), x=X)
