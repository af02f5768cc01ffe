"""The real repository rule, Python 3.8 and runtime, against the test double of the SDK."""

import json
import shutil
import tomllib
from pathlib import Path

from absl.testing import absltest

from tests import workspace
from tests.popart.double import layout

FILES = {
    "suites.bzl": """
        load("@touchstone//tools:defs.bzl", "onnx_suite")

        SUITES = [onnx_suite("tiny")]
    """,
    "BUILD.bazel": "",
    "models/BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "onnx_models", "suite_models")
        load("//:suites.bzl", "SUITES")

        suite_models(name = "models", suites = SUITES, libraries = ["one.py"])

        onnx_models(name = "one", src = "one.py", visibility = ["//ipu:__pkg__"])
    """,
    "models/one.py": """
        from touchstone.authoring import Suite

        suite = Suite()
        suite.onnx("neg", "g (float[8] x) => (float[8] y) { y = Neg(x) }", opset=20)
    """,
    "models/tiny.py": '''
        import onnx.parser

        from touchstone.authoring import Suite

        suite = Suite()
        GRAPHS = {
            "two_conv": """(float[1, 1, 4, 4] data) => (float[1, 1, 4, 4] y)
                <float[1, 1, 1, 1] filter = {2}, float[1] bias = {1}> {
                [conv1] half = Conv <pads = [0, 0, 0, 0]> (data, filter, bias)
                [conv2] y = Conv <pads = [0, 0, 0, 0]> (half, filter, bias)
            }""",
            "arg_max": "(float[4, 9] x) => (int64[1, 9] y) { y = ArgMax(x) }",
            "xor": "(bool[16] a, bool[16] b) => (bool[16] y) { y = Xor(a, b) }",
            "double": "(double[8] x) => (double[8] y) { y = Neg(x) }",
        }
        for name, graph in GRAPHS.items():
            text = f'<ir_version: 9, opset_import: ["" : 20]> g {graph}'
            suite.onnx(name, onnx.parser.parse_model(text))
    ''',
    "goldens/BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "suite_goldens")
        load("//:suites.bzl", "SUITES")

        suite_goldens(name = "goldens", suites = SUITES, models = "//models", locked = False)
    """,
    "fitted/BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "suite_popart_goldens")
        load("//:suites.bzl", "SUITES")

        suite_popart_goldens(name = "fitted", suites = SUITES, goldens = "//goldens")
    """,
    "ipu/BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "backend_test", "goldens", "popart_backend")
        load("@touchstone//tools:defs.bzl", "popart_debug_info_test", "popart_suite_tests")
        load("//:suites.bzl", "SUITES")

        popart_backend(name = "double", options = {"outlining": False})

        popart_suite_tests(
            name = "corpus",
            backends = [":double"],
            goldens = "//fitted",
            shard_count = 1,
            suites = SUITES,
        )

        backend_test(
            name = "not_fitted",
            backend = ":double",
            goldens = "//goldens:tiny",
            tags = ["manual", "no-sandbox"],
        )

        goldens(
            name = "its_own",
            from_backend = ":double",
            models = "//models:one",
            tags = ["manual"],
        )

        popart_debug_info_test(
            name = "debug_info",
            backend = ":double",
            builder = True,
            case = "two_conv",
            expect = ["conv1", "conv2", "data", "filter"],
            goldens = "//fitted:tiny",
            min_contexts = 41,
        )
    """,
}
CORPUS = "//ipu:tiny_double"


class BazelTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.workspace = workspace.Workspace.depending_on_touchstone(FILES)
        cls.workspace.env.pop("POPLAR_SDK", None)
        cls.addClassCleanup(cls.workspace.close)
        cls.sdk = layout.install(workspace.scratch_folder() / "it's here")

    def bazel(self, *arguments, sdk=None, status=0):
        given = {"POPLAR_SDK": str(sdk)} if sdk else {}
        return self.workspace.bazel(*arguments, status=status, env=given)

    def results(self):
        path = self.workspace.root / "bazel-testlogs/ipu/tiny_double/test.outputs/results.json"
        return {result["case"]: result for result in json.loads(path.read_text())["results"]}

    def test_without_an_sdk_tests_are_skipped_unless_one_is_required(self):
        output = self.bazel("test", "//ipu:all")
        self.assertIn("2 were skipped", output)
        self.assertNotIn("PASSED", output)
        output = self.bazel(
            "test", "//ipu:all", "--@touchstone//tools/poplar_sdk:required", status=1
        )
        self.assertIn("set POPLAR_SDK to its folder or its archive", output)

    def test_a_wrong_path_is_named(self):
        output = self.bazel("test", "//ipu:all", sdk="no/sdk", status=1)
        self.assertIn("POPLAR_SDK=no/sdk is not a Poplar SDK: there is no such file", output)
        self.workspace.write({"site/popart/__init__.py": ""})
        self.assertIn("unrelated library", self.bazel("test", "//ipu:all", sdk="site", status=1))

    def test_runs_from_a_folder_and_again_only_for_another_version(self):
        self.assertIn("2 tests pass", self.bazel("test", "//ipu:all", sdk=self.sdk))
        verdicts = {case: result["verdict"] for case, result in self.results().items()}
        self.assertEqual(
            verdicts,
            {"two_conv": "pass", "arg_max": "pass", "xor": "unsupported", "double": "unsupported"},
        )
        self.assertIn("(cached)", self.bazel("test", CORPUS, sdk=self.sdk))
        layout.install(self.sdk.parent, version="3.4.1")
        self.assertNotIn("(cached)", self.bazel("test", CORPUS, sdk=self.sdk))
        self.assertEqual(self.results()["xor"]["versions"], {"popart": "3.4.1 (test double)"})

    def test_runs_from_an_archive_and_on_goldens_that_were_not_fitted(self):
        archive = shutil.make_archive(workspace.scratch_folder() / "sdk", "gztar", self.sdk.parent)
        output = self.bazel("test", "//ipu:not_fitted", "--test_filter=arg_max", sdk=archive)
        self.assertIn("1 test passes", output)
        Path(archive).write_text("cut off")
        self.assertIn("is not a Poplar SDK", self.bazel("test", CORPUS, sdk=archive, status=1))

    def test_gives_expected_values(self):
        self.bazel("build", "//ipu:its_own", sdk=self.sdk)
        manifest = self.workspace.root / "bazel-bin/ipu/its_own/neg/case.json"
        self.assertEqual(json.loads(manifest.read_text())["oracle"], "backend double")

    def test_records_what_the_sdk_did(self):
        gaps = self.workspace.root / "ipu/gaps/double/tiny.toml"
        self.addCleanup(gaps.unlink, missing_ok=True)
        self.bazel("run", "//ipu:corpus.record", sdk=self.sdk)
        (gap,) = tomllib.loads(gaps.read_text())["gap"]
        self.assertEqual((gap["cases"], gap["reason"]), (["xor"], "PopART has no Xor"))
        self.bazel("test", CORPUS, sdk=self.sdk)
        self.assertFalse(self.results()["xor"]["known_gap"]["predicted"])

    def test_faults_fail_the_debug_info_test(self):
        for fault, message in (("adds one", "MISMATCH"), ("keeps the session", "parentId")):
            flag = f"--test_env=DOUBLE_FAULT={fault}"
            output = self.bazel("test", "//ipu:debug_info", flag, sdk=self.sdk, status=3)
            self.assertIn(message, output)


if __name__ == "__main__":
    absltest.main()
