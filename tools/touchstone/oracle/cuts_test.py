"""The replay of nodes whose quantisers are out of sight, on a backend written in numpy."""

from typing import ClassVar

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.oracle.replay import IllegalRounding, expose, replay
from touchstone.oracle.testing import accepted, normal

f32, u8 = np.float32, np.uint8


def parse(graph, **weights):
    imports = '["": 21, "com.microsoft": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> g {graph}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, k) for k, w in weights.items())
    return model


class RequantiserTest(parameterized.TestCase):
    MODEL = parse(
        """(uint8[3] x) => (float[3] y) <float one = {1}, float four = {4}, uint8 zero = {0}> {
            q = com.microsoft.QLinearAdd(x, one, zero, x, one, zero, four, zero)
            y = DequantizeLinear(q, four)
        }"""
    )
    INPUTS: ClassVar = {"x": u8([1, 2, 4])}  # The first is a tie.

    @parameterized.parameters(0, 1)
    def test_follows_either_side_of_a_tie(self, side):
        answer = replay(self.MODEL, self.INPUTS, {"q": u8([side, 1, 2])})
        self.assertCountEqual([*answer.expected, *answer.allowances], ["y", "y"])
        self.assertTrue(accepted(answer, f32([4 * side, 4, 8])).all())
        self.assertFalse(accepted(answer, f32([4 - 4 * side, 4, 8])).all())

    @parameterized.parameters(
        (u8([0, 2, 2]), r"1 of 3 elements of 'q' wrongly: at \[1\] it gives 2, where 1 is right"),
        (u8([0, 1]), r"'q' as uint8\[2\], not uint8\[3\]"),
        (None, "'q' as"),
    )
    def test_names_a_wrong_integer(self, q, message):
        with self.assertRaisesRegex(IllegalRounding, f"QLinearAdd 'q' gives {message}"):
            replay(self.MODEL, self.INPUTS, {"q": q})


class ActivationsTest(parameterized.TestCase):
    CODES = np.random.default_rng(0).integers(0, 256, (48, 2, 16), u8)
    WEIGHTS = (CODES.reshape(48, 32) - 128.0) / 64
    MODEL = parse(
        """(float[4, 32] x) => (float[4, 48] y) {
            a = Neg(x)
            y = com.microsoft.MatMulNBits
                <K = 32, N = 48, bits = 8, block_size = 16, accuracy_level = 4> (a, w, scales)
        }""",
        w=CODES,
        scales=np.full((48, 2), 1 / 64, f32),
    )
    X = normal(4, 32)
    X[0, :3] = 6, 3, -3  # Two exact ties.

    def product(self, rounding=np.rint, block=16):
        blocks = -self.X.astype(float).reshape(-1, block)
        step = np.abs(blocks).max(1, keepdims=True) / 127
        return f32((rounding(blocks / step) * step).reshape(4, 32) @ self.WEIGHTS.T)

    def passes(self, y, twin=None, a=None):
        exposed = {"a": -self.X if a is None else a, "y (twin)": y if twin is None else twin}
        return accepted(replay(self.MODEL, {"x": self.X}, exposed), y).all()

    def test_asks_for_the_input_and_for_a_twins_result(self):
        self.assertEqual([i.name for i in expose(self.MODEL).graph.output], ["y", "a", "y (twin)"])

    @parameterized.parameters(
        np.rint, lambda x: np.floor(x + 0.500001), lambda x: np.ceil(x - 0.500001)
    )
    def test_is_sharp_whichever_way_the_ties_fall(self, rounding):
        self.assertTrue(self.passes(self.product(rounding)))
        for factor in (1.0001, 1.002, 1.005, 1.1):
            self.assertFalse(self.passes(self.product(rounding) * f32(factor)), factor)

    def test_a_backend_that_does_not_round_is_held_to_that(self):
        exact = self.product(lambda x: x)
        self.assertTrue(self.passes(exact))
        self.assertFalse(self.passes(exact * f32(1.0001), twin=exact))

    def test_another_way_to_round_keeps_the_stated_allowance(self):
        self.assertTrue(self.passes(self.product(block=8)))
        self.assertFalse(self.passes(self.product(block=8) * f32(1.1)))

    def test_a_coarser_way_is_not_mistaken_for_the_usual_one_beside_outliers(self):
        self.X = self.X * f32([4, *[1] * 31]) + f32([20, *[0] * 31])
        self.assertTrue(self.passes(self.product(block=32)))

    def test_the_input_that_it_follows_must_be_right(self):
        with self.assertRaisesRegex(IllegalRounding, "Neg 'a' gives 128 of 128 elements"):
            self.passes(self.product(), a=-self.X * f32(1.0001))


if __name__ == "__main__":
    absltest.main()
