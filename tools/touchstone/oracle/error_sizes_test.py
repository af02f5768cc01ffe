import numpy as np
from absl.testing import absltest, parameterized

from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.testing import accepted, normal, parse

f32 = np.float32


def answer_for(body, element="float", **inputs):
    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    types = {"f": "float", "i": "int64"}
    declared = ", ".join(f"{types[x.dtype.kind]}[] {name}" for name, x in inputs.items())
    (answer,) = onnx_answer(parse(f"g ({declared}) => ({element}[] y) {{ {body} }}", 23), [inputs])
    return answer


IMAGE, ROWS = normal(2, 2, 12, 12), normal(6, 8)
GRID = np.tanh(normal(2, 9, 9, 2))
CELL = {"s": normal(3, 4, 2), "w": normal(1, 12, 2), "r": normal(1, 12, 3), "h": normal(1, 4, 3)}


class InflowTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("gemm", "y = Gemm<beta = -1.0>(a, b, x)", ROWS, {"a": ROWS[:, :4], "b": ROWS[:4]}),
        ("batch_norm", "y = BatchNormalization(x, c, c, c, c)", IMAGE, {"c": f32([1, 2])}),
        ("layer_norm", "y = LayerNormalization(a, c, x)", ROWS[0], {"a": ROWS, "c": ROWS[1]}),
        ("losses", 'y = NegativeLogLikelihoodLoss<reduction = "none">(x, t)', ROWS, {"t": [0] * 6}),
        (
            "scores",
            'o, "", "", y = Attention<qk_matmul_output_mode = 2>(q, q, q, x)',
            normal(12, 12),
            {"q": IMAGE},
        ),
        ("linear", 'y = Resize<mode = "linear">(x, "", z)', IMAGE, {"z": f32([1, 1, 2, 2])}),
        ("cubic", 'y = Resize<mode = "cubic">(x, "", z)', IMAGE, {"z": f32([1, 1, 2, 2])}),
        ("grid", "y = GridSample<align_corners = 1>(x, g)", IMAGE, {"g": GRID}),
        (
            "regions",
            "y = RoiAlign(x, r, i)",
            IMAGE,
            {"r": f32([[0, 0, 4.5, 4.5], [5, 5, 9.5, 9.5]]), "i": [0, 0]},
        ),
        ("cell", 'y = LSTM<hidden_size = 3>(s, w, r, "", "", h, x)', normal(1, 4, 3), CELL),
        ("gelu", "y = Gelu(x)", ROWS, {}),
        ("sum", "y = CumSum(x, a)", ROWS, {"a": 0}),
        ("convolution", "y = Conv(x, w)", IMAGE, {"w": normal(2, 2, 3, 3)}),
    )
    def test_a_huge_value_leaves_alone_what_it_does_not_reach(self, body, x, others):
        marked = x.copy()
        marked.flat[0] = -1e30
        plain, huge = (answer_for(body, x=each, **others) for each in (x, marked))
        untouched = plain.expected["y"] == huge.expected["y"]
        self.assertGreater(untouched.mean(), 0.4)
        before, after = (answer.allowances["y"].error[untouched] for answer in (plain, huge))
        self.assertLess(after.max(), 10 * before.max())

    def test_a_part_of_a_spectrum_that_should_be_zero_has_the_others_error(self):
        x = normal(2, 64, 1)
        x[1, 0] = 1e30
        error = answer_for("y = DFT(x)", x=x).allowances["y"].error[0]
        self.assertTrue(((error > 1e-6) & (error < 1e-3)).all())

    def test_a_rounded_coordinate_may_bring_in_the_next_pixel(self):
        x = f32([[[[0, 1e6, 0, 0]]]])
        body = 'y = Resize<mode = "linear">(x, "", z)'
        error = answer_for(body, x=x, z=f32([1, 1, 1, 3])).allowances["y"].error.ravel()
        self.assertGreater(error[7], 0.1)  # It sits on the third pixel.
        self.assertLess(error[9], 1e-30)


