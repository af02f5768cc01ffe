import weakref
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
from absl.testing import absltest, parameterized

from touchstone.numerics.refusals import RandomModel, Refused
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operators import control_flow

ONE = {"x": np.float32([1])}

NESTED = """
    g (float[1] x) => (float[1] y) <bool yes = {1}> {
        third = local.Third (x)
        y = If (yes) <
            then_branch = a () => (float[1] sum) { sum = Add (third, x) },
            else_branch = b () => (float[1] same) { same = Identity (x) }
        >
    }
    <domain: "local", opset_import: ["": 20]>
    Third (x) => (y) { three = Constant <value_float = 3.0> ()  y = Div (x, three) }
"""


def parse(text, opset=20):
    imports = f'"": {opset}, "local": 1, "com.microsoft": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")


def unary(nodes, output="float[1]", opset=20):
    return Evaluator(parse(f"g (float[1] x) => ({output} y) {{ {nodes} }}", opset))


def record(evaluator, inputs):
    steps = []
    evaluator.run(inputs, lambda step: steps.append(step) or step.outputs)
    return steps


class PrecisionTest(absltest.TestCase):
    def test_intermediates_are_not_rounded(self):
        evaluator = unary("c = Constant <value_float = 1e9> ()  s = Add (x, c)  y = Sub (s, c)")
        np.testing.assert_array_equal(evaluator.run(ONE)["y"], np.float32([1]), strict=True)

    def test_subgraphs_and_functions_are_wide_too(self):
        evaluator = Evaluator(parse(NESTED))
        self.assertEqual(evaluator.run_wide(ONE)["y"].item(), 1 / 3 + 1)
        np.testing.assert_array_equal(evaluator.run(ONE)["y"], np.float32([4 / 3]), strict=True)

    def test_cast_like_rounds_to_the_declared_type(self):
        text = "g (float[1] x, float16[1] h) => (float16[1] y) { n = Neg (h)  y = CastLike (x, n) }"
        inputs = {"x": np.float32([0.1]), "h": np.float16([0])}
        self.assertEqual(
            Evaluator(parse(text)).run_wide(inputs)["y"].item(), float(np.float16(0.1))
        )

    def test_a_cast_sees_what_a_backend_would_hold(self):
        evaluator = unary("y = Cast <to = 7> (x)", "int64[1]")
        self.assertEqual(evaluator.run({"x": np.float64([3 - 1e-12])})["y"].item(), 3)

    def test_narrow_floats_are_rounded_once(self):
        text = "g (double[1] x) => (bfloat16[1] y) { y = Cast <to = 16> (x) }"
        y = Evaluator(parse(text)).run({"x": np.float64([1 + 2**-8 + 2**-40])})["y"]
        np.testing.assert_array_equal(y, np.array([1 + 2**-7], ml_dtypes.bfloat16), strict=True)


class HookTest(absltest.TestCase):
    def test_sees_every_node_with_its_depth(self):
        steps = record(Evaluator(parse(NESTED)), ONE)
        self.assertEqual(
            [(step.node.op_type, step.opset, step.depth) for step in steps],
            [("Constant", 20, 1), ("Div", 20, 1), ("Third", 1, 0), ("Add", 20, 1), ("If", 20, 0)],
        )

    def test_sees_declared_types_and_absent_values(self):
        text = 'g (float16[1] x) => (float16[1] y) { y, "" = Dropout (x, "") }'
        (step,) = record(Evaluator(parse(text)), {"x": np.float16([2])})
        self.assertEqual(step.input_dtypes, [np.float16, None])
        self.assertEqual(step.output_dtypes, [np.float16, None])
        self.assertEqual(step.inputs[0].dtype, np.float64)
        self.assertIsNone(step.outputs[1])

    def test_replaces_outputs(self):
        def hook(step):
            return [np.float32([10])] if step.node.op_type == "Div" else step.outputs

        self.assertEqual(Evaluator(parse(NESTED)).run(ONE, hook)["y"].item(), 11)

    def test_compute_works_after_the_run(self):
        steps = {step.node.op_type: step for step in record(Evaluator(parse(NESTED)), ONE)}
        self.assertEqual(steps["Third"].compute([np.array([6.0])])[0].item(), 2)
        self.assertEqual(steps["If"].compute([np.array(False)])[0].item(), 1)

    def test_dead_values_are_freed(self):
        outputs, alive = [], []

        def hook(step):
            outputs.append(weakref.ref(step.outputs[0]))
            alive[:] = [output() is not None for output in outputs]
            return step.outputs

        unary("a = Neg (x)  b = Neg (a)  c = Neg (b)  y = Add (a, c)").run(ONE, hook)
        self.assertEqual(alive, [True, False, True, True])


