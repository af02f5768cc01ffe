"""Faults planted in a runtime or in expected values, and what `explain` does with bad input."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from tests.explain.command import GOLDENS, ExplainTestCase
from touchstone.cases import testing
from touchstone.explain import deadline, reduction, repro

CHAIN = """secret_graph (float[secret_batch, 4] secret_x) => (float[secret_batch, 4] secret_y)
<float[4] secret_w = {1.25, 2.25, 3.25, 4.25}> {
    [first] a = Tanh(secret_x)
    [second] b = Exp(a)
    [secret_node] secret_c = Mul(b, secret_w)
    [fourth] d = Exp(secret_c)
    [fifth] secret_y = Add(d, a)
}"""
VENDOR = """g (float[4] x) => (float[4] y) {
    a = com.microsoft.ScaledSiLU(x)  b = Neg(a)  y = Abs(b)
}"""


def save(graph):
    model = testing.model(graph)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.doc_string = "secret"
    onnx.save(model, "m.onnx")
    return "m.onnx"


class KernelTest(ExplainTestCase):
    @parameterized.parameters(("scale", "mismatch"), ("error", "error"), ("crash", "crash"))
    def test_the_node_is_found_and_not_those_that_inherit_its_error(self, fault, verdict):
        backend = self.planted(fault, "second")
        answer = self.explain(save(CHAIN), backend, "--sets=2")
        self.assert_has(answer, culprit="kernel", node="second", repro_nodes=1, script_fails=True)
        self.assertIn("no longer fails", answer["evidence"])
        self.assertEqual(self.repro_inputs()["a"].size, 1)
        self.assertEqual((self.verdict("out", backend), self.verdict("out")), (verdict, "pass"))

    def test_of_two_wrong_nodes_the_first_is_named(self):
        answer = self.explain(save(CHAIN), self.planted("scale", "Exp"))
        self.assertEqual(answer["node"], "second")
        self.assertIn("further faults", answer["evidence"])

    def test_a_wrong_value_that_makes_a_later_node_raise(self):
        graph = """g (float[2, 3] x, float[6] z) => (float[?, ?] y) {
            a = Neg(z)  [wrong] s = Shape(x)  y = Reshape(a, s) }"""
        backend = self.planted("off_by_one", "wrong")
        answer = self.explain(save(graph), backend)
        self.assert_has(answer, culprit="kernel", node="wrong", verdict="error")
        self.assertEqual(self.repro_operators(), ["Shape", "Reshape"])
        self.assertEqual(self.repro_operators(answer["cause"]), ["Shape"])
        self.assertEqual(self.verdict(answer["cause"], backend), "mismatch")

    def test_subgraphs_and_sequences_are_cut_with_what_they_read(self):
        graph = """g (float[2] x) => (float[2] y) <bool c = {1}, int64 i = {0}> {
            a = Neg(x)  s = SequenceConstruct(a, x)
            [wrong] b = If(c) <then_branch = t () => (float[2] p) { p = SequenceAt(s, i) },
                               else_branch = e () => (float[2] q) { q = Abs(a) }>
            y = Exp(b) }"""
        self.assertEqual(self.explain(save(graph), self.planted("scale", "wrong"))["node"], "wrong")
        self.assertEqual(self.repro_operators(), ["SequenceConstruct", "If"])

    def test_a_crash_after_a_node_that_the_oracle_refuses(self):
        answer = self.explain(save(VENDOR), self.planted("crash", "Neg"))
        self.assert_has(answer, culprit="kernel", op_type="Neg", repro_nodes=1)

    def test_a_hang(self):
        model = save("g (float x) => (float y) { y = Neg(x) }")
        with mock.patch.object(repro, "_IMPORT_SECONDS", 0):
            answer = self.explain(model, self.planted("hang", "Neg"), "--timeout=2")
        self.assert_has(answer, culprit="kernel", verdict="timeout", repro_nodes=1)


class NoBackendFaultTest(ExplainTestCase):
    def setUp(self):
        super().setUp()
        np.savez("in.npz", x=np.float32([1, 2, 3, 4]))

    def test_wrong_expected_values(self):
        np.savez("y.npz", y=np.float32([-1, -2, -3, 4]))
        model = save("g (float[4] x) => (float[4] y) { y = Neg(x) }")
        answer = self.explain(model, "--inputs=in.npz", "--expected=y.npz")
        self.assert_has(answer, culprit="golden", repro=None)
        self.assertIn("The backend agrees with the oracle", answer["evidence"])

    def test_expected_values_that_share_the_backends_fault(self):
        backend = self.planted("scale", "second")
        self.touchstone("golden", save(CHAIN), "--out=case", "--from-backend=planted.json")
        self.assert_has(self.explain("case", backend), culprit="golden", verdict="pass")

    def test_a_mismatch_that_the_oracle_cannot_judge(self):
        np.savez("y.npz", y=np.zeros(4, np.float32))
        answer = self.explain(save(VENDOR), "--inputs=in.npz", "--expected=y.npz")
        self.assert_has(answer, culprit="unknown", node=None)
        self.assertIn("cannot check the expected values", answer["evidence"])

    def test_an_index_out_of_range_is_not_the_kernels_fault(self):
        model = save("g (float[4] x) => (float y) <int64 i = {9}> { a = Neg(x)  y = Gather(a, i) }")
        status, out, err = self.touchstone("explain", model)
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, "Gather.*out of")

    def test_a_backend_that_fails_on_any_model(self):
        fields = json.loads(Path(self.planted("error", "").partition("=")[2]).read_text())
        Path("broken.json").write_text(json.dumps(fields | {"options": {}}))
        answer = self.explain(save(CHAIN), "--backend=broken.json")
        self.assert_has(answer, culprit="unknown", node=None)


class CommandTest(ExplainTestCase):
    def test_an_anonymous_repro_replaces_an_earlier_one_and_holds_nothing_of_the_model(self):
        def leaks():
            content = b"".join(p.read_bytes() for p in Path("out").rglob("*") if p.is_file())
            weights = (np.float32(w).tobytes() for w in (1.25, 2.25, 3.25, 4.25))
            return b"secret" in content, any(weight in content for weight in weights)

        words = save(CHAIN), self.planted("scale", "Mul")
        self.explain(*words)
        self.assertEqual(leaks(), (True, True))
        answer = self.explain(*words, "--anonymize")
        self.assert_has(answer, node="secret_node", script_fails=True)
        self.assertEqual(leaks(), (False, False))

    def test_it_says_what_a_fault_needs_kept(self):
        answer = self.explain(save(CHAIN), self.planted("scale", "second"), "--anonymize")
        self.assertIn("and all names", answer["evidence"])

    def test_the_time_limit_interrupts_a_run(self):
        answer = self.explain(save(CHAIN), self.planted("hang", "Mul"), "--time-limit=1")
        self.assert_has(answer, culprit="unknown", out_of_time=True)

    def test_the_time_limit_leaves_the_best_repro_so_far(self):
        with mock.patch.object(reduction.Reduction, "shrink", side_effect=deadline.OutOfTime):
            words = save(CHAIN), self.planted("scale", "second"), "--shape=secret_batch=1"
            answer = self.explain(*words)
        self.assert_has(answer, node="second", out_of_time=True, repro_nodes=1, script_fails=True)
        self.assertEqual(self.repro_inputs()["a"].size, 4)

    def test_the_terminal_shows_the_answer_and_progress(self):
        status, out, err = self.touchstone("explain", GOLDENS / "regressions/pow_int64", "--out=o")
        self.assertEqual(status, 1)
        self.assertRegex(out, r"culprit +kernel\nnode +Pow 'y'")
        self.assertIn("Cutting the graph", err)

    @parameterized.parameters(
        ([GOLDENS / "regressions"], "name one with --case"),
        ([GOLDENS / "regressions", "--case=pow_int"], "such as: pow_int64"),
        (["m.onnx", "--case=other"], "no case 'other'"),
        (["m.onnx"], "nothing to compare with"),
        (["m.onnx", "--out=m.onnx"], "not a folder"),
        (["m.onnx", "--out=."], "report.md would be overwritten"),
    )
    def test_bad_input(self, words, message):
        save(VENDOR)
        Path("report.md").write_text("mine")
        status, out, err = self.touchstone("explain", *words)
        self.assertEqual((status, out), (2, ""))
        self.assertIn(message, err)


if __name__ == "__main__":
    absltest.main()
