"""The flags for whoever ships a model, and for whoever maintains a runtime."""

import shutil
from pathlib import Path

import numpy as np
from absl.testing import absltest

from touchstone.cli.testing import CommandTestCase, X, touchstone

f32 = np.float32
SOURCE = """import torch
from touchstone.authoring import Normal, Suite
suite = Suite()
for name in ("Neg", "Exp", "Erf"):
    suite.onnx(name, f"g (float[n, 2] x) => (float[n, 2] y) {{ y = {name}(x) }}", opset=20)
suite.torch("double", lambda: lambda x: {"twice": x + x}, {"x": Normal(shape=["n", 2])})
"""


class ShippingTest(CommandTestCase):
    def test_actual_outputs_in_any_format(self):
        f32([3, 8]).tofile("y.bin")
        np.savez("wrong.npz", y=f32([[3, 9]]))
        self.assertEqual(
            self.verdicts("m.onnx --inputs in.npz --actual y.bin", 0), [("m", "actual", "pass")]
        )
        self.succeeds("golden m.onnx --inputs in.npz --out case")
        self.assertEqual(self.verdicts("case --actual wrong.npz", 1), [("m", "actual", "mismatch")])

    def test_an_option_is_json_or_text(self):
        self.succeeds("check m.onnx --option optimization_level=basic")
        azure = '--option providers=["AzureExecutionProvider"]'
        self.assertEqual(self.verdicts(f"m.onnx {azure}", 1)[0][2], "unsupported")

    def test_each_size_is_an_input_set(self):
        for shapes in ("--shape n=1,3", "--shape n=1 --shape n=3", "--shape x=1x2 --shape x=3x2"):
            self.succeeds(f"golden m.onnx {shapes} --format npz --out pairs")
            found = [np.load(f"pairs/output{suffix}.npz")["y"].shape for suffix in ("", "_1")]
            self.assertEqual(found, [(1, 2), (3, 2)])
        self.succeeds("golden m.onnx --format npz --out pairs")
        self.assertLen(list(Path("pairs").iterdir()), 2)

    def test_a_sources_case_takes_other_inputs(self):
        Path("cases.py").write_text(SOURCE)
        np.savez("x.npz", x=X)
        for case, output, right in (("Neg", "y", -X), ("double", "twice", 2 * X)):
            self.succeeds(f"golden cases.py --case {case} --inputs x.npz --format npz --out out")
            np.testing.assert_array_equal(np.load(f"out/{case}/output.npz")[output], right)
        self.assertIn("name one with --case", touchstone("check cases.py --inputs x.npz")[2])


class ConformanceTest(CommandTestCase):
    def setUp(self):
        super().setUp()
        Path("cases.py").write_text(SOURCE.rpartition("suite.torch")[0])
        self.succeeds("golden cases.py --out suite")
        shutil.copy("suite/Neg/model.onnx", "suite/Exp/model.onnx")

    def test_cases_are_chosen_by_glob_and_keep_their_order(self):
        self.assertEqual(
            [case for case, *_ in self.verdicts("suite --case E* --jobs 2", 1)], ["Erf", "Exp"]
        )
        self.assertEqual(self.verdicts("suite --jobs 3", 1), self.verdicts("suite", 1))
        self.assertEqual(touchstone("check suite --case Sin*")[0], 2)

    def test_gaps_are_recorded_and_are_strict(self):
        self.succeeds("check suite --gaps gaps.toml --update-gaps")
        gaps = Path("gaps.toml")
        self.assertEqual(touchstone("check suite --gaps gaps.toml")[0], 1)
        gaps.write_text(gaps.read_text().replace('reason = ""', 'reason = "Planted."'))
        self.assertIn("known gap: Planted.", self.succeeds("check suite --gaps gaps.toml"))
        before = gaps.read_text()
        self.succeeds("check suite --case Neg --gaps gaps.toml --update-gaps")
        self.succeeds("check suite/Neg --gaps gaps.toml --update-gaps")
        self.assertEqual(
            touchstone("check suite --backend popart --gaps gaps.toml --update-gaps")[0], 1
        )
        self.assertEqual(gaps.read_text(), before)
        shutil.rmtree("suite/Exp")
        status, _, err = touchstone("check suite --gaps gaps.toml")
        self.assertEqual(status, 1)
        self.assertIn("not the exact name of a case", err)


if __name__ == "__main__":
    absltest.main()
