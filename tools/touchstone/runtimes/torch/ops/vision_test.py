import numpy as np
import torch
import torch.nn.functional as F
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

    @parameterized.parameters(("linear", [1.5, 4]), ("nearest", [2, 4]), ("cubic", [1.3125, 4]))
    def test_grid_sample_along_a_line(self, mode, expected):
        line, grid = floats([[[1, 2, 4]]]), floats([[[-0.5 if mode != "nearest" else 0], [1]]])
        y = run("GridSample", 20, line, grid, mode=mode, align_corners=1, padding_mode="border")
        assert_same(y, floats([[expected]]))

    def test_grid_sample_in_float16_is_torchs_though_it_rounds_coordinates(self):
        rng = np.random.default_rng(0)
        inputs = [rng.uniform(-1, 1, s).astype(np.float16) for s in ((1, 1, 64, 64), (1, 4, 4, 2))]
        own = F.grid_sample(*map(torch.from_numpy, inputs), align_corners=False)
        assert_same(run("GridSample", 20, *inputs), own.numpy())

    @parameterized.parameters(np.float32, np.float16)
    def test_affine_grid_of_one_image_of_one_row(self, dtype):
        y = run("AffineGrid", 20, dtype([[[2, 0, 1], [0, 1, 3]]]), int64s([1, 1, 1, 2]))
        assert_same(y, dtype([[[[0, 3], [2, 3]]]]))


if __name__ == "__main__":
    absltest.main()
