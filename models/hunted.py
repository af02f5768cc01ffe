"""Float and integer faults that `touchstone hunt` finds in onnxruntime.

Their known gaps describe them. Where a right value is stated, it was worked out apart from
the oracle.
"""

from typing import Any

import numpy as np

from touchstone.authoring import Suite

suite = Suite(adapt=True)


def add(
    name: str, text: str, y: Any = None, *, opset: int = 17, weak: str = "", **inputs: Any
) -> None:
    known = {} if y is None else {"y": y}
    suite.onnx(name, f"{name} {text}", opset=opset, inputs=inputs, known=known, weak=weak)


# Arithmetic.

add(
    "reciprocal_of_integers",
    """(int32[2] x, int32[2] z) => (int32[2] y) <int32 one = {1}> {
        inverse = Div(one, x)
        y = Mul(inverse, z)
    }""",
    [0, 6],
    x=[2, 1],
    z=[8, 6],
)
add(
    "reciprocal_raises_rank",
    """(float[2] x, float[2] z) => (float[?, ?] y) <float[1, 1] one = {1}> {
        inverse = Div(one, x)
        y = Mul(inverse, z)
    }""",
    [[4, 1.5]],
    x=[2, 4],
    z=[8, 6],
)
add(
    "slopes_of_either_zero",
    """(float[1] x) => (float[1] y) {
        below = LeakyRelu <alpha = 0.0> (x)
        above = LeakyRelu <alpha = -0.0> (x)
        first = Div(x, below)
        second = Div(x, above)
        y = Sub(first, second)
    }""",
    [np.inf],
    x=[-1],
)
add(
    "relu_and_clip_in_float64",
    """(double[3] x) => (double[3] y) <double low = {-1}, double high = {1}> {
        positive = Relu(x)
        y = Clip(positive, low, high)
    }""",
    [0, 0.5, 1],
    x=[-2, 0.5, 3],
)
add(
    "relu_and_clip_below_zero",
    """(float[2] x) => (float[2] y) {
        positive = Relu(x)
        y = Clip <min = -1.0, max = -0.5> (positive)
    }""",
    [-0.5, -0.5],
    opset=9,
    weak="Every input gives the upper bound.",
    x=[-2, 3],
)
add(
    "float16_between_casts",
    """(float[2] x) => (float[2] y) {
        narrow = Cast <to = 10> (x)
        positive = Relu(narrow)
        y = Cast <to = 1> (positive)
    }""",
    [2048, 1],
    x=[2049, 1.0001],
)
add(
    "cast_read_in_a_branch",
    """(float[2] x, bool always) => (float[2] y, float[2] z) {
        wide = Cast <to = 11> (x)
        narrow = Cast <to = 1> (wide)
        y = Neg(narrow)
        z = If (always) <
            then_branch = yes () => (float[2] copy) { copy = Identity(narrow) },
            else_branch = no () => (float[2] copy) { copy = Identity(narrow) }
        >
    }""",
    [-1, -2],
    x=[1, 2],
    always=True,
)
add(
    "clip_in_bfloat16",
    """(float[2] x) => (float[2] y) <float one = {1}> {
        narrow = Cast <to = 16> (x)
        high = Cast <to = 16> (one)
        clipped = Clip(narrow, , high)
        y = Cast <to = 1> (clipped)
    }""",
    [0.5, 1],
    opset=14,
    x=[0.5, 3],
)

# Activations.

TANH_GELU = """
    <float three = {3}, float cubic = {0.044715}, float root = {0.7978846}, float one = {1},
     float half = {0.5}>
    {
        cubed = Pow(x, three)
        scaled = Mul(cubed, cubic)
        sum = Add(x, scaled)
        inner = Mul(sum, root)
        squashed = Tanh(inner)
        gate = Add(squashed, one)
        halved = Mul(x, half)
        gelu = Mul(halved, gate)
        y = Neg(gelu)
"""
add("tanh_gelu_of_a_scalar", f"(float x) => (float y) {TANH_GELU} }}", x=1)
add(
    "tanh_gelu_shares_its_half",
    f"(float[2] x) => (float[2] y, float[2] z) {TANH_GELU} z = Abs(halved) }}",
    x=[1, -2],
)
add(
    "erf_gelu_raises_rank",
    """(float x) => (float[?] y) <float root = {1.4142135}, float one = {1}, float[1] half = {0.5}>
    {
        inner = Div(x, root)
        squashed = Erf(inner)
        gate = Add(squashed, one)
        halved = Mul(x, half)
        y = Mul(halved, gate)
    }""",
    opset=20,
    x=1,
)
add(
    "quick_gelu_raises_rank",
    """(float x) => (float[?] y) <float[1] alpha = {1.702}> {
        inner = Mul(x, alpha)
        gate = Sigmoid(inner)
        y = Mul(x, gate)
    }""",
    x=1,
)

