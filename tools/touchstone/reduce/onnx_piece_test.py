import numpy as np
import onnx
from absl.testing import absltest

from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_piece

MODEL = """<ir_version: 9, opset_import: ["" : 20, "local" : 1], doc_string: "secret">
secret (float[secret_n] secret_x) => (float[secret_n] secret_y) <bool secret_c = {1}> {
    [secret_if] secret_y = If(secret_c) <
        then_branch = secret_t () => (float[secret_n] secret_p) {
            secret_p = local.secret_f(secret_x)
        },
        else_branch = secret_e () => (float[secret_n] secret_q) { secret_q = Abs(secret_x) }>
}
<domain: "local", opset_import: ["" : 20]>
secret_f (secret_a) => (secret_b) { secret_b = Neg(secret_a) }
"""


class NeutralNamesTest(absltest.TestCase):
    def test_no_name_is_left_at_any_depth_and_the_model_means_the_same(self):
        model, names = onnx_piece.with_neutral_names(onnx.parser.parse_model(MODEL))
        self.assertNotIn(b"secret", model.SerializeToString())
        outputs = Evaluator(model).run({names["secret_x"]: np.float32([1, -2])})
        self.assertEqual(outputs[names["secret_y"]].tolist(), [-1, 2])


if __name__ == "__main__":
    absltest.main()
