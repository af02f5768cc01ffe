import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run

X = floats([1, 2, 3, 4])


class ResizeTest(parameterized.TestCase):
    def test_upsample(self):
        assert_same(run("Upsample", 7, X[:2], scales=[2.0]), floats([1, 1, 2, 2]))
        assert_same(run("Upsample", 9, X[:2], floats([2]), mode="linear"), floats([1, 1.5, 2, 2]))

    def test_resize_10_rounds_up_to_shrink(self):
        assert_same(run("Resize", 10, X, floats([0.75])), floats([1, 3, 4]))

    @parameterized.parameters(("tf_half_pixel_for_nn", [2, 4]), ("half_pixel", [1, 3]))
    def test_nearest(self, mode, expected):
        y = run("Resize", 11, X, floats([]), floats([0.5]), coordinate_transformation_mode=mode)
        assert_same(y, floats(expected))

    def test_an_infinity_does_not_leak_through_a_zero_weight(self):
        y = run("Resize", 10, floats([1, np.inf]), floats([2]), mode="linear")
        assert_same(y, floats([1, np.inf, np.inf, np.inf]))

    def test_an_empty_batch(self):
        y = run("Resize", 13, np.zeros((0, 2), np.float32), None, None, int64s([0, 4]))
        self.assertEqual(y.shape, (0, 4))

    def test_cropping_with_scales_is_unsupported(self):
        mode = "tf_crop_and_resize"
        with self.assertRaisesRegex(Unsupported, mode):
            run("Resize", 13, X, floats([0, 0.5]), floats([2]), coordinate_transformation_mode=mode)

    def test_an_empty_batch_by_scales(self):
        x, scales = floats([[1, 2]])[:0], floats([1, 2])
        y = run(
            "Resize", 19, x, None, scales, coordinate_transformation_mode="half_pixel_symmetric"
        )
        self.assertEqual(y.shape, (0, 4))


if __name__ == "__main__":
    absltest.main()
