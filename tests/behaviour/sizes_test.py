"""The sizes that Touchstone chooses, and models that have no result at any."""

from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from tests.behaviour.testing import check, model, normal
from touchstone import api
from touchstone.authoring import file_case
from touchstone.cases.io import folder
from touchstone.goldens import golden

SCORES = model("(float[b,t,8] x) => (float[b,t,8] y) { y = Softmax(x) }")
CLASSIFIER = model(
    "(float[?,?,?,?] x) => (float[?,4] y) { c = Conv(x, k) f = Flatten(c) y = MatMul(f, w) }",
    k=normal(2, 3, 3, 3),
    w=normal(2 * 26 * 26, 4),
)
BLUR = """
import torch
from touchstone.authoring import Draw, Suite

suite = Suite()
suite.torch("blur", lambda: torch.nn.Conv2d(2, 1, 5), {"x": Draw(shape=["n", 2, "h", "w"])})
"""


def chosen(result):
    return [note.detail for note in result.notes if note.kind == "chosen input"]


class SizesTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("between_rows", "y[::-1]"),
        ("in_a_remainder", "np.where(np.arange(y.shape[1])[:, None] < y.shape[1] // 4 * 4, y, 0)"),
    )
    def test_a_fault_that_round_sizes_hide(self, fault):
        self.assertEqual(check(SCORES).verdict, "pass")
        for keywords in ({}, {"ranges": {"x": (0, 3)}}, {"sets": 2}):
            result = check(SCORES, fault, **keywords)
            self.assertEqual(result.verdict, "mismatch")
            self.assertRegex(" ".join(chosen(result)), r"input set \d has b = 3, t = 5")

    def test_a_size_that_is_given_stays(self):
        result = check(SCORES, shapes={"b": 2})
        self.assertEqual(chosen(result), ["t = 32", "input set 1 has t = 5"])
        self.assertEmpty(chosen(check(SCORES, shapes={"x": (1, 4, 8)})))

    def test_a_range_holds_at_the_odd_size_also_by_way_of_a_built_model(self):
        root = Path(self.create_tempdir())
        (path := root / "scores.onnx").write_bytes(SCORES.SerializeToString())
        options = file_case.FileOptions(ranges=["x=5:6"])
        folder.write(file_case.declare("c", path, options).draft(path), root / "built")
        odd = golden.onnx_golden(folder.read(root / "built", draft=True)).input_sets[1]["x"]
        self.assertEqual((odd.shape, np.floor(odd).min(), np.floor(odd).max()), ((3, 5, 8), 5, 5))

    @parameterized.named_parameters(
        ("classifier", CLASSIFIER),
        ("product", model("(float[?,?] a, float[?,?] b) => (float[?,?] y) { y = MatMul(a, b) }")),
        ("layer", model("(float[n,d] x) => (float[n,2] y) { y = Gemm(x, w) }", w=normal(37, 2))),
        ("halves", model("(float[n,4] x) => (float[?,4] a, float[?,4] b) { a, b = Split(x) }", 13)),
        (
            "reshaped",
            model("(float[?] x) => (float[5,11] y) { y = Reshape(x, s) }", s=np.int64([5, 11])),
        ),
        (
            "long_kernel",
            model("(float[n,1,t] x) => (float[n,1,?] y) { y = Conv(x, k) }", k=normal(1, 1, 40)),
        ),
        (
            "reflected",
            model(
                '(float[?,?] x) => (float[?,?] y) { y = Pad<mode = "reflect">(x, p) }',
                p=np.int64([6, 40, 0, 0]),
            ),
        ),
        (
            "traced_batch",
            model(
                "(float[n,4] x) => (float[1,2,2] y) { y = Reshape(x, s) }", s=np.int64([1, 2, 2])
            ),
        ),
        ("declared_batch", model("(float[n,4] x) => (float[1,4] y) { y = Tanh(x) }")),
        (
            "indexed",
            model("(float[n,4] x, int64[6] i) => (float[6,4] y) { y = Gather(x, i) }"),
        ),
    )
    def test_a_chosen_size_fits(self, checked):
        (result,) = api.check(checked)
        self.assertEqual(result.verdict, "pass", result)

    def test_the_sizes_that_are_free_become_odd_beside_those_that_are_not(self):
        self.assertEqual(check(CLASSIFIER, "y[:1].repeat(len(y), 0)").verdict, "mismatch")

    def test_sizes_that_must_be_even_come_to_differ(self):
        blocks = model("""(float[n,2,h,w] x) => (float[n,2,h,w] y) {
            d = SpaceToDepth<blocksize = 4>(x) e = Exp(d) y = DepthToSpace<blocksize = 4>(e) }""")
        self.assertEqual(check(blocks).verdict, "pass")
        result = check(blocks, "y.reshape(len(y), 2, y.shape[3], y.shape[2])")
        self.assertEqual(result.verdict, "mismatch")
        self.assertIn("input set 1 has n = 3, h = 12, w = 20", chosen(result))

    def test_a_module_is_exported_and_checked_at_sizes_that_it_takes(self):
        source = self.create_tempfile("blur.py", BLUR).full_path
        for result in api.check(source, backends=["onnxruntime", "torch_export"]):
            self.assertEqual(result.verdict, "pass", result)
            self.assertIn("input set 1 has n = 3, h = 7, w = 9", chosen(result))

    def test_compare_tries_an_odd_size(self):
        text = "(float[n,4] x) => (float[n,4] y) { m = ReduceMax(x, a) y = Sub(x, m) }"
        by_row, by_all = (model(text, a=np.int64(axes)) for axes in ([1], [0, 1]))
        self.assertTrue(api.compare(by_row, by_row).ok)
        self.assertEqual(api.compare(by_row, by_all).outcome, "different")

    @parameterized.parameters({}, {"ranges": {"x": (0, 2)}}, {"shapes": {"t": 8}})
    def test_compare_keeps_to_a_size_that_the_converted_model_fixes(self, **keywords):
        one_row = model("(float[1,t,8] x) => (float[1,t,8] y) { y = Softmax(x) }")
        self.assertTrue(api.compare(SCORES, one_row, **keywords).ok)


class InvalidModelTest(parameterized.TestCase):
    @parameterized.parameters(
        ("ReduceSum(x, a)", 0),
        ("Squeeze(x, a)", [[0]]),
        ("CumSum(x, a)", [[0]]),
        ("Gather(x, a)", 7),
    )
    def test_a_backend_is_right_to_reject_it(self, node, operand):
        checked = model(f"(float[1,3] x) => (float[?,?] y) {{ y = {node} }}", a=np.int64(operand))
        for verb in (api.check, api.explain):
            for inputs in (None, normal(1, 3)):
                self.assertRaisesRegex(api.InputError, "refuses the model", verb, checked, inputs)


if __name__ == "__main__":
    absltest.main()
