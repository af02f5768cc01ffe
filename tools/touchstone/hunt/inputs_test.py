"""The search stays within what a model admits, and reaches the rest."""

import contextlib
import itertools
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.goldens import loading
from touchstone.hunt import knobs
from touchstone.hunt.inputs import Inputs
from touchstone.hunt.knobs import InvalidChoices


class InputsTest(parameterized.TestCase):
    def drawn(self, graph, ranges=None, pinned=()):
        """It raises if the oracle refuses any."""
        folder = Path(self.create_tempdir())
        subjects = loading.load(testing.save(folder, graph), None, folder, lambda names: names)
        source, sets = Inputs(list(subjects), ranges or {}, pinned), []
        for plan in itertools.islice(knobs.steer(source.plan, 3), 120):
            with contextlib.suppress(InvalidChoices):
                sets += source.make(plan.choices).draft.input_sets
        return sets

    def test_floats_take_every_kind_of_value_at_every_awkward_size(self):
        sets = self.drawn("g (float[n, 3] x, float[n, 3] z) => (float[n, 3] y) { y = Add(x, z) }")
        xs = [each["x"] for each in sets]
        self.assertContainsSubset({1, 2, 3, 17, 33}, {len(x) for x in xs})
        self.assertTrue(all(each["x"].shape == each["z"].shape for each in sets))
        self.assertTrue(any(not x.any() for x in xs))
        self.assertTrue(any((x < 0).all() for x in xs))
        self.assertTrue(any(len(np.unique(x)) == 1 and x.all() for x in xs))
        self.assertTrue(any(np.abs(x).max() > 1e7 for x in xs))
        self.assertTrue(any(np.abs(x).max() > 1e20 for x in xs))  # Its square overflows.
        self.assertTrue(any(0 < np.abs(x).max() < 1e-10 for x in xs))

    def test_integers_reach_their_extremes(self):
        sets = self.drawn("g (int64[32] x) => (int64[32] y) { y = Identity(x) }")
        seen = {value for each in sets for value in each["x"].tolist()}
        self.assertContainsSubset({-(2**63), 2**63 - 1, 2**53 + 1}, seen)

    @parameterized.parameters(("float", 0.1, 0.7), ("float16", -3, 900), ("int32", 5, 9))
    def test_a_range_holds(self, type_, low, high):
        graph = f"g ({type_}[n, 8] x) => ({type_}[n, 8] y) {{ y = Neg(x) }}"
        sets = self.drawn(graph, {"x": (low, high)})[1:]  # The first was drawn with no range.
        searched = [each["x"] for each in sets if len(each["x"]) > 1]
        values = np.concatenate(searched).astype(np.float64)
        self.assertBetween(values.min(), low, low + 0.01)
        self.assertLess(values.max(), high)

    def test_a_given_size_stays(self):
        sets = self.drawn("g (float[n, m] x) => (float[n, m] y) { y = Neg(x) }", pinned=["n"])
        self.assertEqual({len(each["x"]) for each in sets}, {1})
        self.assertGreater(len({each["x"].shape for each in sets}), 5)

    def test_indices_stay_valid_as_their_table_changes_size(self):
        sets = self.drawn("g (float[n] x, int64[m] i) => (float[m] y) { y = Gather(x, i) }")
        self.assertTrue(any((each["i"] == len(each["x"]) - 1).all() for each in sets))
        self.assertGreater(len({len(each["x"]) for each in sets}), 5)

    def test_it_starts_from_sizes_that_the_model_takes(self):
        graph = "g (float[1, k] x, float[6] z) => (float[1, ?] y) { y = Add(x, z) }"
        folder = Path(self.create_tempdir())
        subjects = loading.load(testing.save(folder, graph), None, folder, lambda names: names)
        source = Inputs(list(subjects), {}, ())
        (inputs,) = source.make(source.plan(0).choices).draft.input_sets
        self.assertEqual(inputs["x"].shape, (1, 6))

    def test_what_sets_a_size_stays_small(self):
        graph = "g (int64[1] n) => (float[?] y) { size = Abs(n) y = ConstantOfShape(size) }"
        self.assertLess(max(abs(each["n"][0]) for each in self.drawn(graph)), 100)


if __name__ == "__main__":
    absltest.main()
