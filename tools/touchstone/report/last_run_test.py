import shutil
from pathlib import Path

from absl.testing import absltest, parameterized

from touchstone.cases.errors import InputError
from touchstone.report import document, sources
from touchstone.report.testing import FINDING, Logs, comparison, hunt, record, target


def verdicts(report, key="results"):
    return {(r["case"], r["backend"]): r["verdict"] for r in report[key]}


def statuses(report, key="tests", name="label"):
    return {each[name]: each["status"] for each in report[key]}


class LastRunTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.logs = Logs(Path(self.create_tempdir()))

    def report(self, **declared):
        return document.build(sources.read(sources.default(self.logs.root), **declared))

    def assert_only_stale(self, report, detail):
        self.assertFalse(report["ok"])
        self.assertEqual(report["results"], [])
        self.assertEqual(verdicts(report, "stale_results"), {("a", "ort"): "pass"})
        self.assertIn(detail, report["tests"][0]["detail"])

    @parameterized.parameters(False, True)
    def test_cached_results_are_current(self, zipped):
        self.logs.part("s_ort", [record("a"), record("b", "error", gap="theirs")], zipped)
        self.logs.run(target("s_ort", cachedLocally=True))
        report = self.report()
        self.assertEqual(report["headline"], "Nothing unexpected in 2 results")
        self.assertEqual(verdicts(report), {("a", "ort"): "pass", ("b", "ort"): "error"})
        self.assertEqual([r["state"] for r in report["results"]], ["current"] * 2)
        self.assertTrue(report["ok"] and report["tests"][0]["cached"])

    @parameterized.parameters(
        ("FAILED_TO_BUILD", "failed to build"),
        ("TIMEOUT", "timed out"),
        ("FAILED", "died"),
        ("REMOTE_FAILURE", "REMOTE_FAILURE"),
        (None, "did not start it"),
    )
    def test_a_pass_on_disk_needs_bazels_word(self, status, detail):
        self.logs.part("s_ort", [record("a")])
        self.logs.run(target("s_ort", status))
        self.assert_only_stale(self.report(), detail)

    def test_a_test_outside_the_run_is_stale(self):
        self.logs.part("s_ort", [record("a")])
        self.logs.run(target("unit", "FAILED", kind="python_test"), exit_name="TESTS_FAILED")
        report = self.report()
        self.assert_only_stale(report, "not in the last test run")
        self.assertIn("//:unit failed", report["warnings"][0])

    def test_results_that_are_missing_unfinished_or_damaged_break_their_test(self):
        self.logs.part("early_ort", [], finished=False)
        self.logs.part("damaged_ort", [{"case": "a"}])
        self.logs.part("gaps_ort", [record("a")], problems=["no such case"])
        self.logs.run(
            *(target(f"{name}_ort") for name in ("early", "damaged", "absent")),
            target("gaps_ort", "FAILED"),
        )
        report = self.report()
        self.assertEqual(report["headline"], "4 broken tests")
        self.assertRegex(
            report["tests"][1]["detail"], r"results.json: results\[0\]: .*missing.*`backend`"
        )

    def test_parts_of_another_layout_are_ignored(self):
        self.logs.part("s_ort", [record("removed")])
        self.logs.part("s_ort/shard_1_of_2", [record("a")])
        self.logs.part("s_ort/shard_2_of_2", [record("b")])
        self.logs.part("s_ort/shard_3_of_3", [record("b", "crash")])
        self.logs.run(target("s_ort", {(1, 1): "PASSED", (2, 1): "PASSED"}))
        report = self.report()
        self.assertEqual(verdicts(report), {("a", "ort"): "pass", ("b", "ort"): "pass"})
        self.assertEqual(report["stale_results"], [])

    def test_a_shard_that_never_ended_breaks_the_test(self):
        self.logs.part("s_ort/shard_1_of_2", [record("b")])
        self.logs.part("s_ort/shard_2_of_2", [record("a")])
        self.logs.run(target("s_ort", {(1, 1): "PASSED", (2, 1): None}))
        report = self.report()
        self.assertEqual(verdicts(report), {("b", "ort"): "pass"})
        self.assertEqual(report["headline"], "1 broken test")

    def test_the_worst_of_several_runs_counts(self):
        for run, verdict in enumerate(("pass", "crash", "pass"), 1):
            self.logs.part(f"s_ort/run_{run}_of_3", [record("a", verdict)])
        self.logs.run(target("s_ort", {(1, 1): "PASSED", (1, 2): "FAILED", (1, 3): "PASSED"}))
        (result,) = self.report()["results"]
        self.assertEqual(result["verdict"], "crash")
        self.assertIn("1 crash, 2 pass", result["notes"][0]["detail"])

    def test_a_flaky_test_is_named(self):
        self.logs.part("s_ort", [record("a")])
        self.logs.run(target("s_ort", overall="FLAKY"))
        self.assertIn("//:s_ort is flaky", self.report()["warnings"][0])

    def test_a_filtered_run_is_partial(self):
        self.logs.part("s_ort", [record("a")], left_out=["b"])
        self.logs.run(target("s_ort"))
        report = self.report()
        self.assertEqual(report["headline"], "Nothing unexpected in 1 result of a partial run")
        self.assertEqual(statuses(report, "backends", "name"), {"ort": "partial"})

    def test_what_never_ran_is_marked(self):
        self.logs.part("s_0_ort", [record("a")], suite="s")
        self.logs.run(target("s_0_ort"), target("s_0_popart", "SKIPPED"))
        report = self.report(backends=["torch"], suites=["s", "large"])
        self.assertTrue(report["ok"])
        self.assertEqual(report["suites_not_run"], ["large"])
        self.assertEqual(
            statuses(report, "backends", "name"),
            {"ort": "complete", "popart": "unavailable", "torch": "not run"},
        )
        self.assertEqual(verdicts(report)["a", "popart"], "unavailable")
        self.assertRegex(report["backends"][1]["detail"], "POPLAR_SDK.*docs/popart.md")

    def test_a_run_of_skipped_tests_is_no_success(self):
        self.logs.run(target("//backends/torch:first_torch_torch_export", "SKIPPED"))
        report = self.report()
        self.assertEqual((report["ok"], report["suites"]), (False, ["first_torch"]))
        self.assertEqual(statuses(report, "backends", "name"), {"torch_export": "unavailable"})

    @parameterized.parameters("BUILD_FAILURE", "INTERRUPTED", "")
    def test_a_run_that_ended_badly_is_no_success(self, exit_name):
        self.logs.part("s_ort", [record("a")])
        events = self.logs.run(target("s_ort"), exit_name=exit_name)
        events.write_text(events.read_text() + '{"id":{"cut sh')
        report = self.report()
        self.assertEqual((report["ok"], report["headline"]), (False, "The test run is incomplete"))

    @parameterized.named_parameters(
        ("absent", Path.unlink, "No such file"),
        ("damaged", lambda path: path.write_text("{]\n"), "damaged"),
        ("odd", lambda path: path.write_text("[]\n"), "bazel-test-events.json"),
        ("query", lambda p: p.write_text(p.read_text().replace('"test"', '"cquery"')), "cquery"),
    )
    def test_without_events_results_are_unconfirmed(self, spoil, why):
        self.logs.part("s_ort", [record("old")])
        self.logs.part("s_ort/run_1_of_2", [record("a")])
        spoil(self.logs.run(target("s_ort")))
        report = self.report()
        self.assertEqual(
            [(r["case"], r["state"]) for r in report["results"]], [("a", "unconfirmed")]
        )
        self.assertEqual(statuses(report), {"//:s_ort": "broken"})  # Its second run is missing.
        self.assertIn(why, report["warnings"][0])

    def test_events_do_not_vouch_for_later_or_other_logs(self):
        self.logs.part("s_ort", [record("a")])
        self.logs.run(target("s_ort"))
        link = self.logs.root / "bazel-testlogs"
        self.assertEqual(sources.read(link).entries[0].state, "current")
        copy = shutil.copytree(link, self.logs.root / "copy")
        self.assertEqual(sources.read(copy).entries[0].state, "unconfirmed")
        self.logs.part("s_ort", [record("a")])
        self.assertEqual(self.report()["headline"], "Nothing unexpected in 1 unconfirmed result")

    @parameterized.parameters(False, True)
    def test_hunts_and_conversions_need_bazels_word_too(self, zipped):
        output = self.logs.output
        output("found", "seed_0/hunt.json", hunt(), zipped)
        output("found", "seed_1/hunt.json", hunt(FINDING), zipped)
        output("died", "seed_0/hunt.json", hunt(), zipped)
        output("lossy", "comparison.json", comparison("lossy"), zipped)
        output("weak", "comparison.json", comparison("lossy", weak=["zero"], strict=True), zipped)
        output("old/one", "comparison.json", comparison("different"), zipped)
        self.logs.run(
            *(target(name, "FAILED", "_hunt_test") for name in ("found", "died")),
            target("lossy", "PASSED", "_conversion_test"),
            *(target(name, "FAILED", "_conversion_test") for name in ("weak", "bad_input")),
        )
        report = self.report()
        self.assertEqual(
            report["headline"], "1 new finding, 1 failed conversion and 2 broken tests"
        )
        for key, labels in {
            "hunts": ["//:found"] * 2,
            "stale_hunts": ["//:died"],
            "conversions": ["//:lossy", "//:weak"],
            "stale_conversions": ["//old:one"],
        }.items():
            self.assertEqual([each.source for each in report[key]], labels)
        self.assertEqual((report["backends"], report["suites"]), ([], []))

    def test_raw_events_get_a_warning_and_their_errors_are_not_copied(self):
        self.logs.part("s_ort", [record("a")])
        aborted = {"reason": "LOADING_FAILURE", "description": "no https://me:hunter2@host"}
        raw = [{"id": {"unstructuredCommandLine": {}}}]
        raw.append({"id": {"pattern": {"pattern": ["//x"]}}, "aborted": aborted})
        self.logs.run(target("s_ort"), raw, exit_name="PARSING_FAILURE")
        report = self.report()
        self.assertIn("holds all your environment variables", report["warnings"][0])
        self.assertIn("Bazel could not load or analyse //x.", report["problems"])
        self.assertNotIn("hunter2", document.as_json(report))

    def test_other_tests_outputs_are_not_results(self):
        self.logs.part("s_ort", []).write_text('{"results": "mine"}')
        with self.assertRaisesRegex(InputError, "no backend test has left results"):
            self.report()

    def test_the_workspace_is_found_from_within(self):
        self.assertEqual(sources.default(self.logs.root / "a/b").name, "bazel-testlogs")
        (self.logs.root / "bazel-testlogs").unlink()
        with self.assertRaisesRegex(InputError, "no tests have run"):
            sources.default(self.logs.root / "a/b")


if __name__ == "__main__":
    absltest.main()