class ExactTest(parameterized.TestCase):
    @parameterized.parameters(
        ("v = Range(a, b, c)", {"a": 0, "b": 8, "c": 0.5}),
        ("v = CumSum(x, i)", {"x": [0.25] * 12}),
        ("v = ReduceMean(x, j)", {"x": [[1, 3], [1.5, 2.5], [0, 1]]}),
        ("v = MatMul(x, x)", {"x": [[0.5, 1], [1.75, 0.5]]}),
        ("v = Pow(x, e)", {"x": [1, 2, 3], "e": 2}),
        ("p = Exp(x) v = Add(p, p)", {"x": [0, 1]}),
    )
    def test_a_comparison_on_it_has_one_right_answer(self, body, inputs):
        floats = {name: f32(value) for name, value in inputs.items()}
        values = answer_for(f"{body} y = Identity(v)", i=0, j=[1], **floats).expected["y"]
        answer = answer_for(
            f"{body} y = Less(v, t)", "bool", i=0, j=[1], t=values.flat[:1], **floats
        )
        self.assertIsNone(answer.allowances["y"].alternatives)

    def test_a_range_may_round_a_multiple_of_its_step_though_the_sum_would_fit(self):
        answer = answer_for("y = Range(a, b, c)", a=f32(-1), b=f32(1), c=f32(0.3))
        self.assertTrue(accepted(answer, f32(-1) + f32(range(7)) * f32(0.3)).all())

    def test_a_range_that_rounds_may_add_up_its_steps(self):
        answer = answer_for("y = Range(a, b, c)", a=f32(0), b=f32(500.05), c=f32(0.1))
        added = np.cumsum(f32([0] + [0.1] * 5000))
        self.assertTrue(accepted(answer, added).all())
        self.assertFalse(accepted(answer, added * f32(1.01))[1:].any())


class EqualTermsTest(parameterized.TestCase):
    @parameterized.product(term=[0.9, 0.1, 1 / 3, 1e-3], share=[1, 0.6], count=[300, 20_000])
    def test_a_plain_running_sum_passes(self, term, share, count):
        rng = np.random.default_rng(0)
        x = f32(np.where(rng.random(count) < share, 1, rng.random(count)) * term)
        running = np.cumsum(x)
        self.assertTrue(accepted(answer_for("y = CumSum(x, a)", x=x, a=0), running).all())
        self.assertTrue(accepted(answer_for("y = ReduceSum(x)", x=x), running[-1]).all())
        self.assertTrue(accepted(answer_for("y = ReduceMean(x)", x=x), running[-1] / count).all())

    @parameterized.parameters(("y = MatMul(x, x)", 1), ("y = ReduceL2(x)", 0.5))
    def test_so_does_one_of_products(self, body, power):
        x = np.full(20_000, 0.9, f32)
        self.assertTrue(accepted(answer_for(body, x=x), np.cumsum(x * x)[-1] ** power).all())

    def test_so_does_one_inside_an_operator(self):
        x = np.maximum(np.tanh(normal(1, 1, 20_000)), f32(0.9))
        powers = np.exp(x - x.max())
        softmax = powers / np.cumsum(powers)[-1]
        self.assertTrue(accepted(answer_for("y = Softmax(x)", x=x), softmax).all())
        centred = x - np.cumsum(x)[-1] / f32(x.size)
        norm = answer_for("y = InstanceNormalization(x, s, b)", x=x, s=f32([1]), b=f32([0]))
        self.assertTrue(accepted(norm, centred / np.sqrt(np.mean(centred**2) + f32(1e-5))).all())

    def test_a_resize_rounds_its_coordinates_on_whichever_axes_it_changes(self):
        x, body = normal(3, 17), 'y = Resize<mode = "linear">(x, , s)'
        flat = answer_for(body, x=x, s=f32([1, 1.5])).allowances["y"].error
        image = answer_for(body, x=x[None, None], s=f32([1, 1, 1, 1.5])).allowances["y"].error
        self.assertBetween(flat.mean() / image.mean(), 0.7, 1.4)

    def test_a_norm_of_one_pixel_may_fold_its_mean_into_its_bias(self):
        x, gain, bias = normal(8, 1, 1), f32([1.3]), f32([0.4])
        norm = answer_for("y = InstanceNormalization(x, s, b)", x=x, s=gain, b=bias)
        factor = gain / np.sqrt(f32(1e-5))
        self.assertTrue(accepted(norm, x * factor + (bias - x * factor)).all())
        self.assertFalse(accepted(norm, np.full_like(x, 0.41)).any())

    def test_a_reduction_may_not_drift_by_a_percent(self):
        x = np.full(2_000_000, 0.1, f32)
        answer = answer_for("y = ReduceSum(x)", x=x)
        self.assertFalse(accepted(answer, answer.expected["y"] * f32(1.008)).any())

    def test_varied_terms_stay_sharp(self):
        answer = answer_for("y = ReduceSum(x)", x=np.abs(normal(20_000)))
        self.assertFalse(accepted(answer, answer.expected["y"] * f32(1.0001)).any())


