from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, run

X, W = floats([[[1, 2, 3]]]), floats([[[1, 10]]])


class ConvolutionTest(parameterized.TestCase):
    @parameterized.parameters(("SAME_UPPER", [21, 32, 3]), ("SAME_LOWER", [10, 21, 32]))
    def test_auto_pad(self, auto_pad, expected):
        assert_same(run("Conv", 7, X, W, auto_pad=auto_pad), floats([[expected]]))

    @parameterized.parameters((7, [1, 12, 23]), (11, [12, 23, 30]))
    def test_transposed_output_shape_crops_by_version(self, opset, expected):
        assert_same(run("ConvTranspose", opset, X, W, output_shape=[3]), floats([[expected]]))

    def test_output_padding_gets_the_bias(self):
        y = run("ConvTranspose", 11, X, W, floats([100]), strides=[2], output_padding=[1])
        assert_same(y, floats([[[101, 110, 102, 120, 103, 130, 100]]]))


if __name__ == "__main__":
    absltest.main()
