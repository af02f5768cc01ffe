"""Algorithms that engines ship must pass, and small faults that all elements share must not."""

import dataclasses

import ml_dtypes
import numpy as np
import onnx
import scipy.special
from absl.testing import absltest, parameterized

from touchstone.numerics.floats import Precision
from touchstone.numerics.judge import measure
from touchstone.oracle.answer import onnx_answer, reduced_graph_answers
from touchstone.oracle.testing import accepted, normal, parse

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16


def model_of(body, inputs):
    def element(x):
        return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()

    declared = ", ".join(f"{element(x)}[] {name}" for name, x in inputs.items())
    return parse(f"g ({declared}) => ({element(inputs['x'])}[] y) {{ {body} }}", 23)


def answer_for(body, **inputs):
    inputs = {name: np.asarray(x) for name, x in inputs.items()}
    return onnx_answer(model_of(body, inputs), [inputs])[0]


def complaint(answer, y):
    """What the tests of the whole error say of an output whose every element is near enough."""
    expected, allowance = answer.expected["y"], answer.allowances["y"]
    y = np.asarray(y).astype(expected.dtype)
    assert not measure(y, expected, dataclasses.replace(allowance, whole=None)).wrong.any()
    errors = measure(y, expected, allowance)
    assert errors.wrong.any() == bool(errors.breach)
    return errors.breach.message if errors.breach else ""


def in_order(x):
    return np.add.accumulate(x, -1)[..., -1:]


