from absl.testing import absltest
from hypothesis import given, settings, strategies

from touchstone.cases.testing import SEEDED
from touchstone.reduce.search import minimize


class MinimizeTest(absltest.TestCase):
    @settings(SEEDED, max_examples=100)
    @given(strategies.sets(strategies.integers(0, 40), min_size=1, max_size=5))
    def test_it_finds_just_what_is_needed_and_tries_that_last(self, needed):
        held = []

        def holds(some):
            held.extend([some] * (needed <= set(some)))
            return needed <= set(some)

        self.assertEqual(minimize(range(41), holds), tuple(sorted(needed)))
        self.assertEqual(held[-1], tuple(sorted(needed)))

    def test_it_prefers_the_earlier_of_two_causes(self):
        self.assertEqual(minimize(range(100), lambda some: 30 in some or 70 in some), (30,))

    def test_a_pattern_across_the_middle_takes_few_experiments(self):
        asked = []
        minimize(range(1000), lambda some: asked.append(some) or {499, 500, 501} <= set(some))
        self.assertLess(len(asked), 40)


if __name__ == "__main__":
    absltest.main()
