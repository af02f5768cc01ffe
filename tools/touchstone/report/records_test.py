import numpy as np
from absl.testing import absltest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from touchstone.numerics import judge
from touchstone.numerics.judge import Allowance
from touchstone.report import records


def draw(actual, allowed=1.0):
    actual = np.asarray(actual, np.float64)
    return records.error_map(judge.measure(actual, np.zeros_like(actual), Allowance(allowed)))


class ErrorMapTest(absltest.TestCase):
    def test_levels_are_multiples_of_the_allowance(self):
        picture = draw([0, 0.2, 2, 2.1, 200, 2e4, 1e9, np.nan], allowed=2.0)
        self.assertEqual(picture["map"], ["01234567"])
        self.assertEqual(picture["counts"], [1] * 8)

    def test_any_error_is_beyond_measure_where_none_is_allowed(self):
        self.assertEqual(draw([0, 1e-300], allowed=0.0)["map"], ["07"])

    def test_axes_single_out_the_wrong_channel_and_row(self):
        actual = np.zeros((1, 3, 4, 2))
        actual[0, 1, 3] = 5
        picture = draw(actual)
        self.assertEqual(picture["worst"], [0, 1, 3, 0])
        self.assertEqual(picture["axes"], ["3", "030", "0003", "33"])
        self.assertEqual(picture["map"], ["00"] * 7 + ["33"] + ["00"] * 4)

    def test_one_wrong_element_survives_shrinking(self):
        actual = np.zeros((1000, 1000))
        actual[-1, 0] = 5
        rows = draw(actual)["map"]
        self.assertEqual(rows, ["0" * 48] * 23 + ["3" + "0" * 47])

    @settings(derandomize=True, database=None, deadline=None)
    @given(hnp.arrays(np.float64, hnp.array_shapes(min_dims=0)), st.floats(min_value=0))
    def test_it_agrees_with_the_verdict(self, actual, allowed):
        errors = judge.measure(actual, np.zeros_like(actual), Allowance(allowed))
        picture = records.error_map(errors)
        self.assertEqual(sum(picture["counts"][3:]), errors.wrong.sum())
        self.assertEqual(sum(picture["counts"]), actual.size)
        self.assertEqual(max("".join(picture["map"])) >= "3", errors.wrong.any())


if __name__ == "__main__":
    absltest.main()
