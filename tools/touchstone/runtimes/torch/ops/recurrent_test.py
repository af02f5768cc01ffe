import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.testing import assert_same, floats, run, run_all

ONE = floats([[[1]]])


class RecurrentTest(parameterized.TestCase):
    @parameterized.parameters(0, 1)
    def test_both_directions_stop_at_each_length(self, layout):
        # With unit weights and Relu, the hidden state is a running sum.
        x, w = floats([[1, 2, 4], [1, 2, 4]])[..., None], floats([[[1]], [[1]]])
        inputs = [x if layout else x.swapaxes(0, 1), w, w, None, np.int32([3, 2])]
        y, last = run_all(
            "RNN", 14, inputs, 2, activations=["Relu"] * 2, direction="bidirectional", layout=layout
        )
        sums = floats([[[1, 7], [3, 6], [7, 4]], [[1, 3], [3, 2], [0, 0]]])[..., None]
        assert_same(y, sums if layout else sums.transpose(1, 2, 0, 3))
        assert_same(last[..., 0], floats([[7, 7], [3, 3]] if layout else [[7, 3], [7, 3]]))

    def test_clip_comes_before_the_activation(self):
        affine = {"activations": ["Affine"], "activation_alpha": [3.0], "activation_beta": [1.0]}
        assert_same(run("RNN", 7, 9 * ONE, ONE, ONE, clip=2.0, **affine), floats([[[[7]]]]))

    @parameterized.parameters((0, 3 + 5), (1, 3 * (1 + 5)))
    def test_gru_resets_before_or_after_the_bias(self, linear_before_reset, expected):
        w, r = floats([[[0], [3], [0]]]), floats([[[0], [0], [1]]])
        inputs = ONE, w, r, floats([[0, 0, 0, 0, 0, 5]]), None, ONE
        y = run(
            "GRU", 7, *inputs, activations=["Relu"] * 2, linear_before_reset=linear_before_reset
        )
        assert_same(y, floats([[[[expected]]]]))

    @parameterized.parameters((0, 3 + 30), (1, 1 - 3))
    def test_lstm_peepholes_and_coupled_gates(self, input_forget, forget):
        w = floats([[[1], [2], [3], [4]]])
        inputs = ONE, w, 0 * w, None, None, None, ONE, floats([[2, 20, 30]])
        y = run("LSTM", 7, *inputs, activations=["Relu"] * 3, input_forget=input_forget)
        cell = forget + (1 + 2) * 4
        assert_same(y, floats([[[[(2 + 20 * cell) * cell]]]]))

    def test_unknown_activation(self):
        with self.assertRaisesRegex(Unsupported, "activation Gelu"):
            run("RNN", 14, ONE, ONE, ONE, activations=["Gelu"])


if __name__ == "__main__":
    absltest.main()
