"""`bazel run @touchstone//:report` after real test runs, in a user's own workspace."""

import json

from absl.testing import absltest

from tests.workspace import Workspace

FILES = {
    "BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "backend", "backend_test", "goldens", "onnx_models")
        load("@touchstone//tools:defs.bzl", "onnxruntime_backend")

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
    """,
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
EVENTS = "--build_event_json_file=bazel-test-events.json"
PASSES = {(case, "ort", "pass") for case in ("Exp", "Relu", "Tanh")}


def verdicts(results):
    return {(r["case"], r["backend"], r["verdict"]) for r in results}


class BazelTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.workspace = Workspace.depending_on_touchstone(FILES)
        self.addCleanup(self.workspace.close)

    def report(self, status):
        printed = self.workspace.bazel("run", "@touchstone//:report", "--", "--json", status=status)
        (line,) = (line for line in printed.splitlines() if line.startswith("{"))
        return json.loads(line)

    def test_it_tells_the_last_run_from_earlier_ones(self):
        bazel = self.workspace.bazel
        with self.subTest("with no record of the run, and zipped outputs"):
            bazel("test", ":small_ort", "--zip_undeclared_test_outputs")
            report = self.report(0)
            self.assertEqual(verdicts(report["results"]), PASSES)
            self.assertEqual({r["state"] for r in report["results"]}, {"unconfirmed"})

        with self.subTest("cached, skipped and timed out"):
            flags = "--zip_undeclared_test_outputs", "--test_timeout=1,-1,-1,-1"
            bazel("test", "//...", EVENTS, *flags, status=3)
            report = self.report(1)
            skipped = {(case, "popart", "unavailable") for case, _, _ in PASSES}
            self.assertEqual(verdicts(report["results"]), PASSES | skipped)
            self.assertEqual({r["state"] for r in report["results"]}, {"current"})
            hangs, ort, _ = report["tests"]
            self.assertEqual((hangs["backend"], hangs["detail"]), ("hangs", "it timed out"))
            self.assertEqual((ort["status"], ort["cached"]), ("complete", True))
            self.assertEqual(report["suites"], ["small"])  # None of Touchstone's own.

        with self.subTest("filtered and repeated"):
            bazel("test", ":small_ort", EVENTS, "--test_filter=Relu", "--runs_per_test=2")
            report = self.report(0)
            self.assertEqual(verdicts(report["results"]), {("Relu", "ort", "pass")})
            self.assertEqual(report["tests"][-1]["left_out"], ["Exp", "Tanh"])
            self.assertIn("partial run", report["headline"])

        with self.subTest("failed to build"):
            self.workspace.edit("small.py", "Suite()", "Suite(")
            bazel("test", ":small_ort", EVENTS, status=1)
            report = self.report(1)
            self.assertEqual(report["results"], [])
            self.assertEqual(verdicts(report["stale_results"]), {("Relu", "ort", "pass")})
            self.assertEqual(report["tests"][-1]["detail"], "it failed to build")


if __name__ == "__main__":
    absltest.main()
