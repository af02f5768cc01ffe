"""What `compare` says of real conversions, healthy and faulty."""

import functools
import re
import warnings
from unittest import mock

import numpy as np
import onnx
import torch
from absl.testing import absltest, parameterized

from tests.conversions import testing
from tests.conversions.testing import changed, draw, network, perceptron
from touchstone import api
from touchstone.authoring.torch import exporters
from touchstone.conversions import diagnosis

warnings.filterwarnings("error", category=RuntimeWarning, module="touchstone|numpy")

CONVERTERS = {
    "float16": testing.float16,
    "float16_ports": functools.partial(testing.float16, keep_io_types=False),
    "dynamic": testing.dynamic,
    "qdq": testing.qdq,
    "per_channel": functools.partial(testing.qdq, per_channel=True),
    "qoperator": testing.qoperator,
    "four_bits": testing.four_bits,
}
NORM = """g (float[n, 32] x) => (float[n, 32] y) <int64[1] last = {-1}> {
    a = Mul(x, gain) p = Mul(a, a) m = ReduceMean(p, last) e = Add(m, epsilon) s = Sqrt(e)
    r = Div(a, s) t = MatMul(r, w) y = Tanh(t)
}"""


@functools.cache
def converted(name):
    return CONVERTERS[name](perceptron())


