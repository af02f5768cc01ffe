"""Known gaps from end to end: the file, its strictness, and its updating."""

import codecs
import dataclasses
from pathlib import Path

from absl.testing import absltest, parameterized

from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Gap, Verdict
from touchstone.verdicts import gap_file, gap_update
from touchstone.verdicts.outputs import Difference
from touchstone.verdicts.result import Result

GAPS = """version = 1

# A comment that must survive.
[[gap]]
cases = ["a", "b"]
verdict = "unsupported"
message = 'no kernel for \\w+'
reason = "It has no such kernel."
"""
KNOWN = "1 of 4 elements differ; the worst, at [0], is inf"
OTHER = "3 of 4 elements differ; the worst, at [1], is 7"


def mismatch(details, pattern=None):
    differences = [Difference(index, "y", detail) for index, detail in enumerate(details)]
    gap = Gap((Verdict.MISMATCH,), pattern, "Theirs.") if pattern else None
    shown = "\n".join(map(str, differences[:5]))
    return Result("c", "x", Verdict.MISMATCH, shown, gap=gap, differences=differences)


class KnownGapsTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.path = Path(self.create_tempdir(), "suite.toml")
        self.path.write_text(GAPS)

    def result(self, verdict, message="", case="a"):
        return Result(case, "x", verdict, message, gap=gap_file.read(self.path).get(case))

    def test_the_listed_failure_is_expected(self):
        self.assertTrue(self.result(Verdict.UNSUPPORTED, "sorry, no kernel for Abs").is_known_gap)

    @parameterized.parameters(
        (Verdict.PASS, "", "it passes"),
        (Verdict.ERROR, "no kernel for Abs", "expects unsupported"),
        (Verdict.UNSUPPORTED, "something else", "expects unsupported"),
    )
    def test_anything_else_is_not(self, verdict, message, complaint):
        result = self.result(verdict, message)
        self.assertFalse(result.expected)
        self.assertIn(complaint, result.gap_complaint)

    def test_an_entry_without_a_reason_does_not_pass(self):
        self.path.write_text(GAPS.replace("It has no such kernel.", " "))
        result = self.result(Verdict.UNSUPPORTED, "no kernel for Abs")
        self.assertEqual(
            (result.expected, result.gap_complaint), (False, "its known gap gives no reason")
        )

    def test_an_entry_can_depend_on_the_cpu(self):
        self.path.write_text(GAPS.replace('"unsupported"', '["unsupported", "pass"]'))
        self.assertTrue(self.result(Verdict.PASS).expected)
        self.assertFalse(self.result(Verdict.CRASH, "no kernel for Abs").expected)

    def test_a_file_saved_on_windows_reads_the_same(self):
        clean = gap_file.read(self.path)
        self.path.write_bytes(codecs.BOM_UTF8 + GAPS.replace("\n", "\r\n").encode())
        self.assertEqual(gap_file.read(self.path), clean)

    @parameterized.parameters(
        ("reason =", "reasn =", "gap 1: unknown key 'reasn'; did you mean reason"),
        ('"unsupported"', '"Mismach"', "did you mean mismatch"),
        ('"unsupported"', '"unavailable"', "unknown verdict"),
        ('"unsupported"', '"pass"', "other than a pass"),
        ("[[gap]]", "[gap]", "double brackets"),
        ("version = 1", "", "version = 1"),
        ('"b"', '"a"', "listed twice"),
        ('["a", "b"]', "[]", "at least one"),
        ("no kernel for \\w+", ".*", "matches anything"),
        ("no kernel for", "(", "missing \\)"),
        ('"a"', "“a”", "line 5"),
    )
    def test_names_a_typo(self, old, new, message):
        self.path.write_text(GAPS.replace(old, new))
        with self.assertRaisesRegex(InputError, rf"suite\.toml: .*{message}"):
            gap_file.read(self.path)

    def test_an_update_drops_passes_and_lists_failures_for_a_reason(self):
        failure = Result("c", "x", Verdict.ERROR, "it's [bad] at /tmp/x1/model.onnx\nmore")
        self.assertEqual(gap_update.update(self.path, [self.result(Verdict.PASS), failure], []), 1)
        gaps = gap_file.read(self.path)
        self.assertEqual(
            {name: gap.reason for name, gap in gaps.items()},
            {"b": "It has no such kernel.", "c": ""},
        )
        self.assertTrue(gaps["c"].covers(Verdict.ERROR, "it's [bad] at /tmp/y2/model.onnx"))
        self.assertFalse(gaps["c"].covers(Verdict.ERROR, "it's worse"))
        self.assertIn("must survive", self.path.read_text())

    def test_an_update_that_leaves_nothing_removes_the_file(self):
        gap_update.update(self.path, [self.result(Verdict.PASS)], ["b"])
        self.assertFalse(self.path.exists())

    def test_an_update_keeps_a_comment_that_is_about_no_entry(self):
        self.path.write_text(f"# Ask the vendor first.\n{GAPS}")
        gap_update.update(self.path, [], ["a", "b"])
        self.assertIn("Ask the vendor", self.path.read_text())
        self.assertEmpty(gap_file.read(self.path))

    def test_an_update_leaves_another_file_alone(self):
        self.path.write_text('name = "mine"')
        with self.assertRaisesRegex(InputError, "unknown key"):
            gap_update.update(self.path, [], [])
        self.assertEqual(self.path.read_text(), 'name = "mine"')

    @parameterized.parameters(
        mismatch([KNOWN] * 6 + ["got int64[1], expected int64[2]"]),
        Result("c", "x", Verdict.ERROR, "/only/a/path"),
        Result("c", "x", Verdict.ERROR, "\nit's \udcff on\ntwo lines"),
    )
    def test_what_an_update_writes_holds(self, failure):
        gap_update.update(self.path, [failure.without_tensors()], [])
        gap = dataclasses.replace(gap_file.read(self.path)["c"], reason="Theirs.")
        self.assertTrue(dataclasses.replace(failure, gap=gap).is_known_gap)

    @parameterized.parameters("120", "0.5", "1e+06")
    def test_a_recorded_hang_holds_under_another_time_limit(self, seconds):
        hang = Result("c", "x", Verdict.TIMEOUT, f"no answer in {seconds} s")
        gap_update.update(self.path, [hang], [])
        gap = dataclasses.replace(gap_file.read(self.path)["c"], reason="Theirs.")
        self.assertTrue(Result("c", "x", Verdict.TIMEOUT, "no answer in 9 s", gap=gap).is_known_gap)
        no_start = Result("c", "x", Verdict.TIMEOUT, "the backend did not start in 9 s", gap=gap)
        self.assertFalse(no_start.expected)


class EveryDifferenceTest(parameterized.TestCase):
    @parameterized.product(others=(1, 5, 9), pattern=("is inf", "differ.*inf.*", r"is inf\n"))
    def test_a_second_failure_is_not_hidden(self, others, pattern):
        result = mismatch([KNOWN] * others + [OTHER], pattern)
        for each in (result, result.without_tensors()):
            self.assertFalse(each.expected)
            self.assertEndsWith(each.gap_complaint, f"input set {others}: {OTHER}")

    def test_one_fault_may_show_many_times(self):
        self.assertTrue(mismatch([KNOWN] * 9, "is inf$").without_tensors().is_known_gap)

    def test_a_pattern_cannot_be_pieced_together_from_two_failures(self):
        self.assertFalse(mismatch([KNOWN, OTHER], "1 of 4.*is 7").expected)

    def test_a_pattern_may_spell_out_several_lines(self):
        self.assertTrue(mismatch([KNOWN, OTHER], r"is inf\n.*is 7").expected)
        self.assertFalse(mismatch([KNOWN, OTHER, OTHER], r"is inf\n.*is 7").expected)


if __name__ == "__main__":
    absltest.main()
