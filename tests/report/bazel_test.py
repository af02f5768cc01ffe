"""The report after real test runs, in a user's own workspace: its data, and its page."""

import json
import os
import shutil
import subprocess
import sys

import onnx
from absl.testing import absltest

from tests import workspace
from tests.report.browser import ENTER, ESCAPE, TAB
from tests.report.pages import DIALOG, LINKS, NAMES, ROWS, PageTestCase

FILES = {
    "BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "backend", "backend_test", "goldens", "onnx_models")
        load("@touchstone//tools:defs.bzl", "onnxruntime_backend")
        load("@touchstone//tools:defs.bzl", "conversion_test", "hunt_test")

        onnx_models(name = "models", src = "small.py")
        goldens(name = "small", models = "models")
        onnxruntime_backend(name = "ort")
        backend(name = "hangs", runtime = "hangs.sh")
        constraint_setting(name = "sdk")
        constraint_value(name = "absent", constraint_setting = "sdk")

        backend_test(name = "small_ort", backend = "ort", goldens = "small", shard_count = 2)
        backend_test(name = "small_hangs", backend = "hangs", goldens = "small", timeout = "short")
        backend_test(
            name = "small_popart",
            backend = "ort",
            goldens = "small",
            target_compatible_with = [":absent"],
        )

        MANUAL = ["manual"]
        onnx_models(name = "faulty_models", src = "faults.py", tags = MANUAL)
        goldens(name = "faults", models = "faulty_models", tags = MANUAL)
        onnxruntime_backend(name = "engine", environment = "@older//:environment", tags = MANUAL)
        backend_test(name = "faults_engine", backend = "engine", goldens = "faults", tags = MANUAL)

        hunt_test(name = "hunt", backend = "ort", seeds = [0], count = 150, tags = MANUAL)
        [
            conversion_test(
                name = name,
                original = "float.onnx",
                converted = "float16.onnx",
                ranges = {"x": reach},
                tags = MANUAL,
            )
            for name, reach in [("quiet", "0:1"), ("loud", "0:999")]
        ]
    """,
    # onnxruntime 1.27 gets the first wrong, and both releases crash on the second.
    "faults.py": '''
        from touchstone.authoring import Suite

        suite = Suite()
        suite.onnx(
            "gemm",
            """g (float[2, 2] a) => (float[2, 2] y)
            <float[2, 2] w = {1, 10, 100, 1000}, float[2] b = {0.5, -0.5}> {
                same = Transpose <perm = [0, 1]> (a)
                product = MatMul (same, w)
                y = Add (product, b)
            }""",
            opset=17,
        )
        split = 'g (float[6] x) => (float[2] y) { "", y, "" = Split <num_outputs = 3> (x) }'
        suite.onnx("split", split, opset=18)
    ''',
    "small.py": """
        from touchstone.authoring import Suite

        suite = Suite()
        for op in ("Exp", "Relu", "Tanh"):
            suite.onnx(op, f"g (float[6] x) => (float[6] y) {{ y = {op}(x) }}", opset=18)
    """,
    "hangs.sh": """
        #!/bin/sh
        exec sleep 600
    """,
}
OLDER_ENGINE = """
load("@touchstone//third_party:repositories.bzl", "python_environment")

python_environment(name = "older", lock = "@touchstone//third_party:locks/onnxruntime_1_27.lock")
"""
SECRET = "planted-7f3a9c"
PASSES = {(case, "ort", "pass") for case in ("Exp", "Relu", "Tanh")}


def verdicts(results):
    return {(r["case"], r["backend"], r["verdict"]) for r in results}


class BazelTest(PageTestCase):
    """The tests share a workspace, since each new one costs a minute."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.workspace = workspace.Workspace.depending_on_touchstone(FILES)
        cls.addClassCleanup(cls.workspace.close)
        cls.root = cls.workspace.root
        with (cls.root / "WORKSPACE").open("a") as file:
            file.write(OLDER_ENGINE)
        with (cls.root / ".bazelrc").open("a") as file:  # As earlier releases told users to.
            file.write("test --build_event_json_file=bazel-test-events.json\n")
        for kind in ("float", "float16"):
            graph = f"g ({kind}[64] x) => ({kind}[64] y) {{ y = Mul(x, x) }}"
            model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {graph}')
            onnx.save(model, cls.root / f"{kind}.onnx")
        cls.programs = workspace.scratch_folder()
        for name, command in {
            "bazel": f"{cls.workspace.launcher[0]} --output_base={cls.workspace.output_base}"
            " --nohome_rc --max_idle_secs=300",
            "python": f"env PYTHONPATH={os.pathsep.join(map(os.path.abspath, sys.path))}"
            f" {sys.executable} -B",
            "touchstone": "bazel run @touchstone//:touchstone --",
        }.items():
            (cls.programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (cls.programs / name).chmod(0o755)

    def setUp(self):
        super().setUp()
        self.workspace.write(FILES)
        for logs in self.workspace.output_base.glob("execroot/*/bazel-out/*/testlogs"):
            subprocess.run(["chmod", "-R", "u+w", logs], check=True)
            shutil.rmtree(logs)

    def report(self, status, *flags, env=None):
        """Gives the report's data, and opens its page."""
        command = "run", "@touchstone//:report", "--", "--json", "--out=report.html", *flags
        printed = self.workspace.bazel(*command, status=status, env=env)
        self.browser.open(self.root / "report.html")
        (line,) = (line for line in printed.splitlines() if line.startswith("{"))
        return json.loads(line)

    def paste(self, status):
        """Runs what was copied from the page, in a shell. Gives all that it printed."""
        env = self.workspace.env | {"PATH": f"{self.programs}:{self.workspace.env['PATH']}"}
        command = self.browser.clipboard()
        result = subprocess.run(
            command, shell=True, cwd=self.root, env=env, capture_output=True, text=True
        )
        self.assertEqual(result.returncode, status, command + result.stdout + result.stderr)
        return result.stdout + result.stderr

    def test_it_tells_the_last_run_from_earlier_ones(self):
        bazel = self.workspace.bazel
        with self.subTest("with no record of the run, and zipped outputs"):
            bazel("test", ":small_ort", "--zip_undeclared_test_outputs")
            (self.root / "bazel-test-events.json").unlink()
            report = self.report(0)
            self.assertEqual(verdicts(report["results"]), PASSES)
            self.assertEqual({r["state"] for r in report["results"]}, {"unconfirmed"})
            self.assertEqual(self.browser.texts(LINKS), ["✓ pass?"] * 3)

        with self.subTest("cached, skipped and timed out"):
            flags = "--zip_undeclared_test_outputs", "--test_timeout=1,-1,-1,-1"
            bazel("test", "//...", *flags, status=3)
            report = self.report(1)
            skipped = {(case, "popart", "unavailable") for case, _, _ in PASSES}
            self.assertEqual(verdicts(report["results"]), PASSES | skipped)
            self.assertEqual({r["state"] for r in report["results"]}, {"current"})
            hangs, ort, _ = report["tests"]
            self.assertEqual((hangs["backend"], hangs["detail"]), ("hangs", "it timed out"))
            self.assertEqual((ort["status"], ort["cached"]), ("complete", True))
            self.assertEqual(report["suites"], ["small"])  # None of Touchstone's own.
            self.assertEqual(self.text("h1"), "✕ 1 broken test")
            self.assertEqual(self.text("#attention tbody"), "//:small_hangs it timed out")
            self.assertIn("popart unavailable", self.text("#backends"))

        with self.subTest("filtered and repeated"):
            bazel("test", ":small_ort", "--test_filter=Relu", "--runs_per_test=2")
            report = self.report(0)
            self.assertEqual(verdicts(report["results"]), {("Relu", "ort", "pass")})
            self.assertEqual(report["tests"][-1]["left_out"], ["Exp", "Tanh"])
            self.assertEqual(self.text("h1"), "◐ Nothing unexpected in 1 result of a partial run")
            self.assertCountEqual(
                self.browser.texts(ROWS),
                ["Exp small ○ not run", "Relu small ✓ pass", "Tanh small ○ not run"],
            )

        with self.subTest("failed to build"):
            self.workspace.edit("small.py", "Suite()", "Suite(")
            bazel("test", ":small_ort", status=1)
            report = self.report(1)
            self.assertEqual(report["results"], [])
            self.assertEqual(verdicts(report["stale_results"]), {("Relu", "ort", "pass")})
            self.assertEqual(self.text("#attention tbody"), "//:small_ort it failed to build")
            self.assertEqual(self.browser.texts(ROWS), ["Relu small ↺ stale (pass)"])

        with self.subTest("failed to load"):
            bazel("test", "//absent:test", status=1)
            self.report(1)
            self.assertIn("could not load or analyse //absent:test", self.text("#attention"))

    def test_an_upgrade_and_each_command_on_its_page(self):
        self.workspace.bazel("test", ":faults_engine", status=3)
        (self.root / "before.json").write_text(json.dumps(self.report(1)))
        self.assertEqual(self.browser.texts(NAMES), ["split", "gemm"])
        self.workspace.edit("BUILD.bazel", 'environment = "@older//:environment", ', "")
        self.workspace.bazel("test", ":faults_engine", status=3)
        (self.root / "after.json").write_text(json.dumps(self.report(1, "--since=before.json")))
        self.browser.click("#views a[href*=changes]")
        self.assertRegex(self.text("#view"), r"engine: onnxruntime 1\.27\.0 → onnxruntime 1\.3\d")
        (change,) = self.browser.texts(ROWS)
        self.assertRegex(change, r"^gemm faults engine ▲ fixed ✕ mismatch .*differ.* ✓ pass$")
        self.browser.click(".changes a")
        self.browser.click(LINKS)
        self.assertRegex(
            self.text(DIALOG), r"fixed It failed, and now passes. engine: onnxruntime 1\.27\.0 →"
        )
        self.keep_screenshot()

        self.browser.press(ESCAPE)
        self.browser.click("#views a:first-child")
        self.browser.click(LINKS)
        self.assertLen(self.browser.texts(".command"), 3)
        for status, words in ((3, "CRASH"), (1, "Split"), (0, "Updated gaps/faults.toml")):
            self.browser.press(TAB + ENTER)
            self.assertIn(words, self.paste(status))

        self.report(1, "before.json", "--since=after.json")
        self.go("view=changes&change=regressed")
        self.assertRegex(self.text(ROWS), r"^gemm faults engine ▼ regressed ✓ pass ✕ mismatch")

    def test_hunts_and_conversions_stand_beside_results(self):
        self.workspace.bazel("test", ":small_ort", ":hunt", ":quiet", ":loud", status=3)
        report = self.report(1)
        self.assertRegex(self.text("h1"), r"^✕ \d+ new findings? and 1 failed conversion$")
        self.assertEqual({test["status"] for test in report["tests"]}, {"complete"})
        self.assertLen(self.browser.texts(ROWS), len(report["hunts"][0]["findings"]) + 1)

        self.browser.click(f"{LINKS}[href*=conversions]")
        summaries = self.browser.texts("#conversions summary")
        self.assertEqual(summaries, ["✕ different //:loud", "◐ lossy //:quiet"])
        self.assertRegex(self.text("details[open]"), "float16.onnx is .* over float16's 65504")
        self.assertNotIn("runfiles", self.text("details[open] p"))
        self.browser.click("details[open] button[aria-label*='nodes at fault']")
        self.assertIn("DIFFERENT", self.paste(1))

        self.browser.back()
        self.browser.click(f"{LINKS}[href*=hunts]")
        self.browser.reload()
        self.assertIn("on ort, seen", self.text("#hunts details[open] summary"))
        self.browser.press(TAB + ENTER)
        self.assertNotIn("No such file", self.paste(1))
        self.keep_screenshot()

        self.workspace.bazel("test", ":quiet")
        self.report(0)
        self.assertEqual(self.text("h1"), "◐ Nothing unexpected in 1 conversion of a partial run")
        self.go("view=conversions")
        self.assertEqual(
            self.browser.texts("#conversions summary")[1], "↺ stale (different) //:loud"
        )

    def test_no_secret_is_written(self):
        def holders():
            logs = self.root / "bazel-testlogs"
            paths = [*self.root.iterdir(), *logs.resolve().rglob("*")]
            return [p.name for p in paths if p.is_file() and SECRET.encode() in p.read_bytes()]

        env = {"PLANTED": SECRET, "TOUCHSTONE_REMOTE_HEADER": f"x-key: {SECRET}"}
        names = "remote_header", "bes_header", "test_env", "define", "build_metadata"
        test = "test", ":faults_engine", *(f"--{name}=key={SECRET}" for name in names)
        self.workspace.bazel(*test, status=3, env=env)
        report = self.report(1, "--markdown=summary.md", env=env)
        self.assertEqual({result["state"] for result in report["results"]}, {"current"})
        self.assertNotIn(SECRET, json.dumps(report))
        self.assertEqual(holders(), [])

        # Whoever asks for Bazel's own events gets them whole, which shows that the search works.
        self.workspace.bazel(*test, "--build_event_json_file=mine.json", status=3, env=env)
        self.assertEqual(holders(), ["mine.json"])
        self.assertFalse((self.root / "bazel-test-events.json").exists())


if __name__ == "__main__":
    absltest.main()
