"""Failures in which the wrong party, the wrong node or the wrong fault is close at hand."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from absl.testing import absltest, parameterized

from tests.explain.command import ExplainTestCase
from touchstone.cases import testing
from touchstone.cases.io import folder
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process

# The fused kernel takes the bias to be in the scale of the product. Without the first node, the
# same pass makes another fusion, which is off in the fourth digit.
QUANTIZED = """g (uint8[2, 2] q) => (float[2, 2] y) <
    float step = {0.25}, uint8 zero = {128}, int8[2, 2] wq = {7, -3, 2, 5}, float w_step = {0.03},
    int8 w_zero = {0}, int32[2] bq = {900, -700}, float b_step = {0.001}> {
    x = DequantizeLinear(q, step, zero)  w = DequantizeLinear(wq, w_step, w_zero)
    b = DequantizeLinear(bq, b_step)  [product] p = Gemm(x, w, b)  y = Neg(p) }"""

SOURCE = """
import numpy as np, torch
import torch.nn.functional as F
from touchstone.authoring import Draw, Suite

suite, f32 = Suite(), np.float32
REPEATS = {"x": f32([0, 0, 0]), "i": np.array([2, 0, 2]), "u": f32([1, 20, 300])}

def add(name, function, inputs, **options):
    suite.torch(name, lambda: function, inputs, torchscript_opset=17, **options)

def through_a_view(x):
    y = x + 1
    y.view(-1).mul_(5)
    return y

add("mean", lambda x, i, u: x.scatter_reduce(0, i, u, "mean").neg(), REPEATS)
add("sum", lambda x, i, u: x.neg().index_add(0, i, u), REPEATS, known={"output": [20, 0, 301]})
add("view", through_a_view, {"x": f32([[0], [1]])}, known={"output": [[5], [10]]})
add("length", lambda x: x.reshape(len(x), 1), {"x": Draw(shape=["n"])}, dims={"n": [2, 3]})
add("scale", lambda x: x * len(x), {"x": Draw(shape=["n"])}, dims={"n": [2, 3]})
add("supplied", lambda x: x * len(x), {"x": Draw(shape=["n"])}, expected={"output": [9]})
add("two_faults", lambda x, z: (x + 1e-9, F.avg_pool2d(z, 2, divisor_override=1)),
    {"x": f32([1e-5]), "z": Draw(shape=[1, 1, 2, 2])})
