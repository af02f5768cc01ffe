import math

import numpy as np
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

    def test_log_softmax_keeps_a_tiny_result(self):
        assert_same(run("LogSoftmax", 13, floats([0, -30])), floats([-math.exp(-30), -30]))

    def test_gelu_keeps_its_negative_tail(self):
        y = run("Gelu", 20, floats(-6))
        np.testing.assert_allclose(y, -3 * math.erfc(6 / math.sqrt(2)), rtol=1e-5)

    def test_softplus_in_float64(self):
        self.assertAlmostEqual(run("Softplus", 22, np.array(21.0)), 21 + math.exp(-21), places=13)


if __name__ == "__main__":
    absltest.main()
