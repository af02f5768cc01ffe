"""`touchstone report` on what `touchstone check --json` printed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest

MODEL = '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'


class CommandTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.create_tempdir())

    def touchstone(self, *arguments, status):
        result = subprocess.run(
            [sys.executable, "-B", "-m", "touchstone.cli.main", *arguments],
            cwd=self.folder,
            env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result

    def check(self, name, expected, status):
        np.savez(self.folder / "in.npz", x=np.float32([-1, 2]))
        np.savez(self.folder / "out.npz", y=np.float32(expected))
        onnx.save(onnx.parser.parse_model(MODEL), self.folder / "relu.onnx")
        files = "--inputs=in.npz", "--expected=out.npz"
        printed = self.touchstone("check", "relu.onnx", *files, "--json", status=status).stdout
        (self.folder / name).write_text(printed)

    def test_from_check_to_a_page_of_changes(self):
        self.check("good.json", [0, 2], status=0)
        before = self.touchstone("report", "good.json", "--json", status=0).stdout
        (result,) = json.loads(before)["results"]
        wanted = {"case": "relu", "backend": "onnxruntime", "verdict": "pass"}
        self.assertEqual(result, result | wanted)
        self.assertFalse((self.folder / "report.html").exists())

        (self.folder / "before.json").write_text(before)
        self.check("bad.json", [0, 3], status=1)
        flags = "--since=before.json", "--markdown=ci/summary.md"
        printed = self.touchstone("report", "bad.json", *flags, status=1).stdout
        self.assertIn("1 regressed", printed)
        self.assertIn("1 of 2 elements differ", (self.folder / "report.html").read_text())
        self.assertIn("| regressed | relu |", (self.folder / "ci/summary.md").read_text())

    def test_bad_input_leaves_files_alone(self):
        (self.folder / "report.html").write_text("earlier")
        for arguments, cause in (
            (["absent.json"], "absent.json: No such file"),
            (["report.html"], "would be overwritten"),
            (["."], "no backend test has left results"),
        ):
            self.assertIn(cause, self.touchstone("report", *arguments, status=2).stderr)
        self.assertEqual((self.folder / "report.html").read_text(), "earlier")


if __name__ == "__main__":
    absltest.main()