# Norms.


def layer_norm(name: str, y: Any, changes: dict[str, str], opset: int = 17) -> None:
    """A layer norm in nine nodes, with pieces of its text changed."""
    text = """(float[2, 2] x) => (float[2, 2] y)
    <float power = {2}, float eps = {1e-12}, float[2] gain = {1, 2}, float[2] shift = {0, 1}>
    {
        mean = ReduceMean <axes = [1]> (x)
        centred = Sub(x, mean)
        squared = Pow(centred, power)
        variance = ReduceMean <axes = [1]> (squared)
        padded = Add(variance, eps)
        deviation = Sqrt(padded)
        unit = Div(centred, deviation)
        scaled = Mul(unit, gain)
        y = Add(scaled, shift)
    }"""
    for old, new in changes.items():
        text = text.replace(old, new)
    add(name, text, y, opset=opset, x=[[1, 5], [8, 4]])


layer_norm("layernorm_mean_minus_x", [[1, -1], [-1, 3]], {"Sub(x, mean)": "Sub(mean, x)"})
layer_norm("layernorm_sixth_power", [[-0.25, 1.5], [0.25, 0.5]], {"power = {2}": "power = {6}"})
layer_norm(
    "layernorm_divides_the_wrong_way",
    [[-1.5, 4], [1.5, -2]],
    {"Div(centred, deviation)": "Div(deviation, centred)", "1e-12": "5"},
)
layer_norm(
    "layernorm_shows_its_second_sub",
    [[-1, 3], [1, -1]],
    {
        "squared = ": "z = Sub(x, mean) squared = ",
        "Div(centred,": "Div(z,",
        "] y)": "] y, float[2, 2] z)",
    },
    opset=10,
)
add(
    "rmsnorm_raises_rank",
    """(float[2, 2] x) => (float[?, ?, ?] y)
    <float two = {2}, float[1, 1, 1] eps = {1e-12}, float[2] gain = {1, 2}>
    {
        squared = Pow(x, two)
        mean = ReduceMean <axes = [-1]> (squared)
        padded = Add(mean, eps)
        root = Sqrt(padded)
        unit = Div(x, root)
        y = Mul(unit, gain)
    }""",
    [[[0.2, 2.8], [1.4, 0.4]]],
    x=[[1, 7], [7, 1]],
)
add(
    "skip_norm_over_two_axes",
    """(float[1, 2, 2] x, float[1, 2, 2] skip) => (float[1, 2, 2] y) <float[2] gain = {1, 1}> {
        sum = Add(x, skip)
        y = LayerNormalization <axis = 1, epsilon = 1e-12> (sum, gain)
    }""",
    [[[-1, -1], [1, 1]]],
    x=[[[0, 1], [2, 3]]],
    skip=[[[1, 0], [3, 2]]],
)
add(
    "skip_norm_with_one_gain",
    """(float[1, 1, 2] x, float[1, 1, 2] skip) => (float[1, 1, 2] y) <float[1] gain = {3}> {
        sum = Add(x, skip)
        y = LayerNormalization <epsilon = 1e-12> (sum, gain)
    }""",
    [[[-3, 3]]],
    x=[[[0, 3]]],
    skip=[[[1, 2]]],
)
add(
    "layernorm_with_empty_bias_input",
    """(float[1, 1, 2] x) => (float[1, 1, 2] y) <float[2] gain = {1, 2}> {
        y = LayerNormalization <epsilon = 1e-12> (x, gain, "")
    }""",
    [[[-1, 2]]],
    x=[[[1, 5]]],
)

