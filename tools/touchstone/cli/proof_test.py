"""What the command says of a pass that proves less than it seems to."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import torch
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cli.testing import CommandTestCase, touchstone

f32 = np.float32
SOURCE = """import numpy as np, torch
from touchstone.authoring import Draw, Suite
suite = Suite()
inputs = {{"x": Draw(shape=[8], dtype="{1}"), "unused": np.int64([1])}}
suite.torch("a", lambda: lambda x, unused: {0}, inputs, torchscript_opset=17)
"""


class ProofTest(CommandTestCase):
    def notes(self, command, status=0):
        actual, out, err = touchstone(f"check {command} --json")
        self.assertEqual(actual, status, out + err)
        return [note["kind"] for result in json.loads(out)["results"] for note in result["notes"]]

    def test_the_fallback_is_noted_and_can_be_set(self):
        self.save_vendor_model()
        np.savez("x.npz", x=f32([10, 20, 30, 40]))
        np.savez("y.npz", y=f32([10, 20, 30, 40.01]))
        given = "vendor.onnx --inputs x.npz --expected y.npz"
        self.assertEqual(self.notes(given, 1), ["fallback tolerance"])
        self.assertEqual(self.notes(f"{given} --rtol 1e-3"), ["fallback tolerance"])
        self.assertIn("atol 0.02", self.succeeds(f"golden {given} --atol 0.02 --out case"))
        self.assertEqual(self.notes("case"), ["fallback tolerance"])

    def test_a_derived_allowance_is_not_loosened(self):
        np.savez("y.npz", y=f32([[3, 8.01]]))
        status, _, err = touchstone("check m.onnx --inputs in.npz --expected y.npz --rtol 1")
        self.assertEqual(status, 1)
        self.assertIn("do not apply", err)

    def test_another_tools_folder_is_measured_too(self):
        graph = "g (float[4] x) => (float[4] y) { t = Tanh(x) y = Mul(t, x) }"
        testing.save(Path(), graph, "t.onnx")
        for bounds, notes in (("-1:1", []), ("50:60", ["weak golden"])):
            self.succeeds(f"golden t.onnx --range x={bounds} --out case --force")
            shutil.copytree("case", f"from{bounds}", ignore=shutil.ignore_patterns("*.json"))
            self.assertEqual(self.notes(f"from{bounds}"), notes)

    def test_npz_gets_the_one_best_input_set(self):
        testing.save(
            Path(), "g (float[9] x) => (float[1] y) { l = Log(x) y = ReduceSum(l) }", "l.onnx"
        )
        self.succeeds("golden l.onnx --out pair --format npz")
        self.assertTrue(np.isfinite(np.load("pair/output.npz")["y"]).all())

    @parameterized.parameters(("x.exp()", "float32", 0), ("x * x", "int64", 2))
    def test_torch_is_no_judge_of_its_own_integer_kernels(self, result, dtype, count):
        Path("cases.py").write_text(SOURCE.format(result, dtype))
        notes = self.notes("cases.py --backend torch_export --backend onnxruntime")
        self.assertEqual(notes, ["self-comparison"] * count)

    def test_nor_of_a_program_that_gave_the_answer(self):
        torch.export.save(torch.export.export(torch.nn.Tanh(), (torch.rand(4),)), "m.pt2")
        self.assertEqual(
            self.notes("m.pt2 --backend torch_export --strict", 1), ["self-comparison"]
        )


class DefaultedInputTest(CommandTestCase):
    def setUp(self):
        super().setUp()
        graph = "g (float[2] w = {2, 3}, float[2] x) => (float[2] y) { y = Mul(x, w) }"
        testing.save(Path(), graph, "w.onnx", opset=7)
        np.savez("plain.npz", x=f32([1, 2]))
        np.savez("both.npz", x=f32([1, 2]), w=f32([5, 7]))

    def test_a_value_takes_the_place_of_the_initializer(self):
        np.savez("y0.npz", y=f32([2, 6]))
        np.savez("y1.npz", y=f32([5, 14]))
        files = "--inputs plain.npz --inputs both.npz --expected y0.npz --expected y1.npz"
        self.succeeds(f"golden w.onnx {files} --out case")
        self.succeeds("check case --backend onnxruntime --backend torch")
        Path("case/case.json").unlink()
        self.succeeds("check case")

    def test_in_an_old_model_it_is_a_constant(self):
        model = onnx.load("w.onnx")
        model.ir_version = 3
        onnx.save(model, "w.onnx")
        np.savez("same.npz", x=f32([1, 2]), w=f32([2, 3]))
        self.succeeds("check w.onnx --inputs same.npz")
        status, _, err = touchstone("check w.onnx --inputs both.npz")
        self.assertEqual(status, 2)
        self.assertIn("differs from its initializer", err)


if __name__ == "__main__":
    absltest.main()
