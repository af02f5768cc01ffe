"""The rules, in a user's workspace, with a test double for a runtime."""

import json
import re
from xml.etree import ElementTree

import onnx
from absl.testing import absltest, parameterized

from tests.workspace import Workspace

FAULTS = ["right", "wrong_value", "swapped", "wrong_dtype", "crash", "hang"]
FILES = {
    "faults.py": f"""
        from touchstone.authoring import Suite

        suite = Suite()
        for name in {FAULTS}:
            graph = "g (float[3] x) => (float[3] a, float[3] b) {{ a = Neg(x) b = Abs(x) }}"
            suite.onnx(name, graph, opset=20, inputs={{"x": [1, 2, 3]}})
    """,
    "sound.py": """
        from touchstone.authoring import Suite

        suite = Suite()
        graph = "g (float[3] x) => (float[3] a, float[3] b) { a = Neg(x) b = Abs(x) }"
        suite.onnx("right", graph, opset=20, inputs={"x": [1, 2, 3]})
    """,
    "double.py": """
        import os, signal, time
        from touchstone.runtimes import child

        def run(request):
            return [outputs(request.model.parent.name, each["x"]) for each in request.input_sets]

        def outputs(fault, x):
            if fault == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            time.sleep(999 if fault == "hang" else 0)
            a, b = {
                "wrong_value": (-x, abs(x) + (x == 2) / 1024),
                "swapped": (abs(x), -x),
                "wrong_dtype": (-x, abs(x).astype("float64")),
            }.get(fault, (-x, abs(x)))
            return {"a": a, "b": b.astype("float32") if fault == "wrong_value" else b}

        child.serve(lambda: child.Engine(run, {"double": "1"}))
    """,
    "BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "onnx_suite", "python_backend", "python_library",
             "suite_models", "suite_tests")
        load(":suites.bzl", "SUITES")

        suite_models(name = "models", suites = SUITES, libraries = ["double.py"])
        python_library(name = "code", srcs = ["double.py"])
        python_backend(name = "double", module = "double", deps = [":code"],
                       environment = "@touchstone_onnx//:environment",
                       visibility = ["//visibility:public"])
        suite_tests(name = "tests", backend = ":double", goldens = "//goldens", suites = SUITES)
    """,
    "suites.bzl": """
        load("@touchstone//tools:defs.bzl", "onnx_suite")

        SUITES = [onnx_suite("faults", case_timeout = 3), onnx_suite("sound")]
    """,
    "goldens/BUILD.bazel": """
        load("@touchstone//tools:defs.bzl", "suite_goldens")
        load("//:suites.bzl", "SUITES")

        suite_goldens(name = "goldens", models = "//", suites = SUITES)
    """,
}
LOAD_ALL = """
load("@touchstone//tools:defs.bzl", "backend", "backend_test", "conversion_test", "goldens",
     "hunt_test", "onnx_file", "onnx_models", "onnxruntime_backend", "suite_models",
     "suite_tests", "torch_models")
"""
BUILD_FAILED, TESTS_FAILED = 1, 3


class RulesTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.workspace = Workspace.depending_on_touchstone(FILES)
        cls.addClassCleanup(cls.workspace.close)
        cls.bazel = cls.workspace.bazel
        cls.logs = cls.workspace.root / "bazel-testlogs"

    def setUp(self):
        super().setUp()
        self.workspace.write(FILES)
        for pattern in ("gaps/*", "goldens/*.lock", "other/*"):
            for path in self.workspace.root.glob(pattern):
                path.unlink()

    def entries(self, pattern):
        """By case, the verdict in JUnit XML."""
        cases = [c for f in self.logs.glob(pattern) for c in ElementTree.parse(f).iter("testcase")]
        self.assertNoCommonElements(*([c.get("name") for c in cases[i::2]] for i in (0, 1)))
        return {c.get("name"): next((f.get("type") for f in c.iter("failure")), "") for c in cases}

    def test_each_fault_has_its_verdict_and_costs_one_case(self):
        printed = self.bazel("test", "//:faults_double", status=TESTS_FAILED)
        verdicts = ["", "mismatch", "mismatch", "mismatch", "crash", "timeout"]
        self.assertEqual(
            self.entries("faults_double/test.xml"), dict(zip(FAULTS, verdicts, strict=True))
        )
        self.assertContainsInOrder(
            [
                "output 'b' of input set 0: 1 of 3 elements differ; ",
                "the worst, at [1], is 2.0009766, expected 2.0",
                "bazel test //:faults_double --test_filter=wrong_value",
                "bazel run //:faults_double.explain -- wrong_value",
            ],
            printed,
        )
        actual = "faults_double/test.outputs/wrong_value/test_data_set_0/output_1.pb"
        self.assertTrue((self.logs / actual).exists())

    def test_what_runs_an_engine_depends_on_the_cpu_and_no_golden_does(self):
        build = """
