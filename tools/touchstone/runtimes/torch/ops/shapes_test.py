import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run, run_all

X = floats([1, 2, 3, 4])


class ShapesTest(parameterized.TestCase):
    def test_arguments_that_were_attributes(self):
        assert_same(run("Slice", 9, X, starts=[1], ends=[-1]), floats([2, 3]))
        assert_same(run("Pad", 7, X, pads=[1, -2], value=9.0), floats([9, 1, 2]))
        assert_same(run("Unsqueeze", 11, X, axes=[-1, 0]), X.reshape(1, 4, 1))
        assert_same(run("Squeeze", 11, X.reshape(1, 4, 1), axes=[0]), X.reshape(4, 1))
        assert_same(run_all("Split", 11, [X], 2, split=[3, 1])[1], floats([4]))

    @parameterized.parameters(
        (-1, -(2**63), -1, [4, 3, 2, 1]),
        (2**63 - 1, 0, -2, [4, 2]),
        (-9, -9, -1, [1]),
        (1, 2**63 - 1, 2**63 - 1, [2]),
        (3, 1, 1, []),
    )
    def test_slice_clamps(self, start, end, step, expected):
        y = run("Slice", 13, X, int64s([start]), int64s([end]), None, int64s([step]))
        assert_same(y, floats(expected))

    @parameterized.parameters(
        ("reflect", [3, 4, 3, 2, 1, 2, 3, 4, 3]),
        ("wrap", [1, 2, 3, 4, 1, 2, 3, 4, 1]),
        ("edge", [1, 1, 1, 1, 1, 2, 3, 4, 4]),
    )
    def test_pad_as_wide_as_the_input(self, mode, expected):
        assert_same(run("Pad", 19, X, int64s([4, 1]), mode=mode), floats(expected))

    def test_pad_value_is_exact(self):
        y = run("Pad", 13, int64s([1]), int64s([1, 0]), int64s(2**62 + 1))
        assert_same(y, int64s([2**62 + 1, 1]))

    def test_empty_tensors(self):
        empty = np.zeros((2, 0), np.float32)
        assert_same(run("Flatten", 13, empty, axis=2), empty.reshape(0, 1))
        assert_same(run("Expand", 13, X[:2, None], int64s([0])), empty)

    def test_squeeze_refuses_a_longer_axis(self):
        with self.assertRaisesRegex(RuntimeError, "not all of length 1"):
            run("Squeeze", 13, X, int64s([0]))


if __name__ == "__main__":
    absltest.main()
