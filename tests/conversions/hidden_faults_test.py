"""Faults that the first inputs, a whole tensor's noise or a model's own scales would hide."""

import ast

import numpy as np
import onnxruntime
from absl.testing import absltest, parameterized

from tests.conversions import testing
from tests.conversions.testing import changed, draw, network
from touchstone import api

LAYERS = """g (float[n, 32] x) => (float[n, 400] y) {
    a = MatMul(x, w1) b = Relu(a) c = MatMul(b, w2) y = Add(c, bias)
}"""


def layers(width=32):
    return network(LAYERS, w1=(32, width), w2=(width, 400), bias=(400,))


def scaled(index, factor):
    def change(values):
        values = values.copy()
        values[index] *= factor
        return values

    return change


class NewNodeTest(parameterized.TestCase):
    GRAPH = "g (float[8, 32] x) => (float[8, 32] y) { a = MatMul(x, w) %s y = MatMul(b, w) }"

    def model(self, body, bound=0):
        return network(self.GRAPH % body, w=(32, 32), bound=bound)

    @parameterized.product(
        body=["b = Min(a, bound)", "c = Greater(a, bound) b = Where(c, bound, a)"],
        convert=[testing.copy, testing.float16, testing.dynamic, testing.four_bits],
    )
    def test_inputs_are_drawn_to_reach_it(self, body, convert):
        original = self.model("b = Identity(a)")
        healthy = api.compare(original, convert(original))
        self.assertEqual((healthy.ok, healthy.weak, healthy.input_sets), (True, [], 1), healthy)
        found = api.compare(original, convert(self.model(body, 15)))
        self.assertEqual(found.outcome, "different", found)

    def test_one_that_only_far_larger_inputs_reach_is_weak(self):
        found = api.compare(self.model("b = Identity(a)"), self.model("b = Min(a, bound)", 500))
        self.assertRegex(found.weak[0], "on far larger inputs")

    def test_the_users_own_inputs_and_ranges_are_kept_to(self):
        pair = self.model("b = Identity(a)"), self.model("b = Min(a, bound)", 15)
        self.assertTrue(api.compare(*pair, draw(shape=(8, 32))).ok)
        self.assertTrue(api.compare(*pair, ranges={"x": (-1, 1)}).ok)

    def test_an_overflow_that_only_the_search_meets_is_no_fault(self):
        model = self.model("c = Mul(a, a) d = Mul(c, c) b = Sqrt(d)")
        found = api.compare(model, testing.float16(model))
        self.assertEqual((found.outcome, found.weak), ("lossy", []), found)

    def test_a_token_that_only_it_treats_apart(self):
        graph = "g (int64[6] i) => (float[6, 4] y) <int64 k = {777}, int64 z = {0}> { %s }"
        original, faulty = (
            network(graph % body, table=(1000, 4))
            for body in (
                "y = Gather(table, i)",
                "e = Equal(i, k) j = Where(e, z, i) y = Gather(table, j)",
            )
        )
        self.assertTrue(api.compare(original, original).ok)
        self.assertEqual(api.compare(original, faulty).outcome, "different")


class LaterSetTest(parameterized.TestCase):
    @parameterized.parameters(
        ("n", "y = Reshape(x, shape)"),
        ("n", "y = Add(x, zeros)"),
        ("n", "y = Gather(x, rows)"),
        ("n", "y = Expand(x, shape)"),
        ("4", "y = Identity(x)"),
    )
    def test_a_model_that_fails_on_it_is_different(self, size, body):
        graph = """g (float[%s, 2] x) => (float[?, 2] y)
            <int64[2] shape = {4, 2}, int64[4] rows = {0, 1, 2, 3}> { %s }"""
        original = network(graph % ("n", "y = Identity(x)"))
        model = network(graph % (size, body), zeros=np.zeros((4, 2)))
        self.assertTrue(api.compare(original, model, draw(shape=(4, 2))).ok)
        found = api.compare(original, model, [draw(shape=(4, 2)), draw(shape=(3, 2))])
        self.assertEqual(found.outcome, "different")
        self.assertRegex(found.cause, "has no result|the converted model takes")


