"""How predictions become a record of what the backend did."""

from pathlib import Path

from absl.testing import absltest

from touchstone.cases.verdict import Gap, Verdict
from touchstone.verdicts import gap_file, gap_update
from touchstone.verdicts.result import Result

PREDICTED = Gap((Verdict.UNSUPPORTED,), "no Xor", "It has no Xor.", predicted=True)


class PredictedGapsTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.path = Path(self.create_tempdir(), "suite.toml")

    def record(self, case, verdict, message="", gap=PREDICTED):
        return gap_update.update(self.path, [Result(case, "x", verdict, message, gap=gap)], [])

    def test_one_that_came_true_keeps_its_reason_and_becomes_strict(self):
        self.assertEqual(self.record("a", Verdict.UNSUPPORTED, "no Xor here"), 0)
        gap = gap_file.read(self.path)["a"]
        self.assertEqual(gap.reason, PREDICTED.reason)
        self.assertFalse(Result("a", "x", Verdict.PASS, gap=gap).expected)

    def test_another_failure_needs_a_reason_of_its_own(self):
        self.assertEqual(self.record("a", Verdict.CRASH, "killed"), 1)

    def test_a_surprise_pass_must_go_on_passing(self):
        self.record("a", Verdict.UNSUPPORTED, "no Xor")
        self.record("b", Verdict.PASS)
        gap = gap_file.read(self.path)["b"]
        self.assertTrue(Result("b", "x", Verdict.PASS, gap=gap).expected)
        relapse = Result("b", "x", Verdict.UNSUPPORTED, "no Xor", gap=gap)
        self.assertEqual(relapse.gap_complaint, "it is listed as one that passes")
        self.record("b", Verdict.UNSUPPORTED, "no Xor", gap)
        self.assertEqual(gap_file.read(self.path)["b"].verdicts, (Verdict.UNSUPPORTED,))

    def test_a_file_may_hold_only_passes(self):
        self.record("a", Verdict.PASS)
        self.assertEqual(gap_file.read(self.path), {"a": gap_file.SEEN_TO_PASS})
        gap_update.update(self.path, [], ["a"])
        self.assertFalse(self.path.exists())


if __name__ == "__main__":
    absltest.main()