# Attention.

BERT = """
    (int64[b, s] ids, int64[b, s] mask) => (float[b, s, 2] y {more_outputs})
    <float[3, 2] words = {{1, 2, 4, -1, -3, 0}}, float[3, 2] places = {{0, 1, 1, 0, 2, 2}},
     float[2, 2] wq = {{1, 0, 0.5, 1}}, float[2, 2] wk = {{1, -1, 0, 1}},
     float[2, 2] wv = {{2, 0, 1, 3}}, float[2, 2] wo = {{1, 0, 0, 1}},
     float[2] bq = {{0, 1}}, float[2] bk = {{1, 0}}, float[2] bv = {{1, 1}}, float[2] bo = {{0, 2}},
     float[2] gain = {{1, 2}}, float[2] shift = {{0, 1}}, float two = {{2}}, float eps = {{1e-5}},
     float root = {{1.4142135}}, float one = {{1}}, float penalty = {{-10000}},
     int64 first = {{0}}, int64 next = {{1}}, int64[4] split = {{0, 0, 1, 2}},
     int64[3] joined = {{0, 0, 2}}>
    {{
        sizes = Shape(ids)
        length = Gather(sizes, next)
        counted = Range(first, length, next)
        row = Unsqueeze <axes = [0]> (counted)
        positions = Expand(row, sizes)
        word = Gather(words, ids)
        place = Gather(places, positions)
        x = Add(word, place)

        mean = ReduceMean <axes = [-1]> (x)
        centred = Sub(x, mean)
        squared = Pow(centred, two)
        variance = ReduceMean <axes = [-1]> (squared)
        padded = Add(variance, eps)
        deviation = Sqrt(padded)
        unit = Div(centred, deviation)
        scaled = Mul(unit, gain)
        normed = Add(scaled, shift)

        q0 = MatMul(normed, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, split)
        k0 = MatMul(normed, wk)  k1 = Add(k0, bk)  k2 = Reshape(k1, split)
        v0 = MatMul(normed, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, split)
        q = Transpose <perm = [0, 2, 1, 3]> (q2)
        k = Transpose <perm = [0, 2, 3, 1]> (k2)
        v = Transpose <perm = [0, 2, 1, 3]> (v2)
        products = MatMul(q, k)
        scores = Div(products, root)

        m0 = Unsqueeze <axes = [1]> (mask)
        m1 = Unsqueeze <axes = [2]> (m0)
        kept = Cast <to = 1> (m1)
        dropped = Sub(one, kept)
        penalties = Mul(dropped, penalty)
        masked = Add(scores, penalties)

        shares = Softmax <axis = 3> (masked)
        mixed = MatMul(shares, v)
        o0 = Transpose <perm = [0, 2, 1, 3]> (mixed)
        o1 = Reshape(o0, joined)  o2 = MatMul(o1, wo)  o3 = Add(o2, bo)
        y = Add(o3, normed)
    }}
"""
PLAIN_BERT = BERT.format(more_outputs="")
add("attention_mask_above_one", PLAIN_BERT, opset=12, ids=[[0, 1]], mask=[[1, 2]])
add("embedding_counts_from_the_end", PLAIN_BERT, opset=12, ids=[[0, -2]], mask=[[1, 1]])
add(
    "attention_shows_its_scores",
    BERT.format(more_outputs=", float[b, 1, s, s] scores"),
    opset=12,
    ids=[[0, 1]],
    mask=[[1, 1]],
)
add(
    "attention_is_given_its_penalty",
    PLAIN_BERT.replace("mask) =>", "mask, float penalty) =>"),
    opset=12,
    ids=[[0, 1]],
    mask=[[1, 0]],
    penalty=-1,
)

# Products.

add(
    "transposed_times_a_vector",
    """(float[1, 2, 2] x, float[2] v) => (float[1, 2] y) {
        flipped = Transpose <perm = [0, 2, 1]> (x)
        y = MatMul(flipped, v)
    }""",
    [[31, 42]],
    x=[[[1, 2], [3, 4]]],
    v=[1, 10],
)
add(
    "gemm_shown_beside_its_transpose",
    """(float[1, 2] a, float[2, 1] b) => (float[1, 1] y, float[1, 1] z) {
        flipped = Transpose <perm = [1, 0]> (b)
        y = Gemm <transB = 1> (flipped, a)
        z = Transpose <perm = [1, 0]> (y)
    }""",
    [[11]],
    a=[[1, 2]],
    b=[[3], [4]],
)