goldens(name = "given", models = "//:sound", from_backend = "//:double")
backend_test(name = "test", backend = "//:double", goldens = ":given")
hunt_test(name = "hunt", backend = "//:double")
"""
        self.workspace.write({"other/BUILD": LOAD_ALL + build})
        query = "rdeps(//other:all + //goldens:all + //:sound, @touchstone_cpu//:kind)"
        found = re.findall(r"^(//\S+) \(", self.bazel("cquery", query), re.MULTILINE)
        self.assertCountEqual(found, ["//other:test", "//other:hunt"])

    def test_a_filter_and_repeated_runs(self):
        self.bazel("test", "//:faults_double", "--test_filter=right", "--runs_per_test=2")
        self.assertEqual(self.entries("faults_double/run_2_of_2/test.xml"), {"right": ""})

    def test_shards_run_each_case_once(self):
        flags = ["--test_sharding_strategy=forced=2", "--test_filter=-hang"]
        self.bazel("test", "//:faults_double", *flags, status=TESTS_FAILED)
        self.assertCountEqual(self.entries("faults_double/shard_*/test.xml"), FAULTS[:-1])

    def test_a_known_gap_needs_a_reason_and_reruns_only_its_suite(self):
        test = ("test", "//:tests", "--test_filter=right,crash,gone", "--test_summary=short")
        printed = self.bazel(*test, status=TESTS_FAILED)
        update = re.search(r"update the known gaps: bazel (.*)", printed)[1].split()
        self.bazel(update[0], "--test_filter=crash", *update[1:])
        self.assertIn("gives no reason", self.bazel(*test, status=TESTS_FAILED))

        self.workspace.edit("gaps/faults.toml", 'reason = ""', 'reason = "It is made to."')
        self.assertRegex(self.bazel(*test), r"sound_double +\(cached\) PASSED")

        self.workspace.edit("gaps/faults.toml", '"crash"]', '"crash", "right", "gone"]')
        printed = self.bazel(*test, status=TESTS_FAILED)
        self.assertIn("it passes, but is listed as a known gap", printed)
        self.assertIn("'gone', which is not the exact name of a case", printed)

    def test_a_golden_that_moves_fails_its_lock(self):
        test = ("test", "//goldens:sound_lock")
        accept = re.search(r"bazel (run .*--accept)", self.bazel(*test, status=TESTS_FAILED))[1]
        self.bazel(*accept.split())
        self.bazel(*test)
        self.workspace.edit("sound.py", "[1, 2, 3]", "[1, 2, 3.001]")
        self.assertRegex(self.bazel(*test, status=TESTS_FAILED), r"right: .*\d")

    def test_a_broken_source_fails_the_build_at_its_line(self):
        self.workspace.edit("sound.py", "Neg(x)", "Neg(x, x)")
        printed = self.bazel("build", "//:sound", status=BUILD_FAILED)
        self.assertIn("sound.py:5: case right: the model fails ONNX's full check", printed)
        self.assertNotIn("Traceback", printed)

    def test_values_from_a_backend_make_its_own_pass_a_self_comparison(self):
        build = """
goldens(name = "given", models = "//:sound", from_backend = "//:double")
backend_test(name = "test", backend = "//:double", goldens = ":given")
"""
        self.workspace.write({"other/BUILD": LOAD_ALL + build})
        self.assertIn("self-comparison", self.bazel("test", "//other:test", "--test_output=all"))
        manifest = self.workspace.root / "bazel-bin/other/given/right/case.json"
        self.assertEqual(json.loads(manifest.read_text())["oracle"], "backend double")

    def test_the_manuals_suite_passes_on_graphs_and_on_programs(self):
        manual = (self.workspace.touchstone / "docs/adding-a-model.md").read_text()
        build = """
torch_models(name = "models", src = "cases.py")
goldens(name = "goldens", models = ":models")
backend_test(name = "a", backend = "@touchstone//backends/onnxruntime", goldens = ":goldens")
backend_test(name = "b", backend = "@touchstone//backends/torch:torch_export", goldens = ":goldens")
"""
        cases = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
        self.workspace.write({"other/BUILD": LOAD_ALL + build, "other/cases.py": cases})
        self.bazel("test", "//other:a", "//other:b")
        self.assertEqual(self.entries("other/a/test.xml"), {"gated": "", "log_of_sum": ""})
        self.assertEqual(self.entries("other/b/test.xml"), {"gated": ""})

    def test_a_conversion_fails_when_it_differs_or_misses_a_threshold(self):
        build = """
