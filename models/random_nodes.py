"""Models that draw random numbers. Each is judged on lifted noise, and on its generators apart."""

from touchstone.authoring import Suite, Uniform

suite = Suite(adapt=True)

suite.onnx(
    "variational_sample",
    """g (float[batch, 4] mean, float[batch, 4] log_variance) => (float[batch, 4] z) {
        noise = RandomNormalLike(mean)
        spread = Exp(log_variance)
        scaled = Mul(noise, spread)
        z = Add(mean, scaled)
    }""",
    opset=17,
    dims={"batch": [3, 1]},
)
suite.onnx(
    "fixed_shapes",
    """g (double[2, 3] x) => (double[2, 3] y) {
        jitter = RandomUniform<shape = [3], low = -2.0, high = 0.5, dtype = 11>()
        gain = RandomNormal<shape = [2, 1], mean = 3.0, scale = 0.5, dtype = 11, seed = 7.0>()
        moved = Add(x, jitter)
        y = Mul(moved, gain)
    }""",
    opset=13,
)
suite.onnx(
    "length_from_data",
    """g (float[12] x) => (float[n] y) <float zero = {0}> {
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        dither = RandomUniformLike(kept)
        y = Add(kept, dither)
    }""",
    opset=13,
)
suite.onnx(
    "random_walk",
    """g (float[3] start) => (float[3] end, float[4, 3] path) <int64 turns = {4}, bool go = {1}> {
        end, path = Loop(turns, go, start) <
            body = turn (int64 i, bool going, float[3] at)
                => (bool on, float[3] to, float[3] seen) {
                step = RandomNormal<shape = [3], scale = 0.25>()
                to = Add(at, step)
                seen = Identity(to)
                on = Identity(going)
            }
        >
    }""",
    opset=16,
)
suite.onnx(
    "monte_carlo_dropout",
    """g (float[4, 8] x) => (float[4, 8] y, bool[4, 8] mask) <float ratio = {0.3}, bool on = {1}> {
        y, mask = Dropout(x, ratio, on)
    }""",
    opset=13,
)
suite.onnx(
    "coins",
    "g (float[32] chance) => (float[32] y) { y = Bernoulli(chance) }",
    opset=15,
    inputs={"chance": Uniform(0, 1)},
)
suite.onnx(
    "next_tokens",
    """g (float[batch, 6] logits) => (int32[batch, 5] y) {
        y = Multinomial<sample_size = 5>(logits)
    }""",
    opset=13,
    dims={"batch": 4},
)
