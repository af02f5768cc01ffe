import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run


class ReductionsTest(parameterized.TestCase):
    def test_axes_as_attribute_and_as_input(self):
        x = floats([[1, 2], [3, 4]])
        assert_same(run("ReduceSum", 11, x, axes=[0]), floats([[4, 6]]))
        assert_same(run("ReduceSum", 13, x, int64s([-1]), keepdims=0), floats([3, 7]))

    def test_reducing_no_axes_still_applies_the_other_steps(self):
        assert_same(
            run("ReduceSumSquare", 18, floats([2, 3]), noop_with_empty_axes=1), floats([4, 9])
        )

    @parameterized.parameters(
        ("ReduceMax", np.float32, -np.inf),
        ("ReduceMin", np.uint64, 2**64 - 1),
        ("ReduceProd", np.int32, 1),
        ("ReduceLogSumExp", np.float32, -np.inf),
    )
    def test_reducing_nothing(self, op_type, dtype, expected):
        assert_same(run(op_type, 18, np.zeros(0, dtype)), np.array([expected], dtype))

    def test_integer_mean_is_exact(self):
        assert_same(run("ReduceMean", 13, int64s([2**60, 2**60 + 3])), int64s([2**60 + 1]))

    def test_float16_squares_do_not_overflow(self):
        assert_same(run("ReduceL2", 18, np.float16([300, 400])), np.float16([500]))


if __name__ == "__main__":
    absltest.main()
