import json
from pathlib import Path

from absl.testing import absltest, parameterized

from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.verdict import Gap, Verdict
from touchstone.report import document, markdown, records, sources
from touchstone.report.testing import FINDING, PICTURE, Logs, comparison, hunt, record, target
from touchstone.verdicts.result import Result


class DocumentTest(parameterized.TestCase):
    def read(self, content):
        if isinstance(content, list):
            content = {"results": content}
        text = content if isinstance(content, str) else json.dumps(content)
        return sources.read(Path(self.create_tempfile("given.json", text)))

    def test_it_keeps_all_that_a_record_holds(self):
        gap = Gap((Verdict.ERROR,), "boom", "theirs", "https://example.org/1")
        notes = (Note(NoteKind.WEAK_GOLDEN, "constant"),)
        result = Result("a", "ort", Verdict.ERROR, "boom", notes, gap, "log", 1.5, {"ort": "1"})
        written = json.loads(json.dumps(records.record(result))) | {"pictures": [PICTURE]}
        (kept,) = document.build(self.read([written]))["results"]
        self.assertContainsSubset([key for key, value in written.items() if value], kept)
        self.assertEqual(kept["outcome"], "known gap")
        self.assertEqual(kept, kept | {key: value for key, value in written.items() if value})

    def test_a_report_reads_back_as_itself(self):
        logs = Logs(Path(self.create_tempdir()))
        logs.part("old_ort", [record("a")])
        logs.part("s_ort", [record("a", "mismatch", pictures=[PICTURE])], left_out=["b"])
        logs.output("hunt", "seed_0/hunt.json", hunt(FINDING))
        logs.output("half", "comparison.json", comparison("different"))
        ran = target("s_ort", "FAILED"), target("hunt", "FAILED", "_hunt_test")
        events = logs.run(*ran, target("t_ort", "TIMEOUT"), exit_name="")
        first = document.build(sources.read(events, ["torch"], ["large"]))
        self.assertTrue(first["hunts"] and first["stale_conversions"])
        self.assertEqual(document.build(self.read(document.as_json(first))), first)

    @parameterized.parameters(
        (hunt(), "Nothing unexpected in 1 hunt"),
        (hunt(later_key=1), "Nothing unexpected in 1 hunt"),
        ({"hunts": [hunt(), hunt()]}, "Nothing unexpected in 2 hunts"),
        (hunt(interrupted=True), "Nothing unexpected in 1 hunt of a partial run"),
        (hunt(gave_up="it died"), "Nothing unexpected in 1 hunt of a partial run"),
        (hunt(unsupported=9), "No backend ran any case"),
        (hunt(FINDING), "1 new finding"),
        (comparison("lossy", weak=["zero"]), "Nothing unexpected in 1 conversion"),
        (comparison("lossy", weak=["zero"], strict=True), "1 failed conversion"),
        (comparison("lossy", missed=["too low"]), "1 failed conversion"),
        (comparison("different"), "1 failed conversion"),
    )
    def test_hunts_and_conversions(self, content, headline):
        report = document.build(self.read(content))
        self.assertEqual(report["headline"], headline)
        self.assertEqual(report["ok"], headline.startswith("Nothing"))
        self.assertRegex(markdown.render(report), "### (Hunts|Conversions)")

    def test_markdown_lists_the_worst_first(self):
        results = [record(f"c{n}", "error") for n in range(60)]
        results.append(record("z", "crash", message="\x1b[31mboom\x1b[m\0"))
        summary = markdown.render(document.build(self.read(results)))
        self.assertIn("--- |\n| z | ort | crash | boom |", summary)

    def test_only_expected_results_are_ok(self):
        for results, ok in (
            ([record("a"), record("b", "crash", gap="theirs")], True),
            ([record("a"), record("b", expected=False)], False),
            ([record("a"), record("b", "unavailable")], False),
            ([{"case": "a", "backend": "ort", "verdict": "error"}], False),
            ([], False),
        ):
            self.assertEqual(document.build(self.read(results))["ok"], ok, results)

    def test_an_engine_that_is_not_installed_says_why(self):
        report = document.build(self.read([record("a", "unavailable", message="no SDK")]))
        (backend,) = report["backends"]
        self.assertEqual((backend["status"], backend["detail"]), ("unavailable", "no SDK"))

    def test_changes(self):
        before = [
            record("same", versions={"ort": "1"}),
            record("broke"),
            record("excused"),
            record("cured", "error", gap="theirs"),
            record("worse", "error", gap="theirs"),
            record("other_error", "error", gap="theirs"),
            record("gone"),
            record("now_stale"),
            record("was_stale", state="stale"),
        ]
        after = [
            record("same", versions={"ort": "2"}),
            record("broke", "mismatch"),
            record("excused", "mismatch", gap="theirs"),
            record("cured", expected=False),
            record("worse", "crash"),
            record("other_error", "error"),
            record("now_stale", state="stale"),
            record("was_stale"),
        ]
        report = document.build(self.read(after), self.read(before))
        self.assertEqual(
            [f"{change['kind']} {change['case']}" for change in report["since"]["changes"]],
            [
                *("regressed broke", "regressed excused", "changed other_error", "changed worse"),
                *("fixed cured", "missing gone", "missing now_stale", "new was_stale"),
            ],
        )
        self.assertIn("The failure is the same", report["since"]["changes"][2]["remark"])
        summary = markdown.render(report)
        self.assertIn("ort: from ort 1 to ort 2.", summary)
        self.assertIn("| regressed | broke | ort | pass | mismatch (unexpected) |", summary)

    def test_markdown_keeps_names_as_text(self):
        results = [record("<b>_a_|[x](y)\n`漢_字`\x1b", "error"), record("g", "crash", gap="*why*")]
        summary = markdown.render(document.build(self.read(results)))
        self.assertIn(r"| \<b\>\_a\_\|\[x\](y) \`漢_字\`\\x1b | ort | error |", summary)
        self.assertIn(r"| ort | 1 | \*why\* |", summary)
        self.assertIn("| ort | 0 | 1 | 0 | 1 | 0 | complete |", summary)

    def test_markdown_says_what_it_leaves_out(self):
        results = [record(f"c{n}", "error", message="x" * 10_000) for n in range(60)]
        summary = markdown.render(document.build(self.read(results)))
        self.assertIn("And 10 more", summary)
        self.assertLess(len(summary), 20_000)

    @parameterized.parameters(
        ("{", "Expecting"),
        ("[" * 100_000, "recursion"),
        ("3", 'no "results" list'),
        ({"version": 3, "results": []}, "reads up to version 2, not 3"),
        ({"test": "//:t", "finished": False, "results": []}, "one part of a test"),
        ({"results": [3]}, r"results\[0\]: Expected `object`, got `int`"),
        ({"results": [record("a"), record("b", "fine")]}, r"results\[1\]: .*'fine'.*verdict"),
        ({"results": [record("a", expected="no")]}, "Expected `bool.*got `str`.*expected"),
        ({"results": [record("a", notes=[{"kind": "k"}])]}, r"missing.*`detail`.*notes\[0\]"),
        ({"results": [record("a", seconds=float("nan"))]}, ">= 0.*seconds"),
        ({"results": [{"case": "a", "verdict": "pass"}]}, "missing.*`backend`"),
        ({"results": [], "tests": [{"label": 3}]}, r"got `int`.*tests\[0\]\.label"),
        (hunt(version=3), "reads up to version 2, not 3"),
        (hunt(FINDING | {"causes": []}), "has no cause"),
        (comparison("fine"), "'fine'.*outcome"),
        (comparison("lossy", ranking=[{"layers": [0], "share": 1}]), "is not of its"),
        ({"results": {}}, '"results" is not a list'),
    )
    def test_bad_input_is_named(self, content, cause):
        with self.assertRaisesRegex(InputError, f"given.json: .*{cause}"):
            self.read(content)


if __name__ == "__main__":
    absltest.main()
