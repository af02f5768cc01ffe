"""Gathers, scatters and the arithmetic on their indices."""

import numpy as np

from benchmarks.blind_spots.graphs.builder import (
    GraphFamily,
    cast,
    floats,
    ints,
    let,
    mean,
    op,
    total,
    w,
)

GRAPHS = add = GraphFamily("indices")

add(
    "rows_of_result",
    lambda x, i: op.Gather(op.Tanh(x @ w(4, 6)), i),
    x=floats(30, 4),
    i=ints(30, 8),
)
add(
    "columns_of_result",
    lambda x, i: op.Gather(op.Softmax(x), i, axis=1),
    x=floats(4, 7),
    i=ints(7, 5),
)
add(
    "dynamic_rows",
    lambda x, i: op.Sigmoid(op.Gather(x, i, axis=1)),
    x=floats("b", "t", 3),
    i=ints(4, "k"),
)
add(
    "picked_logits",
    lambda x, i: op.GatherElements(op.LogSoftmax(x @ w(4, 9)), i, axis=1),
    x=floats(6, 4),
    i=ints(9, 6, 1),
)
add("points", lambda x, i: op.GatherND(op.Erf(x), i), x=floats(5, 9, 2), i=ints(5, 6, 2))
add(
    "batched_points",
    lambda x, i: op.GatherND(op.Sin(x), i, batch_dims=1),
    x=floats(2, 11, 3),
    i=ints(11, 2, 4, 1),
)
add(
    "two_tables",
    lambda a, b: op.LayerNormalization(op.Gather(w(100, 8), a) + op.Gather(w(2, 8), b), w(8)),
    ids=ints(100, 2, 6),
    types=ints(2, 2, 6),
)
add("bag", lambda i: op.Relu(mean(op.Gather(w(50, 4), i), 1) @ w(4, 4)), ids=ints(50, 4, 5))
add(
    "messages",
    lambda x, a, b: op.ScatterElements(
        x, op.Expand(op.Unsqueeze(b, [1]), [12, 4]), op.Gather(x @ w(4, 4), a), reduction="add"
    ),
    x=floats(6, 4),
    source=ints(6, 12),
    target=ints(6, 12),
)
add(
    "segment_max",
    lambda x, i, u: op.ScatterElements(op.Neg(op.Abs(x)), i, u, reduction="max"),
    x=floats(5),
    i=ints(5, 12),
    u=floats(12),
)
add(
    "cache_write",
    lambda x, i, u: op.ScatterND(op.Tanh(x), i, u @ w(4, 4)),
    cache=floats(10, 4),
    slot=ints(10, 3, 1),
    new=floats(3, 4),
)
add(
    "one_hot",
    lambda x, i: total(op.OneHot(i, 6, [0.0, 1.0]) * op.Softmax(x), 1),
    x=floats(8, 6),
    i=ints(6, 8),
)
add("hashed", lambda i: op.Gather(w(7, 4), op.Mod(i * 31, 7)), ids=ints(1000, 12))
add(
    "field_offsets",
    lambda i: total(op.Gather(w(30, 4), i + np.array([0, 10, 20])), 1),
    fields=ints(10, 5, 3),
)
add(
    "relative",
    lambda a, b: op.Gather(w(9, 2), op.Clip(op.Unsqueeze(a, [1]) - b, -4, 4) + 4),
    a=ints(20, 6),
    b=ints(20, 6),
)
add(
    "top_values",
    lambda x, v: op.GatherElements(v, op.TopK(x @ w(4, 10), [3], results=2)[1], axis=1),
    x=floats(4, 4),
    v=floats(4, 10),
)
add(
    "nearest_code",
    lambda x: let(
        w(12, 4),
        lambda c: op.Gather(
            c,
            op.ArgMin(
                op.ReduceSumSquare(op.Unsqueeze(x, [1]) - c, [2], keepdims=0), axis=1, keepdims=0
            ),
        ),
    ),
    x=floats(10, 4),
)
add(
    "last_token",
    lambda x, n: op.Gather(op.Tanh(x), n - 1, axis=1) @ w(4, 2),
    x=floats(2, 9, 4),
    length=ints(10, start=1),
)
add("index_of_index", lambda i: op.Gather(w(5, 3), op.Gather(np.arange(40) % 5, i)), i=ints(40, 9))
add(
    "buckets",
    lambda x: op.Gather(w(8, 2), cast(op.Clip(op.Floor(x * 2.0 + 4.0), 0.0, 7.0), 7)),
    x=floats(16),
)
add(
    "reversed",
    lambda x, n: op.ReverseSequence(op.Cos(x), n, batch_axis=0, time_axis=1),
    x=floats(3, 6, 2),
    lengths=ints(7, 3, start=1),
)
add(
    "reshaped_rows",
    lambda x, i: op.Gather(
        op.Reshape(op.Relu(x), op.Concat([-1], op.Shape(x, start=2), axis=0)), i
    ),
    x=floats("b", "t", 4),
    i=ints(4, 6),
)
