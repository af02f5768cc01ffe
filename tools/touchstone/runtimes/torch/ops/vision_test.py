from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run

X = floats([[[[0, 1, 2], [3, 4, 5], [6, 7, 8]]]])


class VisionTest(parameterized.TestCase):
    @parameterized.parameters((10, 4), (16, 2))
    def test_roi_align_shifts_half_a_pixel_from_opset_16(self, opset, expected):
        y = run("RoiAlign", opset, X, floats([[0, 0, 2, 2]]), int64s([0]), sampling_ratio=1)
        assert_same(y, floats([[[[expected]]]]))

    @parameterized.parameters((16, "bilinear"), (20, "linear"))
    def test_grid_sample_renamed_its_modes(self, opset, mode):
        y = run("GridSample", opset, X, floats([[[[0.5, -1]]]]), mode=mode, align_corners=1)
        assert_same(y, floats([[[[1.5]]]]))


if __name__ == "__main__":
    absltest.main()
