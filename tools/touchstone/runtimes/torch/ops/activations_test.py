import math

import numpy as np
import torch
import torch.nn.functional as F
from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, run


class ActivationsTest(parameterized.TestCase):
    @parameterized.parameters(
        ("Softmax", 11, [1 / 4] * 4),
        ("Softmax", 13, [1 / 2] * 4),
        ("LogSoftmax", 11, [-math.log(4)] * 4),
        ("LogSoftmax", 13, [-math.log(2)] * 4),
        ("Hardmax", 11, [1, 0, 0, 0]),
        ("Hardmax", 13, [1, 0, 1, 0]),
    )
    def test_axes_are_flattened_before_opset_13(self, op_type, opset, expected):
        y = run(op_type, opset, np.ones((1, 2, 2), np.float32))
        assert_same(y, floats(expected).reshape(1, 2, 2))

    @parameterized.parameters(("LogSoftmax", lambda x: x.log_softmax(-1)), ("Gelu", F.gelu))
    def test_the_values_are_torchs_even_where_it_loses_a_tiny_one(self, op_type, kernel):
        x = floats([20, -6, -30])
        np.testing.assert_array_equal(run(op_type, 20, x), kernel(torch.from_numpy(x)))

    def test_softplus_in_float64(self):
        self.assertAlmostEqual(run("Softplus", 22, np.array(21.0)), 21 + math.exp(-21), places=13)


if __name__ == "__main__":
    absltest.main()
