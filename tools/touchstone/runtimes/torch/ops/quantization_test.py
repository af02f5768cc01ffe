import numpy as np
from absl.testing import absltest

from touchstone.runtimes.torch.testing import assert_same, floats, run


class QuantizationTest(absltest.TestCase):
    def test_rounds_to_even_before_adding_the_zero_point(self):
        y = run("QuantizeLinear", 10, floats([1, 3, 999, -9]), floats([2]), np.uint8([1]))
        assert_same(y, np.uint8([1, 3, 255, 0]))

    def test_dequantizes_int32(self):
        assert_same(run("DequantizeLinear", 10, np.int32([-3]), floats([0.5])), floats([-1.5]))

    def test_integer_product_is_exact_past_float32(self):
        a = np.full((1, 1001), 255, np.uint8)
        assert_same(run("MatMulInteger", 10, a, a.T), np.int32([[1001 * 255 * 255]]))

    def test_zero_points_per_row_and_per_column(self):
        a, b = np.uint8([[5], [5]]), np.uint8([[7, 7]])
        y = run("MatMulInteger", 10, a, b, np.uint8([1, 2]), np.uint8([6, 9]))
        assert_same(y, np.int32([[4, -8], [3, -6]]))


if __name__ == "__main__":
    absltest.main()
