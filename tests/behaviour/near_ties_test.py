"""Results that rounding could explain element by element."""

import math
from pathlib import Path

import numpy as np
import torch
from absl.testing import absltest, parameterized

from tests.behaviour.testing import check, model
from touchstone import api

f32 = np.float32
SCORES = f32([[0.3, 0.9], [0.7, 0.1], [0.3, 0.5], [0.8, 0.5], [0.1, 0.2]])


class Ranked(torch.nn.Module):
    def forward(self, x):
        return torch.argsort(x.exp(), dim=0)[:4]


class SelectionTest(parameterized.TestCase):
    def verdicts(self, checked, show=lambda indices: indices):
        """Of both orders of the ties in each column, and then of an index that comes twice."""
        out = Path(self.create_tempdir(), "golden")
        api.golden(checked, SCORES, out=out)
        orders = ((0, 2, 2, 3), (2, 0, 2, 3), (0, 2, 3, 2), (0, 0, 2, 3), (0, 2, 3, 3))
        picks = (np.int64([[4, 1], [a, 4], [b, c], [1, d]]) for a, b, c, d in orders)
        return [api.check(out, actual=show(each))[0].verdict for each in picks]

    def test_no_index_comes_twice(self):
        ranked = "e = Exp(x) v, i = TopK<axis = 0, largest = 0>(e, k)"
        due, k = ["pass"] * 3 + ["mismatch"] * 2, np.int64([4])
        self.assertEqual(self.verdicts(Ranked()), due)
        indices = model(f"(float[5,2] x) => (int64[4,2] i) {{ {ranked} }}", k=k)
        self.assertEqual(self.verdicts(indices), due)
        table = f32([10, 20, 30, 40, 50])
        text = f"(float[5,2] x) => (float[4,2] y) {{ {ranked} y = Gather(t, i) }}"
        self.assertEqual(self.verdicts(model(text, k=k, t=table), table.take), due)

    def test_rows_that_tie_apart_may_choose_alike(self):
        best = model("(float[2,2] x) => (int64[2,1] y) { e = Exp(x) y = ArgMax<axis = 1>(e) }")
        x = f32([[0.5, 0.5], [0.5, np.nextafter(f32(0.5), 1)]])
        for choice in (0, 1):
            self.assertEqual(api.check(best, x, actual=np.full((2, 1), choice))[0].verdict, "pass")


class InconclusiveTest(parameterized.TestCase):
    LOG_SIGMOID = model("(float[4] x) => (float[4] y) { s = Sigmoid(x) y = Log(s) }")

    @parameterized.parameters(([-17, -17, -17, 1],), ([-17, 0, 1, 2],))
    def test_a_value_far_off(self, x):
        right = -np.logaddexp(0, -f32(x))
        self.assertEqual(api.check(self.LOG_SIGMOID, f32(x), actual=right)[0].verdict, "pass")
        far = np.where(right < -16, f32(-14), right)
        (result,) = api.check(self.LOG_SIGMOID, f32(x), actual=far)
        self.assertEqual((result.verdict, result.expected), ("inconclusive", False))

    def test_stages_that_are_each_within_their_allowance_do_not_vouch_for_it(self):
        fault = (
            "np.where(y < -15, -14, y) if y.min() < 0 else np.maximum(y, np.exp(np.float32(-14)))"
        )
        result = check(self.LOG_SIGMOID, fault, f32([-17, -16.5, -16, 1]))
        self.assertEqual(result.verdict, "inconclusive")

    @parameterized.parameters(18, 50)
    def test_nan_from_a_saturated_function(self, large):
        root = model(
            "(float[2] x) => (float[2] y) { s = Sigmoid(x) r = Sub(one, s) y = Sqrt(r) }",
            one=f32(1),
        )
        (result,) = api.check(root, f32([0, large]), actual=f32([0.5**0.5, np.nan]))
        self.assertEqual(result.verdict, "inconclusive")

    def test_nan_on_the_very_edge_is_a_weak_pass(self):
        sine = model(
            """(float[2] x) => (float[2] y) {
                e = Exp(x) l = Log(e) d = Sub(l, x) s = Add(d, gap) y = Sqrt(s) }""",
            gap=f32([0, 1]),
        )
        inputs = f32([0.5, 0.25])
        (result,) = api.check(sine, inputs, actual=f32([np.nan, 1]))
        self.assertEqual(result.verdict, "pass")
        self.assertIn("on the very edge", str(result.doubts))

    def test_it_can_be_a_known_gap_and_is_nobodys_fault(self):
        square = model("(float16[2] x) => (float16[2] y) { s = Mul(x, x) y = Sqrt(s) }")
        gaps = Path(self.create_tempdir(), "gaps.toml")
        keywords = {"inputs": np.float16([2, 300]), "backends": "torch", "gaps": gaps}
        self.assertEqual(api.check(square, update_gaps=True, **keywords)[0].verdict, "inconclusive")
        gaps.write_text(gaps.read_text().replace('reason = ""', 'reason = "It overflows."'))
        self.assertTrue(api.check(square, **keywords)[0].is_known_gap)
        found = api.explain(square, keywords["inputs"], backend="torch")
        self.assertEqual((found.culprit, found.ok), ("unknown", False))


class EqualTiesTest(absltest.TestCase):
    def test_a_tie_along_a_diagonal_falls_one_way(self):
        """As in T5's relative positions, where log(2) / log(16) * 8 is 2, or just below it."""

        class Buckets(torch.nn.Module):
            def forward(self, table):
                places = torch.arange(40)
                distance = (places - places[:, None]).abs().clamp(min=8)
                return table[(torch.log(distance / 8) / math.log(16) * 8).long()].sum(0).cumsum(0)

        table, rows = torch.tensor([1.0, 5.0, -7.0, 3.0, 2.0]), torch.arange(40)
        tied = ((rows - rows[:, None]).abs() == 16).sum(0).cumsum(0) * 12
        either = Buckets()(table)
        for actual, verdict in (
            (either, "pass"),
            (either + tied, "pass"),
            (either + 3000, "mismatch"),
        ):
            self.assertEqual(api.check(Buckets(), table, actual=actual)[0].verdict, verdict)

    def test_a_backend_rounds_around_the_other_side_too(self):
        graph = model(
            "(float[1] a, float[4096] x, float[4096] w) => (float[4096] y)"
            "{ s = Exp(a) k = Floor(s) e = Exp(x) j = Mul(k, w) y = Add(e, j) }"
        )
        inputs = {"a": np.log(f32([3])), "x": np.zeros(4096, f32) + f32(0.3)}
        inputs["w"] = np.linspace(0, 1e-5, 4096, dtype=f32)
        for k in (2, 3):
            right = np.exp(inputs["x"].astype(float)) + k * inputs["w"].astype(float)
            actual = (right + np.resize([2e-7, -2e-7], 4096)).astype(f32)
            self.assertEqual(api.check(graph, inputs, actual=actual)[0].verdict, "pass")


class StrictTest(absltest.TestCase):
    def test_a_model_that_is_partly_run_is_no_proof(self):
        negate = model("(float[4] x) => (float[4] y) { y = Neg(x) }")
        api.assert_correct(negate)
        options = {"providers": ["CPUExecutionProvider", "AzureExecutionProvider"]}
        self.assertRaisesRegex(
            AssertionError, "partly run", api.assert_correct, negate, options=options
        )


if __name__ == "__main__":
    absltest.main()
