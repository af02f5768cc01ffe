import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases.golden import NoteKind
from touchstone.check import weak_golden
from touchstone.numerics.refusals import Refused
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.testing import accepted, normal, parse

f32 = np.float32


def answer_for(graph, functions="", **inputs):
    (answer,) = onnx_answer(parse(graph, functions=functions), [inputs])
    return answer


def in_order(x, w):
    """A product summed term by term, the least accurate way that is still right."""
    return np.cumsum(x[:, :, None] * w, axis=1, dtype=x.dtype)[:, -1]


class NoiseTest(parameterized.TestCase):
    MATMUL = "g (float[M,K] x, float[K,N] w) => (float[M,N] y) { y = MatMul(x, w) }"

    @parameterized.parameters(1e-20, 1e-3, 1, 1e20)
    def test_passes_rounding_and_fails_a_small_fault_at_any_scale(self, scale):
        x, w = normal(8, 64) * f32(scale), normal(64, 8, seed=1)
        answer = answer_for(self.MATMUL, x=x, w=w)
        self.assertTrue(accepted(answer, in_order(x, w)).all())
        self.assertFalse(accepted(answer, in_order(x, w * f32(1.00002))).all())
        self.assertEmpty(answer.notes)

    def test_a_long_sum_may_drift(self):
        x, w = np.abs(normal(4, 20000)), np.abs(normal(20000, 4, seed=1))
        self.assertTrue(accepted(answer_for(self.MATMUL, x=x, w=w), in_order(x, w)).all())

    def test_float64_is_held_to_float64(self):
        x, w = normal(8, 64).astype(float) / 3, normal(64, 8, seed=1).astype(float) / 3
        answer = answer_for(self.MATMUL.replace("float", "double"), x=x, w=w)
        self.assertTrue(accepted(answer, in_order(x, w)).all())
        self.assertFalse(accepted(answer, (x @ w).astype(f32)).any())

    def test_cancellation_widens_only_the_elements_that_it_touches(self):
        x, big = normal(2), f32([1e6, 0])
        answer = answer_for(
            "g (float[2] x, float[2] b) => (float[2] y) { s = Add(x, b) y = Sub(s, b) }", x=x, b=big
        )
        self.assertTrue(accepted(answer, x + big - big).all())
        self.assertEqual(accepted(answer, x + f32(1e-3)).tolist(), [True, False])

    def test_moving_data_is_exact(self):
        x = normal(3, 4)
        answer = answer_for("g (float[3,4] x) => (float[4,3] y) { y = Transpose(x) }", x=x)
        self.assertTrue(accepted(answer, x.T).all())
        self.assertFalse(accepted(answer, np.nextafter(x.T, 9)).any())

    def test_a_cast_must_round_to_nearest(self):
        x = normal(100)
        answer = answer_for("g (float[100] x) => (float16[100] y) { y = Cast<to=10>(x) }", x=x)
        truncated = (x.view(np.uint32) & 0xFFFFE000).view(f32).astype(np.float16)
        self.assertTrue(accepted(answer, x.astype(np.float16)).all())
        self.assertFalse(accepted(answer, truncated).all())

    def test_a_cast_after_rounding_may_tip_but_not_vanish(self):
        x, w = normal(128, 32), normal(32, 128, seed=1)
        answer = answer_for(
            """g (float[M,K] x, float[K,N] w) => (float[M,N] y) {
                p = MatMul(x, w) h = Cast<to=10>(p) f = Cast<to=1>(h) y = Neg(f) }""",
            x=x,
            w=w,
        )
        rounded = -in_order(x, w).astype(np.float16).astype(f32)
        self.assertTrue((rounded != answer.expected["y"]).any())
        self.assertTrue(accepted(answer, rounded).all())
        self.assertLess(accepted(answer, -in_order(x, w)).mean(), 0.1)

    def test_an_intermediate_may_overflow(self):
        answer = answer_for(
            "g (float[2] x) => (float[2] y) { e = Exp(x) y = Log(e) }", x=f32([100, 1])
        )
        self.assertTrue(accepted(answer, f32([100, 1])).all())
        self.assertEqual(accepted(answer, f32([np.inf, np.inf])).tolist(), [True, False])
        self.assertEqual(answer.allowances["y"].overflow, "Exp 'e' overflows float32")
        self.assertIsNone(answer.allowances["y"].without_overflow().alternatives)

    def test_a_sigmoid_may_not_reach_zero_early(self):
        answer = answer_for(
            "g (float[2] x) => (float[2] y) { s = Sigmoid(x) y = Log(s) }", x=f32([-25, -80])
        )
        self.assertFalse(accepted(answer, f32([-np.inf, -np.inf])).any())

    @parameterized.parameters(
        "y = local.Shift(x)",
        """c = Constant<value = bool {1}>()
           y = If(c) <then_branch = t () => (float[9] a) { a = local.Shift(x) },
                      else_branch = e () => (float[9] b) { b = Identity(x) }>""",
    )
    def test_noise_reaches_into_functions_and_subgraphs(self, body):
        shift = """<domain: "local", opset_import: ["": 21]> Shift (x) => (y) {
            b = Constant<value = float {1000}>() s = Add(x, b) y = Sub(s, b) }"""
        x = normal(9)
        answer = answer_for(f"g (float[9] x) => (float[9] y) {{ {body} }}", shift, x=x)
        self.assertTrue(accepted(answer, x + f32(1000) - f32(1000)).all())
        self.assertFalse(accepted(answer, x + f32(0.01)).any())

    def test_every_tensor_of_a_sequence_has_an_allowance(self):
        answer = answer_for(
            "g (float[4] x) => (seq(float[4]) y) { e = Exp(x) y = SequenceConstruct(x, e) }",
            x=normal(4),
        )
        self.assertLess(answer.allowances["y[0]"].error.max(), 1e-30)
        self.assertGreater(answer.allowances["y[1]"].error.min(), 1e-8)

    @parameterized.parameters(([],), ([np.nan, np.inf, -np.inf, 0, 3e38, 1e-44],), (2.5,))
    def test_allowances_are_finite_at_the_edges(self, x):
        answer = answer_for("g (float[] x) => (float[] y) { y = Mul(x, x) }", x=np.array(x, f32))
        error = answer.allowances["y"].error
        self.assertEqual(error.shape, np.shape(x))
        self.assertTrue(np.isfinite(error).all())

    def test_an_answer_does_not_depend_on_what_ran_before(self):
        inputs = {"x": normal(8, 64), "w": normal(64, 8, seed=1)}
        first, _, last = onnx_answer(
            parse(self.MATMUL), [inputs, inputs | {"x": normal(2, 64)}, inputs]
        )
        self.assertEqual(
            first.allowances["y"].error.tobytes(), last.allowances["y"].error.tobytes()
        )

    def test_refusals_come_through(self):
        with self.assertRaisesRegex(Refused, "Vendor"):
            answer_for("g (float[2] x) => (float[2] y) { y = local.Vendor(x) }", x=normal(2))


