"""The runtime, the harness and the capture of debug info, against the test double of the SDK."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx import numpy_helper

from tests.popart.double import layout
from tests.popart.testing import NEGATE, OUR_PATH, DoubleTestCase, X
from touchstone.cases import testing
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer, NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.check import harness
from touchstone.goldens import golden
from touchstone.popart.debug_info import capture, checks
from touchstone.runtimes import backend
from touchstone.runtimes.popart import sdk
from touchstone.runtimes.process import Process, RunFailed

XOR = "g (bool[2] x) => (bool[2] y) { y = Xor(x, x) }"
TWO_CONV = """g (float[1, 2, 4, 4] data) => (float[1, 2, 4, 4] y) {
    [conv1] half = Conv <pads = [1, 1, 1, 1]> (data, filter, bias)
    [conv2] y = Conv <pads = [1, 1, 1, 1]> (half, filter, bias)
}"""


class RuntimeTest(DoubleTestCase):
    def test_every_input_set_has_outputs_of_its_own(self):
        result = self.check(self.fitted(self.case(sets=[(X, -X), (2 * X, -2 * X)])))
        self.assert_verdict(result, Verdict.PASS)
        self.assertEqual(result.versions, {"popart": "3.4.0 (test double)"})

    def test_a_model_that_was_not_fitted_is_narrowed_and_widened(self):
        graph = """g (int64[N] x) => (int64[1] y) <float[3] table = {5, 9, 7}> {
            picked = Gather(table, x)
            y = ArgMax(picked)
        }"""
        sets = [(np.int64([0, 2, 1]), np.int64([2])), (np.int64([1, 0]), np.int64([0]))]
        result = self.check(self.case(graph, sets))
        self.assert_verdict(result, Verdict.PASS)
        self.assertEqual([note.kind for note in result.notes], [NoteKind.CONVERTED])

    def test_a_value_past_32_bits_is_unsupported(self):
        x = np.int64([2**31])
        result = self.check(self.case("g (int64[1] x) => (int64[1] y) { y = Neg(x) }", [(x, -x)]))
        self.assert_verdict(result, Verdict.UNSUPPORTED, "holds 2147483648")
        self.assertFalse(result.expected)

    @parameterized.parameters(
        ("adds one", Verdict.MISMATCH, "6 of 6"),
        ("runs out of memory", Verdict.UNSUPPORTED, "OutOfMemoryException: Out of memory"),
        ("aborts", Verdict.CRASH, "SIGABRT"),
    )
    def test_gives_a_fault_its_verdict(self, fault, verdict, message):
        self.assert_verdict(self.check(self.case(), fault), verdict, message)

    @parameterized.parameters(
        ({}, {"type": "IpuModel", "outlining": True}),
        ({"device": "cpu", "outlining": False}, {"type": "Cpu", "outlining": False}),
        (
            {"ipus": 2, "tiles": 16, "ipu_version": "ipu21"},
            {"type": "IpuModel", "outlining": True}
            | {"numIPUs": 2, "tilesPerIPU": 16, "ipuVersion": "ipu21"},
        ),
    )
    def test_options_reach_popart(self, options, settings):
        result = self.check(self.case(), "tells its settings", **options)
        self.assert_verdict(result, Verdict.ERROR, "poplar_exception")
        self.assertEqual(json.loads(result.message.partition(": ")[2]), settings)

    def test_a_wrong_option_is_an_error(self):
        self.assert_verdict(self.check(self.case(), tile=4), Verdict.ERROR, "unknown option 'tile'")

    def test_the_double_refuses_what_the_conversion_removes(self):
        fixed = NEGATE.replace("N,", "2,")
        refusals = [
            (fixed, 13, X, "unsupported: .*ai.onnx 13"),
            (NEGATE, 11, X, "error: .*InputShapeInfo"),
            (fixed.replace("float", "int64"), 11, X.astype("i8"), "unsupported: .*in Poplar"),
            (fixed, 11, X.astype("f8"), "error: .*Type discrepancy"),
        ]
        with Process(backend.resolve("popart")) as process:
            for graph, opset, x, message in refusals:
                with self.assertRaisesRegex(RunFailed, message):
                    process.run(testing.save(self.folder, graph, opset=opset), [{"x": x}], ["y"])

    def test_a_prediction_may_be_wrong_only_by_a_pass(self):
        truths = np.array([True, False])
        case = self.fitted(self.case(XOR, [(truths, truths ^ truths)]))
        refused = self.check(case)
        self.assert_verdict(refused, Verdict.UNSUPPORTED, "No class for ai.onnx.Xor")
        self.assertTrue(refused.is_known_gap and refused.gap.predicted)
        surprise = self.check(case, "has Xor")
        self.assertTrue(surprise.expected)
        self.assertEqual(surprise.notes[-1].kind, NoteKind.SURPRISE_PASS)
        wrong = dataclasses.replace(case, answers=(Answer({"y": truths}),))
        self.assertFalse(self.check(wrong, "has Xor").expected)
        self.assertFalse(self.check(case, tile=4).expected)


class SdkTest(DoubleTestCase):
    def assert_unavailable(self, message):
        self.assert_verdict(self.check(self.case()), Verdict.UNAVAILABLE, message)

    def test_without_an_sdk_says_how_to_enable_one(self):
        del os.environ["POPLAR_SDK"]
        self.assert_unavailable("set POPLAR_SDK")

    def test_takes_an_sdk_that_is_enabled_already(self):
        os.environ["POPLAR_SDK_ENABLED"] = f"{os.environ.pop('POPLAR_SDK')}/poplar-test_double"
        self.assert_verdict(self.check(self.case()), Verdict.PASS)

    def test_names_a_python_that_will_not_do(self):
        layout.install(self.folder, "3.6")
        self.assert_unavailable("cannot import the SDK's PopART: .* for Python 3.6")
        self.python.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
        self.assert_unavailable("needs numpy")
        self.python.unlink()
        self.assert_unavailable("was not found; set POPART_PYTHON")

    def test_names_an_enable_script_that_fails(self):
        sdk.find(self.sdk).enable_scripts[1].write_text("no_such_command")
        self.assert_unavailable("do not put popart on PYTHONPATH.*no_such_command")

    def test_refuses_another_package_of_that_name(self):
        sdk.find(self.sdk).package.write_text("def train(): pass")
        self.assert_unavailable("is not Graphcore's PopART. PyPI's")

    def test_the_double_refuses_to_follow_onnx_or_to_run_without_its_environment(self):
        variables, folders = sdk.find(self.sdk).enable(os.environ)
        for before, env, message in (("onnx", variables, "before onnx"), ("os", {}, "libpoplar")):
            code = f"import sys, {before}; sys.path += {folders}; import popart"
            run = subprocess.run([self.python, "-c", code], env=env, capture_output=True, text=True)
            self.assertIn(message, run.stderr)

    @parameterized.parameters(
        ([], "", "no poplar-\\* folder"),
        ([], "nothing", "no such file"),
        (["notes.txt"], "notes.txt", "not a folder"),
        (["popart-0.1.1-py3-none-any.whl"], "popart-0.1.1-py3-none-any.whl", "unrelated"),
        (["popart/__init__.py"], "", "unrelated"),
        (["popart/__init__.py"], "popart", "unrelated"),
        (["popart-0.1.1/PKG-INFO"], "", "unrelated"),
        (["poplar-1/enable.sh"], "poplar-1", "give the folder above"),
        (["poplar-1/enable.sh"], "", "no popart-\\* folder"),
        (["poplar-1/enable.sh", "popart-1/enable.sh"], "", "lacks popart-1/python/popart"),
        (["poplar_sdk-1/a", "poplar_sdk-2/a"], "", "both poplar_sdk-1 and poplar_sdk-2"),
    )
    def test_says_what_is_at_a_wrong_path(self, files, path, message):
        folder = self.create_tempdir("wrong")
        for name in files:
            folder.create_file(name)
        with self.assertRaisesRegex(sdk.NotAnSdk, message):
            sdk.find(Path(folder, path))


class CaptureTest(DoubleTestCase):
    def capture(self, *, builder, fault="", name="debug.json"):
        os.environ["DOUBLE_FAULT"] = fault
        model, rng = testing.model(TWO_CONV, 11), np.random.default_rng(0)
        for weight, shape in {"filter": (2, 2, 3, 3), "bias": 2}.items():
            model.graph.initializer.append(numpy_helper.from_array(rng.random(shape, "f"), weight))
        onnx.save(model, path := self.folder / "model.onnx")
        draft = Case("c", {Format.ONNX: path}, ({"data": rng.random((1, 2, 4, 4), "f")},), ("y",))
        return capture.capture(
            self.fitted(golden.onnx_golden(draft)),
            backend.resolve("popart"),
            self.folder / name,
            checks.Expectation(41, ["data", "filter", "conv1", "conv2"]),
            harness.check,
            builder=builder,
            timeout=60,
        )

    @parameterized.parameters("debug.json", "debug.cbor")
    def test_the_builder_names_every_context(self, name):
        result, findings = self.capture(builder=True, name=name)
        self.assert_verdict(result, Verdict.PASS)
        self.assertEmpty(findings.problems)
        self.assertEqual((self.folder / name).read_bytes()[0] == ord("{"), name == "debug.json")

    def test_a_loaded_model_is_traced_but_its_inputs_name_no_context(self):
        _, findings = self.capture(builder=False)
        self.assertEqual(findings.problems, ["no context has the name: 'data', 'filter'"])

    @parameterized.parameters(
        ("forgets node names", "no op context traces the node: 'conv1', 'conv2'"),
        ("keeps the session", "a parentId is no context's id"),
    )
    def test_finds_a_fault(self, fault, problem):
        self.assertIn(problem, "\n".join(self.capture(builder=False, fault=fault)[1].problems))

    def test_checks_the_values_too(self):
        self.assert_verdict(self.capture(builder=True, fault="adds one")[0], Verdict.MISMATCH)

    def test_the_command_line_checks_the_same_file(self):
        self.capture(builder=True)
        command = [sys.executable, "-m", "touchstone.cli.main", "debug-info"]
        for arguments, status, text in (
            (["debug.json", "--expect=conv1", "--min-contexts=41"], 0, "PASS debug.json"),
            (["debug.json", "--expect=conv3"], 1, "no context has the name: 'conv3'"),
            (["debug.json", "--min-contexts=999"], 1, "should be at least 999"),
            (["model.onnx"], 2, "model.onnx: not debug info"),
            (["nothing.json"], 2, "nothing.json: No such file"),
        ):
            options = {"cwd": self.folder, "env": {"PYTHONPATH": OUR_PATH}, "text": True}
            run = subprocess.run(command + arguments, capture_output=True, **options)
            self.assertEqual(run.returncode, status, run.stderr)
            self.assertIn(text, run.stdout + run.stderr)


if __name__ == "__main__":
    absltest.main()
