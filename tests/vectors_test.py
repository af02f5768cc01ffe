"""ONNX's own runner, on the archive of test vectors."""

import os
import sys
import tarfile
import unittest
from pathlib import Path
from unittest import mock

from absl.testing import absltest
from onnx.backend.test import loader, runner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime.backend


class VectorsTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        with tarfile.open("goldens/test_vectors.tar.gz") as archive:
            archive.extractall(os.environ["TEST_TMPDIR"], filter="data")
        cls.root = Path(os.environ["TEST_TMPDIR"], "test_vectors")

    def cases(self, suites="*"):
        folders = sorted(self.root.glob(f"{suites}/"))
        return [case for f in folders for case in loader.load_model_tests(self.root, f.name)]

    def run_with_onnx(self, cases):
        def load(kind):
            return cases if kind == "simple" else []

        with mock.patch.object(runner, "load_model_tests", load):
            tests = runner.Runner(onnxruntime.backend, __name__).include("_cpu$").test_suite
        result = unittest.TextTestRunner(sys.stdout).run(tests)
        self.assertEqual(result.testsRun - len(result.skipped), len(cases))
        return result

    def test_every_node_case_is_there_or_listed_with_its_reason(self):
        left_out = (self.root / "left_out.txt").read_text().splitlines()
        packed = [case for case in self.cases() if "onnx_node" in case.kind]
        self.assertLen([*packed, *(n for n in left_out if n.startswith("onnx_node"))], 2228)
        self.assertIn("nn_dropout/test_F.dropout: Its output is random.", left_out)

    def test_a_right_backend_passes(self):
        cases = self.cases("first_*") + self.cases("nn_recurrent") + self.cases("nn_transformer")
        self.assertGreater(len(cases), 30)
        self.assertTrue(self.run_with_onnx(cases).wasSuccessful())

    def test_a_known_fault_fails(self):
        cases = [case for case in self.cases("regressions") if "keepdims0" in case.name]
        self.assertLen(self.run_with_onnx(cases).failures, 1)


if __name__ == "__main__":
    absltest.main()
