from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run


class SpectralTest(parameterized.TestCase):
    @parameterized.parameters((17, [[4, 6], [-2, -2]]), (20, [[3, -1], [7, -1]]))
    def test_the_default_axis_of_dft_moved(self, opset, real):
        y = run("DFT", opset, floats([[1, 2], [3, 4]]).reshape(1, 2, 2, 1))
        assert_same(y[0, ..., 0], floats(real))

    @parameterized.parameters((17, 4 / 46), (29, 0.08))
    def test_hamming_coefficients(self, opset, edge):
        assert_same(run("HammingWindow", opset, int64s(2)), floats([edge, 1]))


if __name__ == "__main__":
    absltest.main()
