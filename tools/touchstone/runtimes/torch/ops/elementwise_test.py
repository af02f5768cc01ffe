import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run


class ElementwiseTest(parameterized.TestCase):
    def test_integer_division_truncates_and_is_exact(self):
        a, b = int64s([-7, 2**62 + 1, -(2**63)]), int64s([2, 1, -1])
        assert_same(run("Div", 14, a, b), int64s([-3, 2**62 + 1, -(2**63)]))

    @parameterized.parameters((0, [2, -2, 0]), (1, [-1, 1, 0]))
    def test_mod_takes_the_sign_of_divisor_or_dividend(self, fmod, expected):
        y = run("Mod", 13, int64s([-7, 7, -(2**63)]), int64s([3, -3, -1]), fmod=fmod)
        assert_same(y, int64s(expected))

    def test_integer_power_is_exact(self):
        assert_same(run("Pow", 15, int64s([3]), np.array([39], np.uint32)), int64s([3**39]))

    @parameterized.product(
        [
            {"op_type": "Add", "exact": lambda a, b: a + b},
            {"op_type": "Mul", "exact": lambda a, b: a * b},
            {"op_type": "Div", "exact": lambda a, b: a // b},
            {"op_type": "Mod", "exact": lambda a, b: a % b},
            {"op_type": "Max", "exact": max},
        ],
        bits=[8, 16, 32, 64],
    )
    def test_unsigned_values_past_the_sign_bit(self, op_type, exact, bits):
        edges = [1, 2, 3, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1]
        x = np.array(edges, f"uint{bits}")
        expected = [[exact(a, b) % 2**bits for b in edges] for a in edges]
        assert_same(run(op_type, 14, x[:, None], x), np.array(expected, x.dtype))

    def test_unsigned_right_shift_brings_in_zeros(self):
        x, count = np.array([2**31], np.uint32), np.array([0, 31, 32], np.uint32)
        y = run("BitShift", 11, x, count, direction="RIGHT")
        assert_same(y, np.array([2**31, 1, 0], np.uint32))

    @parameterized.parameters(("Sign", 1), ("Max", 2), ("Min", 2), ("Clip", 3))
    def test_nan_propagates(self, op_type, arity):
        inputs = [floats(np.nan), floats(0), floats(1)][:arity]
        assert_same(run(op_type, 13, *inputs), floats(np.nan))

    def test_clip_with_attributes_and_with_inputs(self):
        x = floats([-3, 0, 3])
        assert_same(run("Clip", 7, x, max=1.0), floats([-3, 0, 1]))
        assert_same(run("Clip", 11, x, None, floats(1)), floats([-3, 0, 1]))

    @parameterized.product(opset=[11, 12], dtype=[np.float16, np.float32, np.float64])
    def test_an_omitted_bound_of_clip_is_the_finite_limit(self, opset, dtype):
        x, largest = np.array([-np.inf, np.inf], dtype), np.finfo(dtype).max
        assert_same(run("Clip", opset, x), np.array([-largest, largest], dtype))
        assert_same(run("Clip", opset, x, np.zeros((), dtype)), np.array([0, largest], dtype))


if __name__ == "__main__":
    absltest.main()
