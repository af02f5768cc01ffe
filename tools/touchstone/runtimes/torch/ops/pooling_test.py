import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run, run_all

X = floats([[[1, 2, 3, 4]]])


class PoolingTest(parameterized.TestCase):
    @parameterized.parameters(
        ({"auto_pad": "SAME_UPPER"}, [1.5, 2.5, 3.5, 4]),
        ({"auto_pad": "SAME_LOWER"}, [1, 1.5, 2.5, 3.5]),
        ({"pads": [1, 0], "count_include_pad": 1}, [0.5, 1.5, 2.5, 3.5]),
        # What ceil_mode adds is not padding, so it never counts.
        ({"strides": [3], "ceil_mode": 1, "count_include_pad": 1}, [1.5, 4]),
        # A third window would start in the padding.
        ({"strides": [2], "ceil_mode": 1, "pads": [0, 1]}, [1.5, 3.5]),
    )
    def test_average(self, attributes, expected):
        y = run("AveragePool", 11, X, kernel_shape=[2], **attributes)
        assert_same(y, floats([[expected]]))

    def test_padding_is_never_the_maximum(self):
        x = np.full((1, 2, 1), -128, np.int8)
        y, indices = run_all("MaxPool", 12, [x], 2, kernel_shape=[2], pads=[1, 0])
        assert_same(y, x)
        assert_same(indices, int64s([[[0], [1]]]))


if __name__ == "__main__":
    absltest.main()