class EdgeTest(parameterized.TestCase):
    X = normal(8, 32)
    SQUARES = """t = Transpose(x) p = MatMul(x, t) s = ReduceSumSquare(x, a) u = Transpose(s)
        b = Add(s, u) c = Add(p, p) d = Sub(b, c)"""

    def where_right(self, answer, value):
        return accepted(answer, np.full((8, 8), value, f32)).tolist()

    @parameterized.parameters(
        (f"{SQUARES} y = Sqrt(d)", (np.nan, 0, 1e-3)),
        (f"{SQUARES} y = Log(d)", (np.nan, -np.inf)),
        (f"{SQUARES} y = Reciprocal(d)", (np.inf, -np.inf)),
        ("n = LpNormalization(x) t = Transpose(n) c = MatMul(n, t) y = Acos(c)", (np.nan, 0, 3e-4)),
    )
    def test_only_elements_at_the_edge_may_cross_it(self, body, values):
        answer = answer_for(body, x=self.X, a=[1])
        for value in values:
            self.assertEqual(self.where_right(answer, value), np.eye(8).tolist())
        self.assertFalse(np.any(self.where_right(answer, 1e3 if "Recip" not in body else np.nan)))

    @parameterized.parameters("Relu", "Abs")
    def test_a_guard_keeps_them_inside(self, guard):
        answer = answer_for(f"{self.SQUARES} g = {guard}(d) y = Sqrt(g)", x=self.X, a=[1])
        self.assertFalse(np.any(self.where_right(answer, np.nan)))

    def test_what_follows_may_be_nan_or_close(self):
        answer = answer_for(f"{self.SQUARES} r = Sqrt(d) y = ReduceMean(r)", x=self.X, a=[1])
        true = np.linalg.norm(self.X[:, None] - self.X, axis=-1).mean()
        verdicts = [
            accepted(answer, f32(y)).item() for y in (np.nan, true, true + 2e-4, true * 1.01)
        ]
        self.assertEqual(verdicts, [True, True, True, False])

    def test_a_tanh_may_pass_one_by_a_last_place(self):
        answer = answer_for("t = Tanh(x) y = Atanh(t)", x=f32([9, 3]))
        self.assertEqual(accepted(answer, f32([np.nan] * 2)).tolist(), [True, False])

    def test_a_gelu_may_end_in_zero(self):
        answer = answer_for("g = Gelu(x) y = Reciprocal(g)", x=f32([-6, -1]))
        self.assertEqual(accepted(answer, f32([-np.inf] * 2)).tolist(), [True, False])


if __name__ == "__main__":
    absltest.main()
