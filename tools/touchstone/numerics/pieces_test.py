import numpy as np
from absl.testing import absltest, parameterized

from touchstone.numerics import pieces


class PiecesTest(parameterized.TestCase):
    @parameterized.parameters([()], [(0, 3)], [(70_001,)], [(3, 40_000)], [(5, 300, 7, 31)])
    def test_a_formula_gives_what_it_gives_on_the_whole(self, shape):
        rng = np.random.default_rng(0)
        x, row = np.asarray(rng.random(shape)), np.asarray(rng.random(shape[-1:]))
        joined = pieces.joined(shape, lambda piece: piece(x) * piece(row) + piece(np.ones(())))
        np.testing.assert_array_equal(joined, x * row + 1, strict=True)
        self.assertEqual(sum(piece(x).size for piece in pieces.of(shape)), x.size)


if __name__ == "__main__":
    absltest.main()
