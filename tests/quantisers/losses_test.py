"""onnxruntime rounds the activations of a product with dequantised blocks, unasked."""

import numpy as np
import onnx
from absl.testing import absltest

from touchstone import api

LEVEL = "session.qdq_matmulnbits_accuracy_level"


def blocked_product():
    """A layer with 4-bit weights in blocks of 64, in ONNX's own operators."""
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(-8, 8, 256 * 24), rng.uniform(0.01, 0.1, 4 * 24).round(4)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[2, 3, 256] x) => (float[2, 3, 24] y)
        <float[4, 24] scales = {{{", ".join(map(str, scales))}}}> {{
            w = DequantizeLinear<axis = 0, block_size = 64>(codes, scales)
            p = MatMul(x, w)
            y = Relu(p)
        }}""")
    model.graph.initializer.append(
        onnx.helper.make_tensor("codes", onnx.TensorProto.INT4, [256, 24], codes.tolist())
    )
    return model


class LossesTest(absltest.TestCase):
    def test_the_mismatch_names_the_one_switch_that_cures_it(self):
        (result,) = api.check(blocked_product())
        self.assertEqual(result.verdict, "mismatch")
        self.assertIn(
            f"It passes with options.add_session_config_entry('{LEVEL}', '1')", str(result)
        )
        self.assertEqual(str(result).count("lower precision"), 1)

    def test_explain_names_that_switch_too_and_no_narrower_format(self):
        found = api.explain(blocked_product(), out=self.create_tempdir().full_path)
        evidence = "\n".join(found.evidence)
        self.assertIn(f"It passes with options.add_session_config_entry('{LEVEL}', '1')", evidence)
        self.assertNotIn("bfloat16", evidence)
        self.assertIsNone(found.precision)

    def test_it_passes_with_that_switch(self):
        (result,) = api.check(blocked_product(), options={"session_config": {LEVEL: "1"}})
        self.assertEqual(result.verdict, "pass")
        self.assertNotIn("lower precision", str(result))

    def test_no_switch_is_named_that_leaves_a_mismatch(self):
        x = np.float32(np.random.default_rng(1).normal(size=(2, 3, 256)))
        wrong = np.full((2, 3, 24), 1000, np.float32)
        (result,) = api.check(blocked_product(), {"x": x}, expected={"y": wrong})
        self.assertEqual(result.verdict, "mismatch")
        self.assertNotIn(LEVEL, str(result))


if __name__ == "__main__":
    absltest.main()
