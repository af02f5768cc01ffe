from unittest import mock

import numpy as np
import scipy.fft
from absl.testing import absltest, parameterized
from onnx.reference import ReferenceEvaluator

from touchstone.numerics.refusals import Undefined
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operators import windows
from touchstone.oracle.testing import accepted, parse


def node(call, rest="", **shapes):
    rng = np.random.default_rng(0)
    inputs = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    declared = ", ".join(f"double[] {name}" for name in inputs)
    return parse(f"g ({declared}) => (double[] y) {rest} {{ y = {call} }}"), inputs


class WindowsTest(parameterized.TestCase):
    def assert_as_reference(self, model, inputs):
        (expected,) = ReferenceEvaluator(model).run(None, inputs)
        actual = Evaluator(model).run(inputs)["y"]
        np.testing.assert_allclose(actual, expected, 0, 1e-13, strict=True)

    @parameterized.product(
        (
            {"how": "pads = [5, 2], dilations = [3]", "x": (2, 3, 17), "w": (4, 3, 3)},
            {"how": "group = 3, strides = [4]", "x": (1, 3, 18), "w": (6, 1, 5)},
            {"how": "group = 2, strides = [2, 3]", "x": (2, 4, 9, 8), "w": (4, 2, 2, 3)},
            {"how": 'auto_pad = "SAME_LOWER"', "x": (1, 2, 5, 4, 3), "w": (3, 2, 2, 3, 2)},
            {"how": 'auto_pad = "SAME_UPPER", strides = [4]', "x": (1, 2, 12), "w": (3, 2, 1)},
            {"how": 'auto_pad = "VALID"', "x": (0, 2, 6), "w": (3, 2, 2)},
        ),
        unfolded=(1, 2**19),
    )
    def test_conv_in_bands_or_whole(self, how, x, w, unfolded):
        with mock.patch.object(windows, "_UNFOLDED", unfolded):
            self.assert_as_reference(*node(f"Conv<{how}>(x, w, b)", x=x, w=w, b=w[:1]))

    @parameterized.parameters(((1, 3, 8), (2, 2, 3)), ((1, 2, 2), (2, 2, 5)), ((2, 2), (2, 2)))
    def test_conv_of_shapes_that_do_not_fit(self, x, w):
        model, inputs = node("Conv(x, w)", x=x, w=w)
        with self.assertRaises(Undefined):
            Evaluator(model).run(inputs)

    def test_conv_transpose(self):
        call = "ConvTranspose<strides = [3, 2], pads = [1, 0, 2, 1], dilations = [1, 2]>(x, w)"
        self.assert_as_reference(*node(call, x=(2, 3, 4, 5), w=(3, 2, 4, 2)))

    @parameterized.parameters((1, 1), (1, 0), (2, 0))
    def test_stft(self, parts, onesided):
        call = f"STFT<onesided = {onesided}>(x, step, w)"
        self.assert_as_reference(*node(call, "<int64 step = {3}>", x=(2, 23, parts), w=(10,)))

    def test_stft_takes_a_real_signal_of_rank_two(self):
        model, inputs = node("STFT(x, step, w)", "<int64 step = {3}>", x=(2, 23), w=(10,))
        (expected,) = ReferenceEvaluator(model).run(None, inputs | {"x": inputs["x"][..., None]})
        np.testing.assert_allclose(Evaluator(model).run(inputs)["y"], expected, 0, 1e-13)

    @parameterized.parameters(20, 400, 512)
    def test_stft_allows_for_rounding_in_bins_that_should_be_empty(self, length):
        model = parse(f"""g (float[1, n] x, float[m] w) => (float[] y)
        <int64 step = {{{length}}}> {{
            y = STFT(x, step, w)
        }}""")
        x = np.float32([0.1 * np.sin(np.arange(8 * length) / 20) - 0.03])
        w = np.float32(np.hanning(length))
        (answer,) = onnx_answer(model, [{"x": x, "w": w}])
        spectra = scipy.fft.rfft(x.reshape(1, 8, length) * w)  # In float32.
        y = np.stack([spectra.real, spectra.imag], -1)
        self.assertTrue(accepted(answer, y).all())
        self.assertFalse(accepted(answer, y * 1.00001).all())


if __name__ == "__main__":
    absltest.main()
