from unittest import mock

import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized
from onnx import TensorProto, defs, helper, numpy_helper, parser

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch import registry
from touchstone.runtimes.torch.interpreter import Interpreter
from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run, run_all

X = floats([1, 2])


def load(text, opset=20):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return Interpreter(parser.parse_model(header + text))


class GraphTest(parameterized.TestCase):
    def test_binds_by_name(self):
        model = load("g(float[2] a, float[2] b) => (float[2] d, float[2] a) { d = Sub(a, b) }")
        outputs = model.run({"b": X, "a": floats([10, 20])})
        assert_same(outputs["d"], floats([9, 18]))
        assert_same(outputs["a"], floats([10, 20]))

    def test_an_input_overrides_its_initializer(self):
        model = load("g(float[2] w) => (float[2] y) <float[2] w = {3, 4}> { y = Neg(w) }")
        assert_same(model.run({"w": X})["y"], -X)
        assert_same(model.run({})["y"], floats([-3, -4]))

    def test_writing_to_an_output_leaves_the_model_alone(self):
        model = load("g() => (float[2] y) <float[2] w = {1, 2}> { y = Identity(w) }")
        model.run({})["y"][:] = 0
        assert_same(model.run({})["y"], X)

    @parameterized.parameters(({}, "no value is given for input x"), ({"z": X}, "no input named z"))
    def test_wrong_inputs(self, inputs, message):
        with self.assertRaisesRegex(ValueError, message):
            load("g(float[2] x) => (float[2] y) { y = Neg(x) }").run(inputs)

    def test_an_error_names_its_node(self):
        with self.assertRaisesRegex(RuntimeError, "Gather 'y0': an index is out of range"):
            run("Gather", 13, X, int64s(-3))

    def test_an_output_left_out(self):
        model = load('g(float[2] x) => (float[1] s) { y, "", s = LayerNormalization(x, x) }')
        assert_same(model.run({"x": X})["s"], floats([(0.25 + 1e-5) ** -0.5]))

    def test_every_type_passes_through(self):
        for name, elem_type in TensorProto.DataType.items()[1:]:
            with self.subTest(name):
                x = np.array([["1", "1"], ["a", "b"]] if name == "STRING" else [[1, 1], [0.5, 1]])
                x = x.astype(helper.tensor_dtype_to_np_dtype(elem_type))
                assert_same(run("Transpose", 25, x[::-1]), x[::-1].T)

    @parameterized.parameters(([1, 2],), ([[0, 1], [1, 0]],))
    def test_sparse_constant(self, indices):
        parts = map(numpy_helper.from_array, (X, int64s(indices)))
        y = run("Constant", 13, sparse_value=helper.make_sparse_tensor(*parts, [2, 2]))
        assert_same(y, floats([[0, 1], [2, 0]]))


class ControlFlowTest(parameterized.TestCase):
    LOOP = """g(int64 n, bool go, float x) => (float last, float[?] all) {
        step = Identity(x)
        last, all = Loop(n, CONDITION, x) <
            body = b(int64 i, bool c, float sum) => (bool more, float next, float sum) {
                next = Add(sum, step)
                limit = Constant<value_float = 3.0>()
                more = Less(next, limit)
            }>
    }"""

    @parameterized.named_parameters(
        ("trip_count_ends_it", "go", 1, True, [1]),
        ("condition_ends_it", "go", 9, True, [1, 2]),
        ("never_starts", "go", 9, False, []),
        ("for_loop_ignores_the_condition", '""', 4, True, [1, 2, 3, 4]),
    )
    def test_loop(self, condition, trips, go, expected):
        model = load(self.LOOP.replace("CONDITION", condition))
        outputs = model.run({"n": int64s(trips), "go": np.array(go), "x": floats(1)})
        assert_same(outputs["all"], floats(expected))
        assert_same(outputs["last"], floats(len(expected) + 1))

    @parameterized.parameters((True, -X), (False, X))
    def test_if_sees_the_scope_around_it(self, condition, expected):
        model = load("""g(bool c, float[2] x) => (float[2] y) {
            minus = Neg(x)
            y = If(c) <then_branch = t() => (float[2] minus) {},
                       else_branch = e() => (float[2] z) { z = Abs(minus) }>
        }""")
        assert_same(model.run({"c": np.array(condition), "x": X})["y"], expected)

    SUM = "body = b(float s, float e) => (float t, float u) { t = Add(s, e) u = Identity(t) }"

    def test_scan_backwards(self):
        model = load(f"""g(float s0, float[3] x) => (float last, float[3] y) {{
            last, y = Scan(s0, x) <num_scan_inputs = 1, scan_input_directions = [1],
                                   scan_output_directions = [1], {self.SUM}>
        }}""")
        assert_same(model.run({"s0": floats(0), "x": floats([1, 2, 4])})["y"], floats([7, 6, 4]))

    def test_scan_8_has_a_batch_and_lengths(self):
        text = f"""g(int64[2] n, float[2] s0, float[2, 2] x) => (float[2] last, float[2, 2] y) {{
            last, y = Scan(n, s0, x) <num_scan_inputs = 1, {self.SUM}>
        }}"""
        outputs = load(text, 8).run({"n": int64s([2, 1]), "s0": X, "x": floats([[1, 2], [4, 8]])})
        assert_same(outputs["last"], floats([4, 6]))
        assert_same(outputs["y"], floats([[2, 4], [6, 0]]))

    def test_local_function_with_defaults_and_an_input_left_out(self):
        model = load("""g(float x) => (float given, float fallback) {
            given = local.Leak<slope = 0.25>(x)
            fallback = local.Leak(x)
        }
        <domain: "local", opset_import: ["": 20]>
        Leak<slope: float = 0.5>(x, low) => (y) {
            clipped = Clip(x, low)
            y = LeakyRelu<alpha: float = @slope>(clipped)
        }""")
        outputs = model.run({"x": floats(-8)})
        assert_same(outputs["given"], floats(-2))
        assert_same(outputs["fallback"], floats(-4))

    def test_an_operator_without_a_kernel_runs_its_schema_body(self):
        self.assertEmpty(registry.kernels("", "CenterCropPad"))
        assert_same(run("CenterCropPad", 18, X, int64s([4])), floats([0, 1, 2, 0]))


class UnsupportedTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("operator", "Frobnicate", 20, [X], {}, "no such operator"),
        ("operator_without_kernel", "ImageDecoder", 20, [X], {}, "version 20"),
        ("operator_before_its_time", "Gelu", 19, [X], {}, "opset 19"),
        ("old_version", "Add", 6, [X, X], {}, "version 6"),
        ("future_opset", "Relu", 99, [X], {}, "opset 99"),
        ("attribute", "Relu", 14, [X], {"alpha": 1.0}, "attribute alpha"),
        ("attribute_of_another_version", "Squeeze", 13, [X], {"axes": [0]}, "attribute axes"),
        ("attribute_value", "Gelu", 20, [X], {"approximate": "fast"}, "approximate='fast'"),
        ("type_that_torch_lacks", "Neg", 13, [X.astype(ml_dtypes.int4)], {}, "int4"),
        ("type_without_kernel", "Relu", 14, [X.astype(np.uint16)], {}, "UInt16"),
        ("unspecified_result", "Cast", 13, [X], {"to": TensorProto.STRING}, "string"),
        ("rank", "Conv", 11, [floats(np.ones([1] * 6))] * 2, {}, "4 spatial axes"),
        ("no_filters", "Conv", 11, [X[None, None], X[None, None][:0]], {}, "empty weights"),
        (
            "empty_batch_in_a_body",
            "Attention",
            23,
            [X[None, None][:0]] * 3,
            {"q_num_heads": 1, "kv_num_heads": 1},
            "empty tensor",
        ),
    )
    def test_names_the_cause(self, op_type, opset, inputs, attributes, cause):
        with self.assertRaisesRegex(Unsupported, f"^{op_type}: .*{cause}"):
            run(op_type, opset, *inputs, **attributes)

    def test_vendor_operator(self):
        with self.assertRaisesRegex(Unsupported, r"Relu: .* of local"):
            load("g(float x) => (float y) { y = local.Relu(x) }")

    def test_outputs_beyond_those_implemented(self):
        with self.assertRaisesRegex(Unsupported, "only 1 of its outputs"):
            run_all("BatchNormalization", 9, [X[None], X, X, X, X], 5)

    @parameterized.parameters((6, "version 16"), (16, "attribute alpha"))
    def test_a_kernel_that_lags_behind_the_schema(self, last, cause):
        with mock.patch.dict(registry._kernels, clear=True):
            registry.operator("LeakyRelu", 6, last)(lambda x: x)
            with self.assertRaisesRegex(Unsupported, cause):
                run("LeakyRelu", 16, X)


class CoverageTest(absltest.TestCase):
    def test_each_version_from_opset_7_has_one_kernel_that_takes_all_its_attributes(self):
        for schema in defs.get_all_schemas_with_history():
            kernels = registry.kernels(schema.domain, schema.name)
            if not kernels or (schema.domain and schema.deprecated):
                continue
            oldest = 1 if schema.domain else 7
            current = defs.get_schema(schema.name, max(schema.since_version, oldest), schema.domain)
            with self.subTest(f"{current.name}-{current.since_version}"):
                (kernel,) = (k for k in kernels if current.since_version in k.versions)
                names = current.attributes.keys() - {"seed"}
                self.assertEmpty([name for name in names if not kernel.takes(name)])


if __name__ == "__main__":
    absltest.main()