# Layouts.

GATHERED_RANGE = """(float[4] x, int64 start, int64 limit) => (float[?] y) <int64 one = {1}> {
    indices = Range(start, limit, one)
    y = Gather(x, indices)
}"""
add("gather_a_range_across_zero", GATHERED_RANGE, [40, 10], x=[10, 20, 30, 40], start=-1, limit=1)
add("gather_an_empty_range", GATHERED_RANGE, [], x=[10, 20, 30, 40], start=0, limit=-1)
add(
    "slice_steps_without_axes",
    """(float[4] x) => (float[?] y)
    <int64[1] start = {0}, int64[1] end = {9223372036854775807}, int64[1] step = {2}>
    {
        negated = Neg(x)
        some = Slice(negated, start, end, "", step)
        y = Abs(some)
    }""",
    [1, 3],
    x=[1, 2, 3, 4],
)
add(
    "pad_named_axes_between_transposes",
    """(float[1, 2] x) => (float[?, ?] y) <int64[2] pads = {1, 0}, int64[1] axes = {-1}> {
        flipped = Transpose <perm = [1, 0]> (x)
        padded = Pad(flipped, pads, , axes)
        y = Transpose <perm = [1, 0]> (padded)
    }""",
    [[0, 0], [1, 2]],
    opset=18,
    x=[[1, 2]],
)
add(
    "cubic_resize_between_transposes",
    """(float[1, 1, 1, 2] x) => (float[?, ?, ?, ?] y) <float[4] scales = {1, 1, 2, 2}> {
        last = Transpose <perm = [0, 2, 3, 1]> (x)
        larger = Resize <mode = "cubic"> (last, , scales)
        y = Transpose <perm = [0, 3, 1, 2]> (larger)
    }""",
    x=[[[[1, 3]]]],
)
add(
    "reshape_nothing_by_a_given_size",
    """(float[2, 0, 3] x, int64[1] last) => (float[?, ?, ?] y)
    <int64[1] first = {2}, int64[1] same = {0}>
    {
        shape = Concat <axis = 0> (first, same, last)
        y = Reshape(x, shape)
    }""",
    x=np.zeros((2, 0, 3), np.float32),
    last=[3],
)

# Kernels.

add(
    "slice_backwards_to_the_far_end",
    """(float[3] x) => (float[?] y)
    <int64[1] start = {1}, int64[1] end = {9223372036854775807}, int64[1] axis = {0},
     int64[1] step = {-1}>
    {
        y = Slice(x, start, end, axis, step)
    }""",
    [],
    x=[1, 2, 3],
)
add(
    "cosine_near_zero_in_float64",
    "(double[8] x) => (double[8] y) { y = Cos(x) }",
    x=np.linspace(1.5705, 1.5712, 8),
)
add(
    "squeeze_with_empty_axes_input",
    '(float[1, 2] x) => (float[?] y) { y = Squeeze(x, "") }',
    [1, 2],
    x=[[1, 2]],
)
add(
    "conv_transpose_same_with_a_long_stride",
    """(float[1, 1, 2] x) => (float[?, ?, ?] y) <float[1, 1, 1] w = {1}> {
        y = ConvTranspose <auto_pad = "SAME_LOWER", strides = [2]> (x, w)
    }""",
    x=[[[1, 2]]],
)
add(
    "pool_same_with_a_long_stride",
    """(float[1, 1, 2] x) => (float[1, 1, 1] y) {
        y = MaxPool <kernel_shape = [1], strides = [2], auto_pad = "SAME_UPPER"> (x)
    }""",
    [[[1]]],
    x=[[[1, 2]]],
)
add(
    "pool_of_no_channels",
    "(float[1, 0, 2] x) => (float[1, 0, 1] y) { y = MaxPool <kernel_shape = [2]> (x) }",
    x=np.zeros((1, 0, 2), np.float32),
)
