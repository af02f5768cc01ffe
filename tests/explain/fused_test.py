"""`explain` on a model of operators for which ONNX can infer neither types nor shapes."""

import onnx
from absl.testing import absltest, parameterized

from tests.explain.command import ExplainTestCase

LAYER = """<ir_version: 8, opset_import: ["": 14, "com.microsoft": 1]>
g (float[2, 4, 8] x, float[8, 24] qkv, float[24] bias, float[8] gain) => (float[2, 4, 8] y) {
    [first] n = LayerNormalization(x, gain)
    [attention] a = com.microsoft.Attention<num_heads = 2>(n, qkv, bias)
    [skip] s, "", "", total = com.microsoft.SkipLayerNormalization(a, x, gain)
    [gelu] g = com.microsoft.BiasGelu(s, gain)
    [add] sum = Add(g, total)
    [last] y = SimplifiedLayerNormalization(sum, gain)
}"""


class FusedTest(ExplainTestCase):
    @parameterized.parameters(
        ("scale", "first", "LayerNormalization"),
        ("scale", "attention", "Attention"),
        ("float16", "skip", "SkipLayerNormalization"),
        ("crash", "last", "SimplifiedLayerNormalization"),
    )
    def test_the_node_is_found_and_cut_out(self, fault, node, op_type):
        onnx.save(onnx.parser.parse_model(LAYER), "m.onnx")
        backend = self.planted(fault, node)
        answer = self.explain("m.onnx", backend)
        self.assert_has(answer, culprit="kernel", node=node, script_fails=True)
        self.assertEqual(self.repro_operators(), [op_type])
        self.assertLess(next(iter(self.repro_inputs().values())).size, 2 * 4 * 8)
        self.assertEqual(self.verdict("out"), "pass")
        self.assertNotEqual(self.verdict("out", backend), "pass")


if __name__ == "__main__":
    absltest.main()
