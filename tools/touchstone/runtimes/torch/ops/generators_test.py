import math

import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run, run_all

X = np.ones(10_000, np.float32)


class GeneratorsTest(parameterized.TestCase):
    @parameterized.parameters((7, np.float32), (10, np.bool))
    def test_dropout_keeps_everything_outside_training(self, opset, mask_dtype):
        y, mask = run_all("Dropout", opset, [X], 2, ratio=0.9)
        assert_same(y, X)
        assert_same(mask, X.astype(mask_dtype))

    def test_dropout_in_training(self):
        y, mask = run_all("Dropout", 13, [X, floats(0.75), np.array(True)], 2)
        assert_same(y, 4 * X * mask)
        self.assertBetween(mask.mean(), 0.23, 0.27)

    def test_the_seed_decides_the_stream(self):
        first, again, other = (run("RandomUniformLike", 22, X, seed=s) for s in (1.0, 1.0, 1.5))
        assert_same(again, first)
        self.assertFalse(np.array_equal(other, first))

    def test_distributions(self):
        normal = run("RandomNormalLike", 22, X, mean=3.0, scale=2.0)
        np.testing.assert_allclose([normal.mean(), normal.std()], [3, 2], atol=0.1)
        self.assertBetween(run("Bernoulli", 22, X / 4).mean(), 0.23, 0.27)
        classes = run("Multinomial", 22, floats([[0, math.log(3)]]), sample_size=10_000)
        self.assertBetween(classes.mean(), 0.73, 0.77)

    def test_integer_range_is_exact(self):
        y = run("Range", 11, int64s(2**62 + 3), int64s(2**62), int64s(-2))
        assert_same(y, int64s([2**62 + 3, 2**62 + 1]))


if __name__ == "__main__":
    absltest.main()
