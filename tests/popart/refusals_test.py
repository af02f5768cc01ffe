"""The test double refuses what PopART's source does, and the fitting mends or foresees each."""

import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx import numpy_helper

from tests.popart.double import double_model, double_refusals
from tests.popart.testing import DoubleTestCase
from touchstone.cases import signature, testing
from touchstone.cases.case import Case, Format
from touchstone.cases.verdict import Verdict
from touchstone.goldens import golden
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process, RunFailed

IMAGE = "(float[1, 1, 4, 4] x) => (float y)"
POOL = (
    IMAGE + "{ y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
    "count_include_pad = 1> (x) }"
)
SLICE = IMAGE + (
    "<int64[1] a = {0}, int64[1] z = {4}, int64[1] axes = {3}, int64[1] steps = {2}>"
    "{ y = Slice (x, a, z, axes, steps) }"
)
DILATED = "{ y = ConvTranspose <dilations = [2, 2]> (x, w) }"


def layer(operator, given, rows=1, more=""):
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    weights = f"float[{rows}, {width}, 1] w" + (", float[1, 3] p" if more else "")
    node = f"{operator} <hidden_size = 1, {given}> (x, w, w{more})"
    return f"(float[3, 2, 1] x, {weights}) => (float y) {{ y = {node} }}"


MENDED = [
    (POOL, "count_include_pad"),
    (SLICE, "Slice2SliceSubsample"),
    (IMAGE + "<float[1, 1, 2, 2] w = {1, 2, 3, 4}>" + DILATED, "dilations"),
    (layer("LSTM", 'direction = "reverse"'), "direction"),
    (layer("LSTM", 'direction = "bidirectional"', 2), "direction"),
    (layer("RNN", 'direction = "bidirectional"', 2), "direction"),
    (layer("GRU", 'direction = "bidirectional"', 2), "Bidirectional GRU"),
    (layer("GRU", 'direction = "reverse"'), "in reverse"),
    (layer("GRU", 'activations = ["Sigmoid", "Tanh"]'), "activations"),
    (
        "(float[4, 2] x) => (float y) <float[2] c = {1, 2}>"
        "{ y = BatchNormalization (x, c, c, c, c) }",
        "rank >= 3",
    ),
    ("(float16[4] x) => (float16 y) <float16 c = {0}> { y = Clip (x, c) }", "incorrect type"),
    (
        "(int8[4] x) => (int8 y) <int64[2] p = {1, 1}, int8 c = {3}> { y = Pad (x, p, c) }",
        "incorrect type",
    ),
    (
        "(int32[4] x) => (int32 y) <int64[2] p = {1, 1}, int32 c = {3}> { y = Pad (x, p, c) }",
        "incorrect type",
    ),
    (IMAGE + "<int64[1] k = {2}> { y, i = TopK (x, k) }", "BaseSortOp"),
]
FORESEEN = [
    ("(float[1, 1, 4, 4] x, float[1, 1, 2, 2] w) => (float y)" + DILATED, "dilations", 11),
    (layer("LSTM", "input_forget = 0", more=", , , , , p"), "peephole", 11),
    (layer("LSTM", 'activations = ["Sigmoid", "Tanh", "Relu"]'), "must be the same", 11),
    (layer("RNN", 'activations = ["Softsign"]'), "Softsign", 11),
    (layer("GRU", "clip = 1.0"), "clip", 11),
    ("(float[4] x) => (float y) <int64[1] r = {0}> { y = Tile (x, r) }", "invalid value", 11),
    (
        IMAGE + '<float[4] s = {1, 1, 2, 2}> { y = Upsample <mode = "linear"> (x, s) }',
        "only supports",
        9,
    ),
]


class RefusalsTest(DoubleTestCase):
    def golden(self, graph, opset=11):
        model = testing.model(f"g {graph}", opset)
        model.graph.output[0].type.tensor_type.ClearField("shape")
        for tensor in model.graph.initializer:  # The double reads only raw data.
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
        onnx.save(model, path := self.folder / "model.onnx")
        rng = np.random.default_rng(0)
        ports = signature.inputs(model)
        inputs = {port.name: rng.normal(size=port.shape).astype(port.dtype) for port in ports}
        return golden.onnx_golden(Case("c", {Format.ONNX: path}, (inputs,), ("y",)))

    @parameterized.parameters(*MENDED)
    def test_refuses_the_original_but_not_the_fitted_model(self, graph, words):
        case = self.golden(graph)
        with Process(backend.resolve("popart")) as process, self.assertRaises(RunFailed) as raised:
            process.run(case.models[Format.ONNX], case.input_sets, ["y"])
        self.assertRegex(str(raised.exception), f"popart_exception: .*{words}")

        fitted = self.fitted(case)
        self.assertEmpty(fitted.gaps)
        self.assertEmpty(double_refusals.of(double_model.load(fitted.models[Format.ONNX])))

    @parameterized.parameters(POOL, SLICE)
    def test_a_mended_model_passes_and_can_fail(self, graph):
        case = self.golden(graph)
        result = self.check(case)
        self.assert_verdict(result, Verdict.PASS)
        self.assertIn("in a form that PopART takes", result.notes[-1].detail)
        self.assert_verdict(self.check(case, "adds one"), Verdict.MISMATCH)

    @parameterized.parameters(*FORESEEN)
    def test_a_refusal_is_unsupported_and_predicted(self, graph, words, opset):
        case = self.fitted(self.golden(graph, opset))
        result = self.check(case)
        self.assert_verdict(result, Verdict.UNSUPPORTED, f"popart_exception: .*{words}")
        self.assertTrue(result.is_known_gap and result.gap.predicted)


if __name__ == "__main__":
    absltest.main()