conversion_test(name = "lossy", original = "a.onnx", converted = "b.onnx", min_snr = 60)
conversion_test(name = "missed", original = "a.onnx", converted = "b.onnx", min_snr = 99.5)
conversion_test(name = "loud", original = "a.onnx", converted = "b.onnx", ranges = {"x": "0:999"})
"""
        self.workspace.write({"other/BUILD": LOAD_ALL + build})
        for name, type_ in (("a", "float"), ("b", "float16")):
            graph = f"g ({type_}[64] x) => ({type_}[64] y) {{ y = Mul(x, x) }}"
            model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {graph}')
            onnx.save(model, self.workspace.root / f"other/{name}.onnx")
        self.bazel("test", "//other:lossy")
        printed = self.bazel("test", "//other:missed", "//other:loud", status=TESTS_FAILED)
        self.assertRegex(printed, r"missed: output 'y' has an SNR of .* dB, under 99.5")
        self.assertRegex(printed, r"Mul 'y' reaches .*, over float16's 65504")
        for name in ("comparison.html", "repro/converted.onnx"):
            self.assertTrue((self.logs / "other/loud/test.outputs" / name).is_file())

    def test_a_hunt_fails_until_its_findings_are_known(self):
        build = """
onnxruntime_backend(name = "mine")
hunt_test(name = "hunt", backend = ":mine", seeds = range(2), count = 60)
"""
        self.workspace.write({"other/BUILD": LOAD_ALL + build})
        printed = self.bazel("test", "//other:hunt", status=TESTS_FAILED)
        self.assertNotEmpty([*self.logs.glob("other/hunt/shard_*/test.outputs/**/*")])
        command = re.search("To accept these findings: bazel (.*)", printed)[1]
        self.assertIn('`known = "hunt.json"`', self.bazel(*command.split()))
        self.workspace.edit("other/BUILD", "count = 60", 'count = 60, known = "hunt.json"')
        self.bazel("test", "//other:hunt")

    def test_our_corpus_runs_from_another_repository(self):
        build = """
load("@touchstone//models:suites.bzl", "CORPUS")
onnxruntime_backend(name = "mine")
suite_tests(name = "tests", backend = ":mine", goldens = "@touchstone//goldens", suites = CORPUS)
"""
        self.workspace.write({"other/BUILD": LOAD_ALL + build})
        self.bazel("test", "//other:first_onnx_mine")
        self.assertIn("two_conv", self.entries("other/first_onnx_mine/test.xml"))

    def test_the_manuals_runtime_follows_the_protocol(self):
        manual = (self.workspace.touchstone / "docs/adding-a-backend.md").read_text()
        build = """
backend(name = "negate", runtime = "negate.py")
onnx_models(name = "models", src = "cases.py")
goldens(name = "goldens", models = ":models")
backend_test(name = "test", backend = ":negate", goldens = ":goldens")
"""
        cases = FILES["sound.py"].replace(", float[3] b", "").replace(" b = Abs(x)", "")
        runtime = re.search(r"```python\n(#!.*?)```", manual, re.DOTALL)[1]
        self.workspace.write(
            {"other/BUILD": LOAD_ALL + build, "other/negate.py": runtime, "other/cases.py": cases}
        )
        test = ("test", "//other:test", "--test_env=PATH")
        self.bazel(*test)
        self.workspace.edit("other/cases.py", "Neg", "Abs")
        self.assertIn("MISMATCH", self.bazel(*test, status=TESTS_FAILED))

    @parameterized.parameters(
        ('suite_models(name = "x", suites = [])', 'add `onnx_suite("cases")`'),
        ('onnx_models(name = "x", src = "cases.py", chunk = 2)', "`chunk = 0, chunks = 2`"),
        ('onnx_file(name = "x", model = "m.onnx", expected = ["y.npz"])', "add `inputs = "),
        ('backend(name = "x", runtime = "cases.py", options = "a=b")', "write `options = "),
        ('backend(name = "x", runtime = "cases.py", description = "[]")', "write `description = "),
        (
            'onnxruntime_backend(name = "b", format = "pt2")\n'
            'backend_test(name = "x", backend = ":b", goldens = "//goldens:sound")',
            "give it the goldens of a `torch_models`",
        ),
    )
    def test_wrong_use_says_what_to_write(self, build, advice):
        self.workspace.write({"other/BUILD": LOAD_ALL + build, "other/cases.py": ""})
        self.assertIn(advice, self.bazel("build", "//other:x", status=BUILD_FAILED))

    def test_a_gap_file_that_no_test_would_read_is_refused(self):
        self.workspace.write({"gaps/fault.toml": "version = 1"})
        self.assertIn("named after no suite", self.bazel("build", "//:tests", status=BUILD_FAILED))


if __name__ == "__main__":
    absltest.main()
