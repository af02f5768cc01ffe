"""Each converted model runs on onnxruntime, against the oracle's golden for the original."""

import dataclasses
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.cases import signature, testing
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import NoteKind
from touchstone.cases.verdict import Gap, Verdict
from touchstone.check import harness
from touchstone.goldens import golden
from touchstone.popart import conversion_check, fit
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
OF_X = "g (float[A, 3, 4] x) => (float y) "
HARDMAX = OF_X + "{ y = Hardmax(x) }"


class FitTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.process = cls.enter_context(Process(backend.resolve("onnxruntime")))

    def fit(self, graph, *input_sets, opset=20, gaps=None):
        folder = Path(self.create_tempdir())
        model = testing.model(graph, opset)
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        onnx.save(model, folder / "model.onnx")
        names = tuple(output.name for output in model.graph.output)
        draft = Case("c", {Format.ONNX: folder / "model.onnx"}, input_sets or ({"x": X},), names)
        case = dataclasses.replace(golden.onnx_golden(draft), gaps=gaps or {})
        return fit.fit(case, folder / "fitted/model.onnx")

    def assert_fits(self, case):
        self.assertEmpty(case.gaps)
        model = onnx.load(case.models[Format.ONNX])
        onnx.checker.check_model(model, full_check=True)
        self.assertEqual((model.ir_version, model.opset_import[0].version), (6, 11))
        for port in signature.inputs(model) + signature.outputs(model):
            self.assertLess(port.dtype.itemsize, 8)
            self.assertTrue(all(isinstance(size, int) for size in port.shape))
        result = harness.check(case, self.process)
        self.assertEqual(result.verdict, Verdict.PASS, result.message)

    def test_a_constant_is_folded_as_its_opset_defines_it(self):
        # onnx.reference gives every Softmax the meaning that it has had since opset 13.
        graph = "<float[2, 1, 2] w = {1, 2, 3, 5}> { s = Softmax <axis = 0> (w)  y = Mul (x, s) }"
        x = {"x": X[:, :, :2]}
        self.assert_fits(self.fit("g (float[2, 3, 2] x) => (float y) " + graph, x, opset=11))

    @parameterized.parameters(
        "{ y = Softmax <axis = 1> (x) }",
        "<int64[1] axes = {1}> { y = ReduceSum <keepdims = 0> (x, axes) }",
        "{ y = ReduceSumSquare <noop_with_empty_axes = 1> (x) }",
        "{ y, rest = Split <axis = 1, num_outputs = 2> (x) }",
        "<int64[2] pads = {1, 2}, int64[1] axes = {1}> { y = Pad (x, pads, , axes) }",
        "<int64[3] sizes = {2, 3, 5}> { y = Resize (x, , , sizes) }",
        "<float[4] scale = {1, 2, 3, 4}> { y = LayerNormalization (x, scale) }",
        "{ y = Gelu (x) }",
        "{ shape = Shape (x) \n flat = Flatten (x) \n y = Reshape (flat, shape) }",
        "{ wanted = Relu (x) \n unwanted = NonZero (x) \n y = Neg (wanted) }",
        """<float zero = {0}> {
            total = ReduceSum <keepdims = 0> (x)
            positive = Greater (total, zero)
            y = If (positive) <
                then_branch = t () => (float[A, 3, 4] a) { a = Softmax <axis = 0> (x) },
                else_branch = e () => (float[A, 3, 4] b) { b = Neg (x) }>
        }""",
        """<int64 count = {2}> {
            y = Loop (count, "") <body = b (int64 i, bool go) => (bool on, float[3, 4] row) {
                on = Identity (go)
                [pick] row = Gather (x, i)
            }>
        }""",
    )
    def test_keeps_the_meaning(self, body):
        self.assert_fits(self.fit(OF_X + body))

    def test_layer_normalization_survives_a_large_mean(self):
        graph = OF_X + "<float[4] scale = {1, 1, 1, 1}> { y = LayerNormalization (x, scale) }"
        case = self.fit(graph, {"x": X + 1000})
        self.assert_fits(case)
        self.assertIn("LayerNormalization written out", case.notes[-1].detail)
        self.assertNotIn("LayerNormalization", case.operators)

    def test_narrows_64_bit_inputs_constants_and_outputs(self):
        graph = """g (int64[3] x) => (int64 y, int64 z) <int64 one = {1}> {
            y = Add (x, one)
            z = ArgMax (y)
        }"""
        self.assert_fits(self.fit(graph, {"x": np.int64([-(2**31), 2**31 - 2, 0])}))
        for value, what in ((2**31, "input 'x'"), (2**31 - 1, "output 'y'")):
            case = self.fit(graph, {"x": np.int64([value, 0, 0])})
            self.assertIn(f"the {what} holds 2147483648", case.gaps[Format.ONNX].reason)

    def test_an_input_that_must_be_a_constant_becomes_one(self):
        graph = "g (float[2, 3, 4] x, int64[2] shape) => (float y) { y = Reshape (x, shape) }"
        case = self.fit(graph, {"x": X, "shape": np.int64([6, 4])})
        self.assert_fits(case)
        self.assertEqual(list(case.input_sets[0]), ["x"])
        self.assertIn("constants for the inputs shape", case.notes[-1].detail)

    def test_input_sets_of_other_shapes_are_all_kept(self):
        case = self.fit(OF_X + "{ y = Neg (x) }", {"x": X}, {"x": X[:1]})
        self.assert_fits(case)
        self.assertEqual(case.output_names, ("set0.y", "set1.y"))
        case.answers[0].expected["set1.y"] = X[:1]
        self.assertEqual(harness.check(case, self.process).verdict, Verdict.MISMATCH)

    def test_a_gap_of_the_model_follows_its_input_set(self):
        gaps = {Format.ONNX: Gap((Verdict.MISMATCH,), "input set 1: 12 of", "A wrong export.")}
        case = self.fit(OF_X + "{ y = Neg (x) }", {"x": X}, {"x": X[:1]}, gaps=gaps)
        case.answers[0].expected["set1.y"] = X[:1]
        self.assertTrue(harness.check(case, self.process).is_known_gap)

    @parameterized.parameters(
        (OF_X + "{ y = Trilu (x) }", "PopART has no Trilu"),
        (OF_X.replace("float y", "double y") + "{ y = Cast <to = 11> (x) }", "no DOUBLE"),
        (OF_X.replace("float y", "int64 y") + "{ y = Shape (x) }", "nothing to compute"),
        (
            OF_X.replace("float y", "int64 y") + "{ y = ArgMax <select_last_index = 1> (x) }",
            "ArgMax has no attribute select_last_index=1",
        ),
    )
    def test_names_what_cannot_be_converted(self, graph, reason):
        result = harness.check(self.fit(graph), self.process)
        self.assertTrue(result.is_known_gap and result.gap.predicted)
        self.assertEqual(result.verdict, Verdict.UNSUPPORTED)
        self.assertIn(reason, result.message)

    @parameterized.parameters(
        (HARDMAX, "PopART has no Hardmax"),
        (
            OF_X + "{ y = MaxPool <kernel_shape = [2], dilations = [2]> (x) }",
            "PopART's MaxPool has no dilations",
        ),
    )
    def test_what_popart_should_refuse_is_still_put_to_it(self, graph, reason):
        case = self.fit(graph, opset=11)
        self.assertEqual(case.gaps[Format.ONNX].reason, reason)
        self.assertTrue(case.models[Format.ONNX].exists())

    def test_no_prediction_excuses_the_conversion(self):
        case = conversion_check.golden(self.fit(HARDMAX, opset=11), None)
        result = harness.check(case, self.process)
        self.assertTrue(result.expected)
        self.assertEqual(result.notes[-1].kind, NoteKind.CONVERSION_CHECK)
        self.assertIsNone(result.gap)

    def test_the_engines_own_gap_excuses_only_that_failure(self):
        fitted = self.fit(OF_X + "{ y = Neg (x) }")
        wrong = dataclasses.replace(fitted, input_sets=({"x": -X},))
        for case, pattern, expected in (
            (fitted, "x", True),
            (wrong, "24 of", True),
            (wrong, "!", False),
        ):
            checked = conversion_check.golden(case, Gap((Verdict.MISMATCH,), pattern, "Its fault."))
            self.assertEqual(harness.check(checked, self.process).expected, expected)


if __name__ == "__main__":
    absltest.main()
