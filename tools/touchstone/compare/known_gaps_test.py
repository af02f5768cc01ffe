"""Known gaps from end to end: the file, its strictness, and its updating."""

import codecs
from pathlib import Path

from absl.testing import absltest, parameterized

from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.compare import gap_file, gap_update
from touchstone.compare.result import Result

GAPS = """version = 1

# A comment that must survive.
[[gap]]
cases = ["a", "b"]
verdict = "unsupported"
message = 'no kernel for \\w+'
reason = "It has no such kernel."
"""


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


if __name__ == "__main__":
    absltest.main()