class HealthyTest(parameterized.TestCase):
    @parameterized.product(name=list(CONVERTERS), rename=[False, True])
    def test_a_narrower_model_is_lossy_by_what_its_formats_predict(self, name, rename):
        model = testing.renamed(converted(name)) if rename else converted(name)
        found = api.compare(perceptron(), model, draw())
        self.assertEqual((found.outcome, found.node, found.weak), ("lossy", None, []))
        self.assertAlmostEqual(found.outputs[0].snr_db, found.outputs[0].predicted_snr_db, delta=3)
        self.assertAlmostEqual(sum(each.share for each in found.ranking), 1)

    @parameterized.parameters(*CONVERTERS)
    def test_no_single_row_raises_an_alarm(self, name):
        sets = (draw(seed, (1, 32)) for seed in range(30))
        found = api.compare(perceptron(), converted(name), sets)
        self.assertEqual((found.outcome, found.input_sets), ("lossy", 30), found)

    @parameterized.parameters("float16", "qdq")
    def test_a_narrow_model_is_equivalent_to_itself(self, name):
        found = api.compare(converted(name), converted(name), draw())
        self.assertEqual((found.outcome, found.outputs[0].max_error), ("equivalent", 0))

    def test_losses_are_grouped_by_module(self):
        paths = [f"layer.{i}/{part}" for i in range(7) for part in ("query", "key", "out")]
        nodes = (f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(21))
        graph = f"g (float[n, 32] v0) => (float[n, 32] v21) {{ {' '.join(nodes)} }}"
        model = network(graph, **{f"w{i}": (32, 32) for i in range(21)})
        for node, path in zip(model.graph.node, paths, strict=True):
            node.name = f"/body/{path}/MatMul"
        with mock.patch.object(diagnosis, "THOROUGH", 8):
            found = api.compare(model, testing.float16(model), {"v0": draw()["x"]})
        titles = [found.title(share) for share in found.ranking]
        self.assertLen([x for x in titles if re.fullmatch(r"3 layers in body\.layer\.\d", x)], 6)
        self.assertLen([x for x in titles if re.search(r" in body\.layer\.\d\.\w+$", x)], 3)

    def test_a_fusion_is_equivalent(self):
        start, weights = "g (float[n, 32] x) => (float[n, 8] y)", {"w": (32, 8), "b": (8,)}
        plain = network(start + "{ a = MatMul(x, w) y = Add(a, b) }", **weights)
        found = api.compare(plain, network(start + "{ y = Gemm(x, w, b) }", **weights))
        self.assertEqual(found.outcome, "equivalent")

    def test_channels_that_are_scaled_in_one_layer_and_back_in_the_next(self):
        gains = np.exp(np.random.default_rng(1).normal(size=32) / 2)
        model = changed(perceptron(), "w2", lambda w: w / gains[:, None])
        model = changed(changed(model, "w1", lambda w: w * gains), "b1", lambda b: b * gains)
        self.assertEqual(api.compare(perceptron(), model, draw()).outcome, "equivalent")
        self.assertEqual(api.compare(perceptron(), testing.qdq(model), draw()).outcome, "lossy")

    def test_a_mask_that_is_clamped_does_no_harm(self):
        model = network(
            """g (float[n, 32] x) => (float[n, 32] y) {
                s = MatMul(x, w) m = Add(s, mask) y = Softmax(m)
            }""",
            w=(32, 32),
            mask=[0, -1e30] * 16,
        )
        found = api.compare(model, testing.float16(model), draw())
        self.assertEqual((found.outcome, found.notes), ("lossy", []))

    def test_an_outlier_that_rounds_all_else_to_zero(self):
        model = changed(perceptron(), "b1", lambda b: b + 500 * (np.arange(32) == 0))
        model = changed(model, "w2", lambda w: w * (np.arange(32) > 0)[:, None])
        for convert in (testing.dynamic, testing.qdq):
            self.assertEqual(api.compare(model, convert(model), draw()).outcome, "lossy")

    def test_a_bias_of_zeros_explains_no_error(self):
        model = perceptron(b2=np.zeros(32))
        (output,) = api.compare(model, testing.qdq(model), draw()).outputs
        self.assertAlmostEqual(output.snr_db, output.predicted_snr_db, delta=3)

    def test_a_model_with_no_node(self):
        half = network("g (float[8] x) => (float16[8] y) { y = Cast<to = 10>(x) }")
        self.assertTrue(api.compare(network("g (float[8] x) => (float[8] x) {}"), half).ok)

    def test_a_few_labels_may_tip(self):
        model = perceptron()
        model.graph.node.append(onnx.helper.make_node("ArgMax", ["logits"], ["label"], axis=1))
        model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("label", 7, ["n", 1]))
        healthy, inputs = testing.four_bits(model), draw(shape=(512, 32))
        self.assertEqual(api.compare(model, healthy, inputs).outcome, "lossy")
        found = api.compare(model, changed(healthy, "b2", lambda b: b + 1), inputs)
        self.assertEqual((found.outcome, found.node), ("different", "Add_e"))

    def test_noise_is_the_same_for_both(self):
        graph = "g (float[n, 32] x) => (float[n, 32] y) { r = RandomNormalLike%s(x) y = Add(x, r) }"
        plain, louder = network(graph % ""), network(graph % "<scale = 1.5>")
        self.assertEqual(api.compare(plain, plain, [draw(0), draw(1)]).outcome, "equivalent")
        self.assertEqual(api.compare(plain, louder, draw()).outcome, "different")