class TieTest(parameterized.TestCase):
    def test_a_near_tie_has_two_right_values_and_no_more(self):
        answer = answer_for(
            "g (float[3] x, float k) => (float[3] y) { p = Mul(x, k) y = Floor(p) }",
            x=f32([0.7, 0.75, 0.33]),
            k=np.array(10, f32),
        )
        self.assertEqual(answer.expected["y"].tolist(), [6, 7, 3])
        self.assertEqual(accepted(answer, f32([7, 8, 4])).tolist(), [True, False, False])
        self.assertFalse(accepted(answer, f32([5, 6, 2])).any())
        self.assertFalse(accepted(answer, f32([6.5, 7.5, 3.5])).any())

    def test_an_exact_tie_is_strict(self):
        answer = answer_for(
            "g (float[2] x, float k) => (float[2] y) { p = Mul(x, k) y = Round(p) }",
            x=f32([5, 7]),
            k=np.array(0.5, f32),
        )
        self.assertEqual(answer.expected["y"].tolist(), [2, 4])
        self.assertIsNone(answer.allowances["y"].alternatives)

    @parameterized.parameters(([1, 2, 3], False), ([0.1, 0.2, 0.3], True))
    def test_equal_sums_tie_exactly_only_if_they_need_no_rounding(self, terms, either):
        answer = answer_for(
            """g (float[3,3] x, float[3] w) => (int64 y) {
                s = MatMul(x, w) y = ArgMax<keepdims=0>(s) }""",
            x=f32([terms, terms[::-1], [0, 0, 0]]),
            w=f32([1, 1, 1]),
        )
        self.assertEqual([bool(accepted(answer, i)) for i in range(3)], [True, either, False])

    def test_values_that_rounding_can_make_equal_may_be_equal(self):
        answer = answer_for(
            "g (float[2] a, float[2] b, float[2] c) => (bool[2] y)"
            "{ s = Add(a, b) y = Equal(s, c) }",
            a=f32([0.1, 0.1]),
            b=f32([0.2, 0.2]),
            c=f32([0.3, 0.30001]),
        )
        self.assertEqual(accepted(answer, np.array([True, True])).tolist(), [True, False])

    def test_a_value_equals_its_own_copy(self):
        answer = answer_for(
            "g (float[9] x) => (bool[9] y) { e = Exp(x) m = ReduceMax(e) y = Equal(e, m) }",
            x=normal(9),
        )
        self.assertIsNone(answer.allowances["y"].alternatives)

    def test_ties_that_meet_in_one_element_may_fall_in_any_combination(self):
        x = f32(np.arange(1, 200, 2) / 10 + 0.2)
        answer = answer_for(
            "g (float[N] x, float k) => (float[1] y)"
            "{ p = Mul(x, k) f = Floor(p) y = ReduceSum(f) }",
            x=x,
            k=np.array(10, f32),
        )
        self.assertTrue(accepted(answer, np.floor(x * f32(10)).sum(keepdims=True)).all())

    def test_data_on_the_boundaries_is_flagged(self):
        answer = answer_for(
            "g (float[N] x, float k) => (int64[N] y) { p = Mul(x, k) y = Cast<to=7>(p) }",
            x=f32([0.1, 0.2, 0.3, 0.4]),
            k=np.array(10, f32),
        )
        (note,) = weak_golden.weak_outputs([answer])
        self.assertEqual(note.kind, NoteKind.WEAK_GOLDEN)
        self.assertIn("more than one right value", note.detail)

    @parameterized.parameters((2, False), (0.1, True))
    def test_a_quantiser_ties_exactly_only_if_its_division_is_exact(self, scale, either):
        answer = answer_for(
            "g (float[2] x, float s) => (uint8[2] y) { y = QuantizeLinear(x, s) }",
            x=f32([2.5, 2.2]) * f32(scale),
            s=np.array(scale, f32),
        )
        self.assertEqual(accepted(answer, np.uint8([3, 3])).tolist(), [either, False])


if __name__ == "__main__":
    absltest.main()