add("amplified", lambda x: (x + 1e-9) * 1e5 - 1, {"x": f32([1e-5])})
add("tiny", lambda x, z: (x + 1e-9, z.neg()), {"x": f32([1e-5]), "z": f32([1])})
add("unaudited", lambda x: x.topk(2, sorted=False)[0].sum().neg(), {"x": Draw(shape=[3])})
add("invalid", lambda x, i: x[i], [{"x": f32([1, 2]), "i": [i]} for i in (1, 2)])
"""


class NodeTest(ExplainTestCase):
    def test_a_gross_fault_is_not_cut_into_a_tiny_one(self):
        np.savez("in.npz", q=np.uint8([[121, 139], [133, 114]]))
        answer = self.explain(testing.save(Path(), QUANTIZED), "--inputs=in.npz")
        self.assert_has(answer, culprit="optimizer", node="product", script_fails=True)
        self.assertEqual(self.repro_operators(), ["DequantizeLinear"] * 3 + ["Gemm"])

    def test_a_small_fault_that_later_nodes_amplify_is_still_cut_out(self):
        graph = """g (float[4] x) => (float[4] y) {
            [wrong] a = Abs(x)  b = Relu(x)  c = Sub(a, b)  y = Sign(c) }"""
        np.savez("in.npz", x=np.float32([1, 2, 3, -4]))
        model, planted = testing.save(Path(), graph), self.planted("scale", "wrong")
        self.assert_has(
            self.explain(model, planted, "--inputs=in.npz"), node="wrong", repro_nodes=1
        )

    def test_a_node_that_only_feeds_the_guilty_one_is_not_named(self):
        graph = """g (float[4] x) => (float[4] a, float[?] y)
            <int64[1] start = {0}, int64[1] end = {9223372036854775807}, int64[1] step = {2}> {
            a = Exp(x)  [strided] b = Slice(a, start, end, "", step)  y = Neg(b) }"""
        answer = self.explain(testing.save(Path(), graph))
        self.assert_has(answer, culprit="optimizer", node="strided", passes=["EliminateSlice"])

    @parameterized.parameters("scale", "crash")
    def test_the_script_is_seen_to_fail_after_an_unfinished_line(self, fault):
        planted = self.planted(fault, "Neg")
        fields = json.loads(Path("planted.json").read_text())
        Path("noisy.py").write_text(
            "import os, sys\nos.write(2, b'ready')\nos.execv(sys.argv[1], sys.argv[1:])"
        )
        fields["command"][:0] = [sys.executable, str(Path("noisy.py").absolute())]
        Path("planted.json").write_text(json.dumps(fields))
        model = testing.save(Path(), "g (float x) => (float y) { y = Neg(x) }")
        self.assert_has(self.explain(model, planted), culprit="kernel", script_fails=True)


class SourceTest(ExplainTestCase):
    def setUp(self):
        super().setUp()
        Path("cases.py").write_text(SOURCE)

    @parameterized.parameters(
        ("mean", "aten.scatter_reduce.two"),
        ("sum_opset17", "aten.index_add.default"),
        ("view_opset17", "aten.mul_.Tensor"),
        ("length_opset17", "Reshape"),
        ("scale_opset17", None),
        ("two_faults", "aten.avg_pool2d.default"),
        ("amplified", "aten.add.Tensor"),
    )
    def test_the_exporter(self, case, op_type):
        answer = self.explain("cases.py", f"--case={case}")
        self.assert_has(answer, culprit="exporter", op_type=op_type)
        self.assertEqual(answer["script_fails"], answer["repro"] and True)

    @parameterized.parameters("scale", "error")
    def test_not_the_exporter_where_the_oracle_lacks_an_operator(self, fault):
        answer = self.explain("cases.py", "--case=unaudited_opset17", self.planted(fault, "Neg"))
        self.assert_has(answer, culprit="kernel", op_type="Neg")

    def test_a_tiny_fault_of_the_export_does_not_excuse_the_backend(self):
        answer = self.explain("cases.py", "--case=tiny", self.planted("scale", "Neg"))
        self.assert_has(answer, culprit="kernel", op_type="Neg")

    def test_supplied_values_are_not_judged_by_the_export(self):
        self.assert_has(self.explain("cases.py", "--case=supplied_opset17"), culprit="unknown")

    def test_inputs_that_torch_rejects_blame_nobody(self):
        answer = self.explain("cases.py", "--case=invalid_opset17")
        self.assert_has(answer, culprit="unknown")
        self.assertIn("torch raises on its inputs: IndexError", answer["evidence"])

    def test_inputs_given_by_name_reach_a_program_in_its_own_order(self):
        class Difference(torch.nn.Module):
            def forward(self, a, *, b):
                return a - b

        program = torch.export.export(Difference(), (), {"b": torch.ones(1), "a": torch.zeros(1)})
        torch.export.save(program, "m.pt2")
        np.savez("in.npz", a=np.float32([5]), b=np.float32([2]))
        self.touchstone("golden", "m.pt2", "--inputs=in.npz", "--out=case")
        case = folder.read(Path("case"))
        self.assertEqual((case.answers[0].expected["output"], self.verdict("case")), (3, "pass"))
        self.assertEqual(list(case.input_sets[0]), ["b", "a"])
        with Process(backend.resolve("torch_export"), 60) as process:
            outputs = process.run(Path("m.pt2").absolute(), case.input_sets, ["output"])
        self.assertEqual(outputs, [{"output": 3}])

    def test_check_and_golden_go_on_past_a_failed_export(self):
        scale = next(line for line in SOURCE.splitlines() if line.startswith('add("scale"'))
        Path("cases.py").write_text(SOURCE.partition('add("mean"')[0] + scale)
        self.assertEqual(self.touchstone("golden", "cases.py", "--out=goldens")[0], 0)
        self.assertEqual(folder.read(Path("goldens/scale")).models, {})
        for model in ("cases.py", "goldens"):
            status, out, _ = self.touchstone("check", model, "--json")
            verdicts = [result["verdict"] for result in json.loads(out)["results"]]
            self.assertEqual((status, verdicts), (1, ["unsupported", "mismatch"]))


if __name__ == "__main__":
    absltest.main()