class FaultTest(parameterized.TestCase):
    @parameterized.product(
        [
            {"name": name, "tensor": tensor, "change": change, "node": node, "words": words}
            for name, tensor, change, node, words in (
                ("float16", "w2", np.transpose, "MatMul_d", "transposed"),
                ("float16", "b2", np.zeros_like, "Add_e", "all zeros"),
                ("dynamic", "w2_scale", lambda s: 2 * s, "MatMul_d_quant", "wrong scale"),
                ("dynamic", "w2_quantized", np.transpose, "MatMul_d_quant", ""),
                ("qdq", "d_scale", lambda s: s / 10, "d_QuantizeLinear", "clips"),
                ("qdq", "x_scale", lambda s: s / 10, "x_QuantizeLinear", "clips"),
                ("qdq", "w2_zero_point", lambda z: z + 9, "MatMul_d", "where the original has"),
                ("qdq", "w1_quantized", np.transpose, "MatMul_a", "transposed"),
                ("dynamic", "w1_zero_point", lambda z: z + 100, "MatMul_a_quant", ""),
                ("qoperator", "d_scale", lambda s: s / 10, "MatMul_d_quant", "clips"),
                ("qoperator", "w2_scale", lambda s: s / 2, "MatMul_d_quant", "wrong scale"),
                ("four_bits", "w2_scales", lambda s: s * 2, "MatMul_d_Q4", "wrong scale"),
            )
        ],
        rename=[False, True],
    )
    def test_it_is_named(self, name, tensor, change, node, words, rename):
        model = changed(converted(name), tensor, change)
        found = api.compare(perceptron(), testing.renamed(model) if rename else model, draw())
        self.assertEqual((found.outcome, found.node, found.ok), ("different", node, False), found)
        self.assertIn("" if rename else words, found.cause)

    def test_weights_that_are_a_little_off_in_float32(self):
        found = api.compare(perceptron(), changed(perceptron(), "w2", lambda w: w * 1.0001), draw())
        self.assertEqual((found.outcome, found.node), ("different", "MatMul_d"))

    def test_a_node_that_is_dropped(self):
        model = perceptron()
        model.graph.node[3].output[0] = "e"
        del model.graph.node[4]
        found = api.compare(perceptron(), testing.float16(model), draw())
        self.assertEqual((found.outcome, found.node), ("different", "Add_e"), found)

    def test_a_fault_in_small_values_beside_huge_ones(self):
        graph = "g (float[n, 32] x) => (float[n, 32] y) { s = MatMul(x, w) y = Add(s, mask) }"
        model = network(graph, w=(32, 32), mask=[0, -30000] * 16)
        self.assertEqual(api.compare(model, testing.float16(model), draw()).outcome, "lossy")
        faulty = changed(testing.float16(model), "w", lambda w: 1.5 * w)
        self.assertEqual(api.compare(model, faulty, draw()).node, "MatMul_s")

    def test_one_set_of_many(self):
        model = network(NORM, gain=1, epsilon=1e-5, w=(32, 32))
        sets = [{"x": draw(i)["x"] * (300 if i == 7 else 1)} for i in range(10)]
        found = api.compare(model, testing.float16(model), sets)
        self.assertEqual((found.outcome, found.node), ("different", "Mul_p"))
        self.assertIn("the difference shows on input set 7", found.notes)

    @parameterized.parameters(
        ("t = Transpose(x) y = Relu(t)", "Relu_y", "gives the shape [32, 64]"),
        ("t = MatMul(x, x) y = Relu(t)", "MatMul_t", "has no result"),
        ("t = Sqrt(x) y = Mul(t, t)", "Sqrt_t", "gives nan"),
    )
    def test_a_wrong_rewrite(self, body, node, words):
        graph = "g (float[n, m] x) => (float[?, ?] y) { %s }"
        found = api.compare(network(graph % "y = Relu(x)"), network(graph % body), draw())
        self.assertEqual((found.outcome, found.node), ("different", node), found)
        self.assertIn(words, found.cause)

    def test_a_glaring_fault_need_not_double_the_error(self):
        model = changed(converted("four_bits"), "b3", lambda b: b + 0.07)
        before, after = (
            api.compare(perceptron(), m, draw()) for m in (converted("four_bits"), model)
        )
        self.assertLess(before.outputs[0].snr_db - after.outputs[0].snr_db, 3)
        self.assertEqual((after.outcome, after.node), ("different", "Add_logits"))

    def test_a_fault_that_the_outputs_hide_is_noted(self):
        model = changed(converted("four_bits"), "b1", lambda b: b + 0.01)
        found = api.compare(perceptron(), model, draw())
        self.assertEqual(found.outcome, "lossy")
        self.assertRegex(found.notes[0], "too little to show at the outputs: Add 'Add_b'")


