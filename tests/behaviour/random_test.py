"""Random models, on the noise that the backend draws for them."""

import numpy as np
from absl.testing import absltest, parameterized

from tests.behaviour.testing import check, model

# The faults of these two are in the model as it is written, as those of a bad fusion would be.
AS_WRITTEN = "'RandomUniformLike' in operators and len(operators) > 1"
JITTER = model(
    "(float[n,32] x) => (float[n,32] y) { u = RandomUniformLike(x) e = Exp(x) y = Mul(e, u) }"
)
PARTLY_RANDOM = model(
    """(float[4,8] x) => (float[4,16] y) {
        u = RandomUniformLike(x) e = Exp(x) y = Concat<axis = 1>(u, e) }"""
)
# As torch exports one: the noise is sized at run time, and the weights have `value_info`.
DECODER = model(
    """(float[n,8] x) => (float[n,8] y) <float[8,8] w> {
        h = MatMul(x, w) size = Shape(h) zeros = ConstantOfShape(size)
        u = RandomUniformLike(zeros) z = Add(h, u) y = Sigmoid(z) }""",
    w=np.eye(8, dtype=np.float32),
)
UNIFORM = model("(float[64] x) => (float[64] y) { y = RandomUniformLike(x) }")
NORMAL = model("(float[64] x) => (float[64] y) { y = RandomNormalLike(x) }")
TOKEN = model("(float[1,v] x) => (int32[1,1] y) { y = Multinomial(x) }")


class OwnNoiseTest(parameterized.TestCase):
    @parameterized.parameters(
        (JITTER, "y[:, 1:]", r"it is float32\[1, 31\], not float32\[1, 32\]"),
        (JITTER, "y[:1]", r"set 1: with its own noise, it is float32\[1, 32\], not float32\[3,"),
        (JITTER, "np.where(np.arange(32) == 5, np.inf, y)", "1 of its elements are NaN or inf"),
        (JITTER, "np.exp(x['x']) * np.linspace(0, 1, 32, dtype='f')", "repeat the previous run"),
        (JITTER, "4 * y", "its mean is about"),
        (JITTER, "y[:1].repeat(len(y), 0)", "set 1: with its own noise, .* repeat the row before"),
        (DECODER, "3 * y", "its mean is about"),
        (PARTLY_RANDOM, "y + np.float32(np.arange(16) == 15) / 999", "that no noise reaches"),
    )
    def test_a_fault_of_the_model_as_written(self, checked, fault, message):
        self.assertEqual(check(checked).verdict, "pass")
        result = check(checked, fault, when=AS_WRITTEN)
        self.assertEqual(result.verdict, "mismatch")
        self.assertRegex(result.message, message)

    @parameterized.named_parameters(
        ("nan_by_chance", "(float[3] y) { n = RandomNormalLike(x) y = Sqrt(n) }"),
        (
            "shape_by_chance",
            "(int64[1,?] y) { n = RandomNormalLike(x) r = Relu(n) y = NonZero(r) }",
        ),
        ("one_bit", "(bool[1] y) { n = RandomNormalLike(x) m = ReduceMax(n) y = IsInf(m) }"),
        ("seeded", "(float[3] y) { n = RandomNormalLike<seed = 1.0>(x) y = Add(n, x) }"),
    )
    def test_what_chance_explains_passes(self, rest):
        for seed in range(3):
            self.assertEqual(check(model(f"(float[3] x) => {rest}"), seed=seed).verdict, "pass")

    def test_a_seed_may_start_again_at_each_run(self):
        seeded = model("(float[64] x) => (float[64] y) { y = RandomUniformLike<seed = 1.0>(x) }")
        frozen = {"fault": "earlier[0]", "when": "earlier and 'RandomUniformLike' in operators"}
        self.assertEqual(check(seeded, **frozen).verdict, "pass")
        self.assertIn("of the run before", check(UNIFORM, **frozen).message)


class SupportTest(parameterized.TestCase):
    @parameterized.parameters(
        (UNIFORM, "(np.floor(y * 256) + 0.5) / 256", "none of .* lies between"),
        (NORMAL, "np.clip(y, -3, 3)", "none of .* lies between -inf and -3"),
        (TOKEN, "np.minimum(y, 298)", "class 298 where only class 299"),
    )
    def test_outcomes_that_never_come(self, checked, fault, message):
        shapes = {"v": 300} if checked is TOKEN else None
        self.assertEqual(check(checked, shapes=shapes).verdict, "pass")
        draws = "operators & {'RandomUniformLike', 'RandomNormalLike', 'Multinomial'}"
        self.assertRegex(check(checked, fault, when=draws, shapes=shapes).message, message)

    def test_a_rare_coin(self):
        coins = model("(float[8] x) => (float[8] y) { y = Bernoulli(x) }")
        flip = "np.float32(np.random.default_rng(len(earlier)).random(y.shape) < {})"
        for chance, verdict in (("x", "pass"), ("np.round(x * 256) / 256", "mismatch")):
            fault = flip.format(chance.replace("x", "[*x.values()][0]"))
            inputs = np.linspace(0, 1, 8, dtype=np.float32)
            result = check(coins, fault, inputs, when="'Bernoulli' in operators")
            self.assertEqual(result.verdict, verdict, result)


if __name__ == "__main__":
    absltest.main()