class InputsTest(absltest.TestCase):
    def test_an_initializer_is_a_default(self):
        model = parse("g (float[1] x = {2}) => (float[1] y) { y = Neg (x) }")
        evaluator = Evaluator(model)
        self.assertEqual(evaluator.run(ONE)["y"].item(), -1)
        self.assertEqual(evaluator.run({})["y"].item(), -2)

    def test_outputs_do_not_share_memory_with_the_model(self):
        evaluator = Evaluator(parse("g () => (int64[1] y) <int64[1] w = {2}> { y = Identity (w) }"))
        evaluator.run({})["y"][:] = 0
        self.assertEqual(evaluator.run({})["y"].item(), 2)

    def test_sparse_initializers(self):
        model = parse("g () => (float[2, 2] y) { y = Neg (w) }")
        values = onnx.numpy_helper.from_array(np.float32([5]), "w")
        indices = onnx.numpy_helper.from_array(np.int64([[1, 0]]))
        model.graph.sparse_initializer.append(
            onnx.helper.make_sparse_tensor(values, indices, [2, 2])
        )
        self.assertEqual(Evaluator(model).run({})["y"].tolist(), [[0, 0], [-5, 0]])

    def test_external_data_is_never_looked_for(self):
        model = parse("g () => (float[1] y) <float[1] w = {2}> { y = Neg (w) }")
        model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
        with self.assertRaisesRegex(Refused, "external data of tensor 'w' is not loaded"):
            Evaluator(model)


class RefusalTest(parameterized.TestCase):
    @parameterized.parameters(
        ("y = com.microsoft.ScaledSiLU (x)", 20, r"node 'y' \(com.microsoft.ScaledSiLU, opset 1\)"),
        ("y = Gelu (x)", 19, "Gelu, opset 19.*no such operator"),
        ("y = Neg (x)", 30, "opsets after 29 have not been audited"),
        ("y = Add (x, x)", 6, "version 6 ended before opset 7"),
        ("y = Upsample (x, x)", 10, "withdrawn"),
        ("y = Neg <fast = 1> (x)", 20, "no attribute 'fast'"),
        ("y = Not (x)", 20, "Not, opset 20.*unsupported type"),
        ("y = Transpose <perm = [1]> (x)", 20, "Transpose, opset 20"),
        ("y = Neg (z)", 20, "'z' is used before anything defines it"),
        ("y = IsNaN (x)", 20, "output 'y' is declared as float32 but is bool"),
    )
    def test_names_the_cause(self, nodes, opset, message):
        with self.assertRaisesRegex(Refused, message) as raised:
            unary(nodes, opset=opset).run(ONE)
        self.assertNotIsInstance(raised.exception, RandomModel)

    @parameterized.parameters(
        ({}, "input 'x' is missing"),
        (ONE | {"z": None}, "no input 'z'"),
        ({"x": np.int64([1])}, "not of its declared type"),
    )
    def test_bad_inputs(self, inputs, message):
        with self.assertRaisesRegex(Refused, message):
            unary("y = Neg (x)").run(inputs)

    def test_a_function_that_calls_itself(self):
        text = """
            g (float[1] x) => (float[1] y) { y = local.Again (x) }
            <domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again (x) }
        """
        with self.assertRaisesRegex(Refused, "calls itself"):
            Evaluator(parse(text))

    @mock.patch.object(control_flow, "MAX_TURNS", 10)
    def test_a_loop_that_never_ends(self):
        nodes = """
            go = Constant <value = bool {1}> ()
            y = Loop ("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] v) {}>
        """
        with self.assertRaisesRegex(Refused, "has not ended after"):
            unary(nodes).run(ONE)

    @parameterized.parameters(
        "y = RandomNormalLike (x)",
        'on = Constant <value = bool {1}> ()  y = Dropout <seed = 1> (x, "", on)',
    )
    def test_random_operators(self, nodes):
        with self.assertRaisesRegex(RandomModel, "node 'y'.*random"):
            unary(nodes).run(ONE)


if __name__ == "__main__":
    absltest.main()
