import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.oracle.replay import IllegalRounding, expose, replay
from touchstone.oracle.testing import accepted, normal, parse

f32 = np.float32
MODEL = parse(
    """g (float[3] x) => (float[3] y) <float k = {3}, float s = {0.3}> {
        p = Mul(x, k)
        q = QuantizeLinear(p, s)
        y = DequantizeLinear(q, s)
    }"""
)
INPUTS = {"x": f32([0.25, 0.41, 0.77])}  # These quantise to 2.5, 4.1 and 7.7.


class ExposeTest(absltest.TestCase):
    def test_adds_typed_outputs_to_a_copy(self):
        y, q = expose(MODEL).graph.output
        self.assertEqual(
            (y.name, q.name, q.type.tensor_type.elem_type), ("y", "q", onnx.TensorProto.UINT8)
        )
        self.assertLen(MODEL.graph.output, 1)

    def test_an_output_is_not_listed_twice_and_a_scale_is_not_an_integer(self):
        model = parse("g (float[3] x) => (uint8[3] q) { q, s, z = DynamicQuantizeLinear(x) }")
        self.assertEqual([info.name for info in expose(model).graph.output], ["q", "z"])

    def test_a_float_model_has_nothing_to_expose(self):
        self.assertIsNone(expose(parse("g (float[3] x) => (float[3] y) { y = Floor(x) }")))


class ReplayTest(parameterized.TestCase):
    @parameterized.parameters((2, 3), (3, 2))
    def test_follows_either_side_of_a_near_tie_and_then_is_sharp(self, chosen, other):
        q = np.uint8([chosen, 4, 8])
        answer = replay(MODEL, INPUTS, {"q": q})
        self.assertTrue(accepted(answer, q * f32(0.3)).all())
        self.assertFalse(accepted(answer, q * f32(0.30001)).any())
        self.assertFalse(accepted(answer, np.uint8([other, 4, 8]) * f32(0.3)).all())

    @parameterized.parameters(
        (np.uint8([2, 5, 8]), r"1 of 3 elements of 'q' .* at \[1\] it gives 5, where only 4 is"),
        (np.uint8([4, 4, 8]), "it gives 4, where only 2 to 3 is right"),
        (np.int8([2, 4, 8]), r"gives 'q' as int8\[3\], not uint8\[3\]"),
        (np.uint8([2, 4]), r"gives 'q' as uint8\[2\]"),
    )
    def test_names_an_illegal_rounding(self, q, message):
        with self.assertRaisesRegex(IllegalRounding, f"QuantizeLinear 'q' .*{message}"):
            replay(MODEL, INPUTS, {"q": q})

    def test_a_dynamic_quantiser_must_find_the_right_scale(self):
        model = parse(
            """g (float[N] x) => (float[N] y) {
                q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }"""
        )
        x = normal(20000)

        def quantised(scale):
            z = np.rint(-x.min() / scale)
            q = np.clip(np.rint(x / scale) + z, 0, 255)
            return {"q": q.astype(np.uint8), "z": np.array(z, np.uint8), "y": (q - z) * scale}

        scale = np.ptp(x) / f32(255)
        right = quantised(scale)
        self.assertTrue(accepted(replay(model, {"x": x}, right), right["y"]).all())
        with self.assertRaises(IllegalRounding):
            replay(model, {"x": x}, quantised(scale * f32(1.0001)))


if __name__ == "__main__":
    absltest.main()