class ChannelTest(parameterized.TestCase):
    @parameterized.parameters(
        ("four_bits", 32, "w2_scales", scaled(7, 0), "MatMul_c_Q4"),
        ("four_bits", 400, "w1_scales", scaled(7, 0), "MatMul_a_Q4"),
        ("four_bits", 400, "w1_scales", scaled(7, -1), "MatMul_a_Q4"),
        ("per_channel", 32, "w2_scale", scaled(7, 0.7), "MatMul_c"),
    )
    def test_one_that_is_wrong_is_named(self, name, width, tensor, change, node):
        model = layers(width)
        is_4 = name == "four_bits"
        healthy = testing.four_bits(model) if is_4 else testing.qdq(model, per_channel=True)
        before, after = (
            api.compare(model, each, draw()) for each in (healthy, changed(healthy, tensor, change))
        )
        self.assertEqual(before.outcome, "lossy")
        self.assertLess(before.outputs[0].snr_db - after.outputs[0].snr_db, 3)
        self.assertEqual((after.outcome, after.node), ("different", node), after)
        self.assertRegex(after.cause, "channel 7 of axis 1|differs in 32 of")

    def test_one_that_nothing_reads_may_be_pruned(self):
        model = changed(layers(400), "w2", scaled(7, 0))
        pruned = changed(model, "w1", scaled((slice(None), 7), 0))
        self.assertEqual(api.compare(model, testing.four_bits(pruned), draw()).outcome, "lossy")

    def test_one_in_every_layer(self):
        model = testing.four_bits(layers(400))
        model = changed(changed(model, "w1_scales", scaled(7, 0)), "w2_scales", scaled(7, 0))
        self.assertEqual(api.compare(layers(400), model, draw()).outcome, "different")

    @parameterized.parameters(0.1, 0.5, 2, 4)
    def test_its_scale_may_move_to_the_next_layer(self, factor):
        moved = changed(layers(400), "w1", scaled((slice(None), 7), factor))
        moved = testing.four_bits(changed(moved, "w2", scaled(7, 1 / factor)))
        self.assertEqual(api.compare(layers(400), moved, draw()).outcome, "lossy")

    def test_few_weights_for_each_raise_no_alarm(self):
        weights = np.random.default_rng(0).lognormal(0, 2, (256, 1, 1))
        graph = "g (float[n, 256, 8] x) => (float[n, 256, 8] y) { y = Conv<group = 256>(x, w) }"
        model, inputs = network(graph, w=weights), draw(shape=(4, 256, 8))
        self.assertEqual(api.compare(model, testing.dynamic(model), inputs).outcome, "lossy")


class WastedRangeTest(parameterized.TestCase):
    @parameterized.parameters(testing.qdq, testing.qoperator)
    def test_of_an_activation(self, convert):
        healthy = convert(layers())
        self.assertEmpty(api.compare(layers(), healthy, draw()).weak)
        coarse = changed(healthy, "x_scale", lambda scale: 10 * scale)
        self.assertRegex(api.compare(layers(), coarse, draw()).weak[0], r"'x_.* uses \d+% of its")
        self.assertEmpty(api.compare(layers(), coarse, [draw(), {"x": 5 * draw()["x"]}]).weak)

    @parameterized.parameters(testing.qdq, testing.dynamic)
    def test_of_a_weight(self, convert):
        coarse = changed(convert(layers()), "w2_scale", lambda scale: 16 * scale)
        coarse = changed(coarse, "w2_quantized", lambda codes: np.rint(codes / 16))
        self.assertRegex(api.compare(layers(), coarse, draw()).weak[0], "'w2_quantized' uses 6%")


class AdviceTest(parameterized.TestCase):
    def test_the_loss_that_a_node_asks_for_is_counted(self):
        model = changed(layers(), "w1", scaled(slice(None, None, 16), 0))
        inputs = {"x": scaled((slice(None), slice(None, None, 16)), 100)(draw()["x"])}
        exact, coarse = (testing.four_bits(model, accuracy_level=level) for level in (0, 4))
        least = api.compare(model, exact, inputs).outputs[0].snr_db - 2
        found = api.compare(model, coarse, inputs, min_snr=least)
        self.assertEqual((found.outcome, found.ok), ("lossy", False), found)
        self.assertEqual(api.compare(coarse, coarse, inputs).outcome, "equivalent")
        # Whether onnxruntime does round depends on the CPU, but it must not do worse.
        right, given = (
            onnxruntime.InferenceSession(each.SerializeToString()).run(None, inputs)[0]
            for each in (model, coarse)
        )
        snr = 20 * np.log10(np.linalg.norm(right) / np.linalg.norm(given - right))
        self.assertGreater(snr, found.outputs[0].snr_db - 0.5)

    @parameterized.parameters("MatMul(x, w)", "Gemm(x, w)")
    def test_nameless_nodes_get_a_line_that_names_them(self, product):
        graph = f"g (float[n, 32] x) => (float[n, 32] y) {{ a = {product} y = Tanh(a) }}"
        model = network(graph, w=(32, 32))
        self.assertNotIn("name the", str(api.compare(model, testing.dynamic(model), min_snr=60)))
        for node in model.graph.node:
            node.name = ""
        text = str(api.compare(model, testing.dynamic(model), min_snr=60))
        said = dict(line.strip().partition(": ")[::2] for line in text.splitlines())
        exec(said["name the nodes first"], {"model": model})
        names = ast.literal_eval(said["keep precise"].partition("=")[2])
        cured = testing.dynamic(model, nodes_to_exclude=names)
        self.assertTrue(api.compare(model, cured, min_snr=60).ok)


if __name__ == "__main__":
    absltest.main()