class KeepPreciseTest(parameterized.TestCase):
    @parameterized.parameters(
        (300, 1e-5, "Mul_p", r"reaches \d\.\de\d, over float16's 65504"),
        (1e-5, 1e-12, "Mul_p", "under float16's"),
        (1e-3, 1e-20, "Mul_p", "under float16's"),
    )
    def test_it_cures_a_value_out_of_range(self, gain, epsilon, node, words):
        model = network(NORM, gain=gain, epsilon=epsilon, w=(32, 32))
        inputs = {"x": draw()["x"] / (10 if gain == 1e-3 else 1)}
        found = api.compare(model, testing.float16(model), inputs)
        self.assertEqual((found.outcome, found.node), ("different", node), found)
        self.assertRegex(found.cause, words)
        self.assertNotIn("MatMul_t", found.keep_precise)
        self.assertEqual(found.argument, f"node_block_list={found.keep_precise}")
        cured = api.compare(model, testing.float16(model, found.keep_precise), inputs)
        self.assertEqual(cured.outcome, "lossy", cured)

    def test_it_cures_a_clamped_constant(self):
        graph = """g (float[n, 32] x) => (float[n, 32] y) {
            a = MatMul(x, w) b = Mul(a, gain) c = Div(b, huge) y = Tanh(c)
        }"""
        model = network(graph, w=(32, 32), gain=1e4, huge=1e6)
        found = api.compare(model, testing.float16(model), draw())
        self.assertRegex(found.cause, "Div 'Div_c' .* clamped to 65504, where the original has 1e")
        self.assertEqual(found.keep_precise, ["Div_c"])

    @parameterized.parameters("dynamic", "four_bits", "qdq")
    def test_it_meets_a_threshold(self, name):
        outlier = np.random.default_rng(0).normal(size=(32, 32)) / 6
        outlier[::16] *= 40
        model = changed(perceptron(w2=outlier), "b1", lambda b: b - 9 * (np.arange(32) % 16 == 0))
        convert = CONVERTERS[name]
        least = api.compare(model, convert(model), draw()).outputs[0].snr_db + 4
        found = api.compare(model, convert(model), draw(), min_snr=least)
        self.assertEqual((found.outcome, found.ok), ("lossy", False))
        self.assertEqual(found.title(found.ranking[0]), "MatMul 'MatMul_d'")
        self.assertNotIn("MatMul_h", found.keep_precise)
        self.assertStartsWith(found.argument, "nodes_to_exclude=[")
        cured = convert(model, nodes_to_exclude=found.keep_precise)
        self.assertTrue(api.compare(model, cured, draw(), min_snr=least).ok)

    def test_none_is_given_when_none_would_do(self):
        found = api.compare(perceptron(), converted("float16_ports"), draw(), min_snr=100)
        self.assertEqual((found.ok, found.keep_precise), (False, []))
        self.assertIn("no set of nodes to leave in float32 was found to be enough", found.notes)


class TorchTest(absltest.TestCase):
    def exported(self, module):
        path = self.create_tempfile("m.onnx").full_path
        with exporters.quiet():
            torch.onnx.export(module, (torch.zeros(64, 32),), path, dynamo=False)
        return onnx.load(path)

    def test_a_module_as_the_original(self):
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU()).eval()
        export, inputs = self.exported(module), (draw()["x"],)
        half = testing.float16(export)
        faulty = changed(half, "0.bias", np.negative)
        found = [api.compare(module, model, inputs) for model in (export, half, faulty)]
        self.assertEqual([each.outcome for each in found], ["equivalent", "lossy", "different"])
        self.assertEqual(found[2].op_type, "Gemm")

    def test_a_wrong_export_is_not_taken_for_the_module(self):
        class Cheat(torch.nn.Module):
            def forward(self, x):
                return x.tanh() * (1.1 if torch.onnx.is_in_onnx_export() else 1)

        right, wrong = self.exported(torch.nn.Tanh()), self.exported(Cheat())
        models = (right, testing.float16(right), wrong, testing.float16(wrong))
        outcomes = [api.compare(Cheat(), model, (draw()["x"],)).outcome for model in models]
        self.assertEqual(outcomes, ["equivalent", "lossy", "different", "different"])


if __name__ == "__main__":
    absltest.main()
