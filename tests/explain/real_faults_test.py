"""The real faults of models/regressions.py and models/exporter_regressions.py."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from absl.testing import absltest, parameterized

from tests.explain.command import GOLDENS, ExplainTestCase
from touchstone.cases import testing
from touchstone.cases.io import folder
from touchstone.reduce.torch_graph import Exporter

REGRESSIONS = GOLDENS / "regressions"


class OnnxruntimeTest(ExplainTestCase):
    @parameterized.parameters(("layernorm_keepdims0", "mismatch"), ("layernorm_rank1", "error"))
    def test_a_fault_that_two_passes_share(self, case, verdict):
        answer = self.explain(REGRESSIONS, f"--case={case}")
        passes = ["LayerNormFusionL1", "SimplifiedLayerNormFusion"]
        self.assert_has(
            answer, culprit="optimizer", passes=passes, level="basic", script_fails=True
        )
        self.assertEqual(answer["op_type"], "Pow")
        self.assertLess(answer["repro_nodes"], 9)
        self.assertEqual(self.verdict("out"), verdict)
        self.assertIn(f"disabled_optimizers={passes}", Path("out/report.md").read_text())

    def test_a_rewrite_rule_is_named_and_its_workaround_cures_the_script(self):
        # 1 / x * z becomes z / x, which integers do not allow.
        graph = """g (int64[2] x, int64[2] z) => (int64[2] y) <int64 one = {1}> {
            inverse = Div(one, x)  y = Mul(inverse, z) }"""
        np.savez("in.npz", x=[2, 3], z=[8, 9])
        answer = self.explain(testing.save(Path(), graph), "--inputs=in.npz")
        self.assert_has(answer, culprit="optimizer", passes=["DivMulFusion"], script_fails=True)
        script = Path("out/repro.py")
        cured = script.read_text().replace("der'])", "der'], disabled_optimizers=['DivMulFusion'])")
        script.write_text(cured)
        env = {"PYTHONPATH": ":".join(sys.path), "ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run([sys.executable, script], env=env, check=True)

    @parameterized.parameters(
        ("reducemax_nan", "mismatch", ["ReduceMax"]),
        ("pow_int64", "mismatch", ["Pow"]),
        ("sigmoid_tail", "mismatch", ["Sigmoid", "Log"]),
        ("split_unnamed_output", "crash", ["Split"]),
    )
    def test_a_kernel(self, case, verdict, operators):
        answer = self.explain(REGRESSIONS / case)
        self.assert_has(
            answer, culprit="kernel", op_type=operators[0], passes=[], script_fails=True
        )
        self.assertEqual(self.repro_operators(), operators)
        self.assertEqual(self.verdict("out"), verdict)
        self.assertNotIn("touchstone", Path("out/repro.py").read_text())

    @parameterized.parameters(
        "softmax_opset11",
        "gru_activations",
        "gemm_identity_transpose",
        "avgpool_end_pad",
        "cast_int_bool",
    )
    def test_nobody(self, case):
        self.assert_has(self.explain(REGRESSIONS / case, status=0), culprit="none", repro=None)
        self.assertFalse(Path("out").exists())


class TorchTest(ExplainTestCase):
    def test_the_exporter_with_a_known_gap(self):
        answer = self.explain(GOLDENS / "exporter_regressions/torch_tiny_epsilon", status=0)
        self.assert_has(
            answer, culprit="exporter", op_type="aten.add.Tensor", repro_nodes=1, script_fails=True
        )
        self.assertEqual(self.verdict("out"), "mismatch")

    def test_the_exporter_in_the_middle_of_a_program(self):
        class Block(torch.nn.Conv2d):
            def forward(self, x):
                hidden, _ = super().forward(x).chunk(2, 1)
                return torch.nn.functional.avg_pool2d(hidden, 2, divisor_override=1).tanh()

        torch.manual_seed(0)
        torch.export.save(torch.export.export(Block(1, 2, 1), (torch.randn(1, 1, 4, 4),)), "m.pt2")
        answer = self.explain("m.pt2")
        self.assert_has(
            answer, culprit="exporter", op_type="aten.avg_pool2d.default", repro_nodes=1
        )
        self.assertEqual(self.repro_inputs()["x0"].size, 4)

    def test_the_exporter_is_known_by_its_model(self):
        case = folder.read(GOLDENS / "exporter_regressions/torch_avgpool_divisor")
        self.assertTrue(Exporter.of(case).dynamo)
        self.assertFalse(Exporter.of(folder.read(REGRESSIONS / "pow_int64")).dynamo)


if __name__ == "__main__":
    absltest.main()