class HonestTest(parameterized.TestCase):
    def assert_passes(self, y, body, **inputs):
        self.assertTrue(accepted(answer_for(body, **inputs), y.astype(inputs["x"].dtype)).all())

    def test_attention_has_the_error_of_its_products(self):
        q, k, v = (normal(1, 2, 96, 64, seed=seed) for seed in range(3))
        y = scipy.special.softmax(q @ k.mT / 8, -1) @ v
        self.assert_passes(y, "y = Attention(x, k, v)", x=q, k=k, v=v)

    def test_a_long_sum_may_absorb_its_small_terms(self):
        x = 4 * normal(1, 100_000)
        powers = np.exp(x - x.max())
        self.assert_passes(powers / in_order(powers), "y = Softmax(x)", x=x)

    def test_winograds_convolution(self):
        x, w = normal(1, 16, 4, 4), normal(8, 16, 3, 3, seed=1)
        x[:, :, :3, :3] = 0  # The first output reads only zeros, and yet shares its tile's error.
        of_x = f32([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
        of_w = f32([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
        of_y = f32([[1, 1, 1, 0], [0, 1, -1, -1]])
        y = of_y @ (of_x @ x @ of_x.T * (of_w @ w @ of_w.T)).sum(1) @ of_y.T
        self.assert_passes(y[None], "y = Conv(x, w)", x=x, w=w)

    @parameterized.parameters(f16, bf16)
    def test_each_step_may_be_stored_in_16_bits(self, dtype):
        def r(x):
            return np.asarray(x).astype(dtype).astype(f32)

        x = r(2 * normal(4, 500))
        powers = r(np.exp(r(x - x.max(1, keepdims=True))))
        for body, y in {
            "y = Gelu(x)": x / 2 * r(1 + r(scipy.special.erf(r(x / r(2**0.5))))),
            "y = Elu(x)": np.where(x > 0, x, r(np.exp(x)) - 1),
            "y = Softmax(x)": powers * r(1 / r(powers.sum(1, keepdims=True))),
            "y = LeakyRelu<alpha = 0.3>(x)": np.where(x > 0, x, x * r(0.3)),
        }.items():
            self.assert_passes(y, body, x=x.astype(dtype))

    def test_an_exact_quotient_may_be_a_last_place_off_but_its_floor_may_not(self):
        x = f32(np.arange(1, 200) * 41)
        y = x * (1 / f32(41))
        self.assertNotEqual(np.floor(y).tolist(), (x / 41).tolist())
        self.assert_passes(y, "y = Div(x, c)", x=x, c=f32(41))
        floors = answer_for("q = Div(x, c) y = Floor(q)", x=x, c=f32(41))
        self.assertFalse(accepted(floors, np.floor(y)).all())

    def test_equal_values_may_all_round_one_way(self):
        x = np.full((32, 32), 1.0, bf16)
        answer = answer_for("y = Exp(x)", x=x)
        self.assertEqual(complaint(answer, np.nextafter(answer.expected["y"], bf16(0))), "")


class WholeErrorTest(parameterized.TestCase):
    X, W = normal(32, 256).astype(bf16), (normal(256, 32, seed=1) / 16).astype(bf16)
    Y = X.astype(float) @ W.astype(float)

    @parameterized.parameters(
        (Y, r"^$"),
        (Y * 1.01, r"^every element is 1\.0% too large"),
        (Y * 0.99, r"^every element is 1\.0% too small"),
        (Y + 0.004, r"^every element is too high, by 0\.004"),
        (Y + 0.003 * np.sign(normal(32, 32)) * (1 + abs(Y)) * 1.5, r"^every element is off by"),
        (Y * np.where(np.arange(32) == 5, 1.015, 1), r"^every element of \[:, 5\] is 1\.\d% too"),
    )
    def test_a_product_in_bfloat16(self, y, words):
        self.assertRegex(complaint(answer_for("y = MatMul(x, w)", x=self.X, w=self.W), y), words)

    @parameterized.product(
        body=["y = Softmax(x)", "y = Gelu(x)", "y = LayerNormalization(x, g)", "y = Div(x, c)"],
        rows=[1, 10],
        fault=[(bf16, 1.01), (f16, 1.002)],
    )
    def test_a_gain_of_two_last_places_fails(self, body, rows, fault):
        dtype, gain = fault
        x = normal(rows, 1000 // rows).astype(dtype)
        answer = answer_for(body, x=x, g=np.ones(x.shape[1], dtype), c=dtype(3))
        wide = answer_for(body, x=f32(x), g=np.ones(x.shape[1], f32), c=f32(3)).expected["y"]
        self.assertEqual(complaint(answer, wide), "")
        self.assertIn("too large", complaint(answer, wide * gain))

    def test_a_sum_must_accumulate_in_float32(self):
        x = np.abs(normal(16, 4096)).astype(f16)
        lanes = np.add.accumulate(x.reshape(16, -1, 8), 1)[:, -1]
        answer = answer_for("y = ReduceSum(x, a)", x=x, a=[1])
        self.assertFalse(accepted(answer, f16(f32(lanes).sum(1, keepdims=True))).all())

    def test_a_sum_that_may_drift_does_not_excuse_coarse_steps(self):
        x = np.full((1, 1, 256, 256), 0.3, f32)
        x[:, :, :64] = normal(64, 256)
        answer = answer_for("y = InstanceNormalization(x, g, b)", x=x, g=f32([1]), b=f32([0]))
        self.assertIn("is off by", complaint(answer, f16(answer.expected["y"])))

    @parameterized.parameters(
        (Precision.BFLOAT16, 1.01), (Precision.FLOAT16, 1.002), (Precision.TF32, 1.01)
    )
    def test_a_declared_precision_has_these_tests(self, precision, gain):
        def r(x):
            return x.astype(precision.dtype).astype(f32)

        inputs = {"x": normal(32, 64), "v": normal(64, 64, seed=1), "w": normal(64, 32, seed=2)}
        model = model_of("h = MatMul(x, v) r = Relu(h) y = MatMul(r, w)", inputs)
        (answer,) = reduced_graph_answers(model, [inputs], precision)
        x, v, w = map(r, inputs.values())
        y = r(r(np.maximum(x @ v, 0)) @ w)
        self.assertTrue(accepted(answer, y).all())
        self.assertFalse(accepted(answer, y * f32(gain)).all())


class RangeTest(parameterized.TestCase):
    @parameterized.parameters("y = Sigmoid(x)", "s = Sigmoid(x) y = Transpose(s)")
    def test_no_probability_leaves_its_range(self, body):
        answer = answer_for(body, x=f32([-20, -20, 20, 20]))
        y = f32([0, -1e-9, 1 + 2**-23, 1 + 2**-21])
        self.assertEqual(accepted(answer, y).tolist(), [True, False, True, False])

    def test_a_later_operator_ends_the_range(self):
        answer = answer_for("s = Sigmoid(x) y = Sub(s, c)", x=f32([-20]), c=f32(1e-9))
        self.assertTrue(accepted(answer, f32([-1e-9])).all())


if __name__ == "__main__":
    absltest.main()
