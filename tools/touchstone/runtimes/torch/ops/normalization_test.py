import numpy as np
import torch
import torch.nn.functional as F
from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, run


class NormalizationTest(parameterized.TestCase):
    def test_batch_normalization_7_per_activation(self):
        x, ones = floats([[[3, 5]]]), floats([[1, 1]])
        statistics = floats([[1, 2]]), floats([[4, 9]])
        y = run("BatchNormalization", 7, x, ones, ones, *statistics, spatial=0, epsilon=0.0)
        assert_same(y, floats([[[2, 2]]]))

    @parameterized.parameters((18, [2, 3]), (21, [2, 2, 3, 3]))
    def test_group_normalization_scales_groups_then_channels(self, opset, scale):
        x, scale = floats([[0, 2, 5, 9]]), floats(scale)
        y = run("GroupNormalization", opset, x, scale, 0 * scale, num_groups=2, epsilon=0.0)
        assert_same(y, floats([[-2, 2, -3, 3]]))

    def test_batch_normalization_is_torchs_though_a_large_mean_cancels(self):
        x, mean, other = floats([[[1e6 + 1, 1e6 + 2]]]), floats([1e6]), floats([3])
        own = F.batch_norm(*map(torch.from_numpy, (x, mean, other, other, other)))
        assert_same(run("BatchNormalization", 15, x, other, other, mean, other), own.numpy())

    def test_a_channel_of_one_element_becomes_its_bias(self):
        y = run("InstanceNormalization", 22, floats([[[7], [9]]]), floats([3, 3]), floats([1, 2]))
        assert_same(y, floats([[[1], [2]]]))

    @parameterized.parameters(("InstanceNormalization", 2, {}), ("LRN", 0, {"size": 3}))
    def test_no_channels(self, op_type, parameters, attributes):
        x = np.zeros((1, 0, 2), np.float32)
        assert_same(run(op_type, 22, x, *[floats([])] * parameters, **attributes), x)

    def test_an_even_lrn_window_reaches_up(self):
        y = run("LRN", 13, floats([[[1], [2]]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
        assert_same(y, floats([[[1 / 5], [2 / 4]]]))


if __name__ == "__main__":
    absltest.main()
