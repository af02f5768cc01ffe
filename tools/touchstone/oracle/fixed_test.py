import numpy as np
from absl.testing import absltest

from touchstone.cases.golden import Answer
from touchstone.numerics.judge import Allowance
from touchstone.oracle.fixed import fair_tolerance


def answer(expected, error):
    return Answer({"y": np.array(expected)}, {"y": Allowance(np.array(error))})


class FairToleranceTest(absltest.TestCase):
    def test_relative_error_goes_to_rtol_rounded_up(self):
        self.assertEqual(fair_tolerance([answer([1.0, 100], [1.23e-6, 1.23e-4])]), (1.3e-6, 0))

    def test_atol_covers_the_rest_in_every_answer(self):
        answers = [answer([1.0, 2], [1e-6, 2e-6]), answer([0.0, 4], [3.21e-5, 4e-6])]
        self.assertEqual(fair_tolerance(answers), (1e-6, 3.3e-5))

    def test_a_huge_value_does_not_set_atol(self):
        _, atol = fair_tolerance([answer([1.0, 1e9, 1e9, 1e9], [1e-6, 400, 500, 600])])
        self.assertLess(atol, 1e-6)

    def test_values_that_are_all_noise_do_not_set_rtol(self):
        rtol, atol = fair_tolerance([answer([1e-12, 2e-12], [1e-6, 1e-6])])
        self.assertEqual((rtol, atol), (0, 1e-6))

    def test_integers_and_non_finite_values_are_allowed_nothing(self):
        integers = Answer({"y": np.arange(3)}, {"y": Allowance()})
        self.assertEqual(fair_tolerance([integers, answer([np.nan, np.inf], [0.0, 0])]), (0, 0))


if __name__ == "__main__":
    absltest.main()
