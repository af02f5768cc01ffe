"""Values worked out from the spec where `onnx.reference` errs, and what the spec leaves open."""

import inspect
import math
from unittest import mock

import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx import TensorProto, helper

from touchstone.numerics.operation import NOT_NEGATIVE, Rounding
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operations import hook_for
from touchstone.oracle.graph.operators import table
from touchstone.oracle.graph.operators.family import IN_STEPS, Family, like_input

INF, NAN = np.inf, np.nan
f32, i32, i64, u8 = np.float32, np.int32, np.int64, np.uint8
ROW = f32([[[1, 2, 3, 4]]])
UNIT = f32([[[1]]])
RECORDS = [operator for family in table.FAMILIES for operator in family]


def words(*items):
    return np.array(items, object)


def run(op_type, opset, inputs, attributes, outputs=1):
    """The last output of one node, in float64."""
    values = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = [f"y{i}" for i in range(outputs)]
    arguments = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, arguments, names, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in values.items()
        ],
        [onnx.ValueInfoProto(name=names[-1])],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return Evaluator(model).run_wide(values)[names[-1]]


class CoverageTest(absltest.TestCase):
    def test_every_operator_has_one_answer(self):
        standard = [schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain]
        defined = {each.name for each in RECORDS if not (each.domain or each.types)}
        self.assertCountEqual([*defined, *table.RANDOM, *table.UNANSWERED], standard)
        keys = {(each.domain, each.name, each.since, bool(each.types)) for each in RECORDS}
        self.assertLen(keys, len(RECORDS))

    def test_every_operator_states_its_rounding(self):
        for each in RECORDS:
            has_steps = "step" in inspect.signature(each.kernel).parameters
            self.assertEqual(each.rounding is IN_STEPS, has_steps, each)
        self.assertLessEqual(len(Rounding), 16)
        with self.assertRaises(TypeError):
            Family().define("Unstated")

    def test_the_installed_spec_is_the_audited_one(self):
        self.assertEqual(onnx.defs.onnx_opset_version(), table.NEWEST_OPSET)


class OtherDomainsTest(absltest.TestCase):
    def add(self, name, rounding, kernel, **more):
        family = Family()
        family.add(name, rounding, kernel, **more)
        (operator,) = family
        added = {(operator.domain, name): {operator.since: operator}}
        self.enter_context(mock.patch.dict(table._VERSIONS, added))

    def operations(self, call, domain, opset):
        """What the noisy runs are shown of a model of one node."""
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21, "{domain}": {opset}]>'
            f"g (float[2] x) => (float[2] y) {{ y = {domain}.{call}(x) }}"
        )
        seen = []
        Evaluator(model).run({"x": f32([1, 4])}, hook_for(lambda o: seen.append(o) or o.outputs))
        return seen

    def test_one_record_adds_an_operator_that_onnx_does_not_know(self):
        # Its name is a standard operator's, whose rounding must not be taken for its own.
        fields = {"domain": "vendor", "edges": NOT_NEGATIVE, "types": like_input(0)}
        self.add("Relu", Rounding.FUNCTION, lambda x, *, gain: gain * np.sqrt(x), **fields)
        (operation,) = self.operations("Relu<gain = 3.0>", "vendor", 1)
        self.assertEqual(operation.outputs[0].tolist(), [3, 6])
        self.assertEqual((operation.rounding, operation.domain), (Rounding.FUNCTION, NOT_NEGATIVE))
        with self.assertRaisesRegex(Refused, "version 2 of the operator has not been audited"):
            self.operations("Relu", "vendor", 2)
        with self.assertRaisesRegex(Refused, "its attribute 'bias' is not implemented"):
            self.operations("Relu<gain = 1.0, bias = 1.0>", "vendor", 1)

    def test_a_fused_operator_shows_each_of_its_steps(self):
        def kernel(x, *, step):
            return step(Rounding.ARITHMETIC, np.add, x, step(Rounding.FUNCTION, np.sqrt, x))

        self.add("Fused", IN_STEPS, kernel, domain="vendor", types=like_input(0))
        seen = [(o.rounding, o.outputs[0].tolist()) for o in self.operations("Fused", "vendor", 1)]
        self.assertEqual(seen, [(Rounding.FUNCTION, [1, 2]), (Rounding.ARITHMETIC, [2, 6])])

    def test_a_refusal_lists_every_operator_that_is_missing(self):
        with self.assertRaisesRegex(Refused, "audited: ImageDecoder, vendor.A, vendor.B$"):
            self.operations("B(x) z = ImageDecoder(x) w = vendor.A", "vendor", 1)

    def test_onnx_gives_the_schemas_of_its_own_domains(self):
        self.add(
            "Binarizer",
            Rounding.STEP,
            lambda x, *, threshold: (x > threshold).astype(float),
            domain="ai.onnx.ml",
        )
        (operation,) = self.operations("Binarizer<threshold = 2.0>", "ai.onnx.ml", 3)
        self.assertEqual(operation.outputs[0].tolist(), [0, 1])


class CorrectionsTest(parameterized.TestCase):
    @parameterized.parameters(
        ("Softmax", 11, [np.zeros((1, 2, 2), f32)], {}, [[[0.25, 0.25], [0.25, 0.25]]]),
        ("Softmax", 13, [np.zeros((1, 2, 2), f32)], {}, [[[0.5, 0.5], [0.5, 0.5]]]),
        ("Erf", 13, [f32(0.5)], {}, math.erf(0.5)),
        ("Gelu", 20, [f32(-10)], {}, -5 * math.erfc(10 / math.sqrt(2))),
        ("Softsign", 7, [f32(3)], {}, 0.75),
        ("Pow", 15, [i64([3, -1, 2]), f32([39, -3, 0.5])], {}, [3**39, -1, 1]),
        ("ReduceL2", 11, [i32([300_000, 400_000])], {}, [500_000]),
        ("ReduceL2", 11, [i32([-5, 5, -7, -1])], {}, [10]),
        ("ReduceMean", 11, [i32([2**31 - 1, 2**31 - 3])], {}, [2**31 - 2]),
        ("LRN", 13, [UNIT], {"size": 3, "alpha": 1.0, "beta": 1.0}, [[[0.75]]]),
        (
            "BatchNormalization",
            9,
            [f32([[5], [9]]), f32([2]), f32([1]), f32([3]), f32([4])],
            {"epsilon": 0.0},
            [[3], [7]],
        ),
        (
            "AveragePool",
            19,
            [ROW],
            {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
            [[[2, 3.5]]],
        ),
        (
            "MaxPool",
            12,
            [ROW],
            {"kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"},
            [[[2, 3, 4, 3]]],
        ),
        (
            "ConvTranspose",
            11,
            [f32([[[1], [2]]]), f32([[[3]], [[4]]]), f32([10, 20])],
            {"group": 2},
            [[[13], [28]]],
        ),
        ("ConvTranspose", 11, [UNIT, ROW], {"output_shape": [3]}, [[[2, 3, 4]]]),
        (
            "RNN",
            7,
            [f32([[[1]], [[2]], [[9]]]), UNIT, UNIT, None, i32([2])],
            {"activations": ["Relu"], "direction": "reverse", "clip": 2.5},
            [[[[2.5]]], [[[2]]], [[[0]]]],
        ),
        ("Upsample", 9, [f32([0, 4]), f32([2])], {"mode": "linear"}, [0, 2, 4, 4]),
        ("Resize", 13, [i64([2**62 + 1]), None, f32([2])], {}, [2**62 + 1] * 2),
        (
            "Resize",
            13,
            [f32([0, 1, 2, 3, 4, 5, 6]), None, f32([0.6])],
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            [0, 1, 3, 5],
        ),
        ("RoiAlign", 10, [ROW[None], f32([[0, 0, 2, 0]]), i64([0])], {}, [[[[2]]]]),
        ("Unsqueeze", 11, [f32([1, 2])], {"axes": [2, 0]}, [[[1], [2]]]),
        ("Slice", 13, [f32([1, 2]), [-9], [-9], [0], [-1]], {}, [1]),
        ("Pad", 13, [f32([1, 2]), [-3, 2], f32(7)], {}, [7]),
        ("ScatterElements", 18, [f32([1]), [0], f32([NAN])], {"reduction": "max"}, [NAN]),
        ("QuantizeLinear", 10, [f32([INF, 0.35]), f32(0.1)], {}, [255, 4]),
        ("DequantizeLinear", 10, [i32([2**24 + 1]), f32(1)], {}, [2**24 + 1]),
        (
            "MatMulInteger",
            10,
            [u8([[1, 2], [3, 4]]), np.eye(2, dtype=u8), u8([1, 3])],
            {},
            [[0, 1], [0, 1]],
        ),
        (
            "QLinearConv",
            10,
            [u8([[[1]]]), f32(1), u8(0), u8([[[1]]]), f32(1), u8(0), f32(2), u8(1)],
            {},
            [[[1]]],
        ),
        (
            "CastLike",
            19,
            [f32([1e9]), np.zeros(1, helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN))],
            {},
            [448],
        ),
        ("StringNormalizer", 10, [words("The", "the end")], {"stopwords": ["the"]}, ["the end"]),
    )
    def test_value(self, op_type, opset, inputs, attributes, expected):
        actual = run(op_type, opset, inputs, attributes)
        if actual.dtype == np.float64:
            np.testing.assert_allclose(actual, np.float64(expected), rtol=1e-13, strict=True)
        else:
            self.assertEqual(actual.tolist(), expected)

    def test_max_pool_counts_indices_over_all_channels(self):
        x = f32([[[1, 3, 2], [9, 4, 5]]])
        indices = run("MaxPool", 12, [x], {"kernel_shape": [2]}, outputs=2)
        self.assertEqual(indices.tolist(), [[[1, 1], [3, 5]]])

    def test_attention_gives_its_scores_before_the_cap(self):
        x = f32([[[[3]]]])
        self.assertEqual(run("Attention", 23, [x, x, x], {"softcap": 1.0}, outputs=4).item(), 9)


class UndefinedTest(parameterized.TestCase):
    @parameterized.parameters(
        ("Div", 14, [i32(1), i32(0)], {}, "division by zero"),
        ("Div", 14, [i32(-(2**31)), i32(-1)], {}, "out of the range"),
        ("Mod", 13, [i32(1), i32(0)], {}, "division by zero"),
        ("Mod", 13, [f32(1), f32(2)], {}, "need fmod=1"),
        ("Pow", 15, [i32(2), i32(31)], {}, "out of its range"),
        ("BitShift", 11, [u8(1), u8(8)], {"direction": "LEFT"}, "whole width"),
        ("Gelu", 20, [np.float64(1)], {"approximate": "tanh"}, "float32 constants"),
        ("GroupNormalization", 21, [np.float64(ROW), [1.0], [0.0]], {"num_groups": 1}, "coarser"),
        ("Erf", 9, [i32(1)], {}, "float64 for int32"),
        ("Cast", 13, [f32(NAN)], {"to": TensorProto.INT32}, "undefined"),
        ("Cast", 13, [f32(2**63)], {"to": TensorProto.INT64}, "undefined"),
        ("Cast", 13, [f32(-1)], {"to": TensorProto.UINT8}, "undefined"),
        ("Cast", 13, [words("2.5")], {"to": TensorProto.INT32}, "undefined"),
        ("Cast", 13, [f32(1)], {"to": TensorProto.STRING}, "how to spell"),
        ("Clip", 13, [f32(INF), f32(0)], {}, "omitted bound"),
        ("QuantizeLinear", 13, [f32(NAN), f32(1)], {}, "undefined"),
        ("Gather", 13, [f32([1, 2]), [2]], {}, "out of bounds"),
        ("GatherElements", 13, [f32([1, 2]), [-3]], {}, "out of bounds"),
        ("GatherND", 13, [f32([1, 2]), [[2]]], {}, "out of bounds"),
        ("ScatterND", 13, [f32([1, 2]), [[2]], f32([0])], {}, "out of bounds"),
        ("ScatterElements", 13, [f32([1, 2]), [1, -1], f32([3, 4])], {}, "undefined order"),
        ("OneHot", 9, [[-1], i64(2), f32([0, 1])], {}, "negative indices"),
        ("NegativeLogLikelihoodLoss", 13, [f32([[1, 2]]), [-1]], {}, "target is negative"),
        ("ArgMax", 13, [f32([1, NAN])], {}, "where NaN ranks"),
        ("ReduceSum", 13, [i32([2**31 - 1, 1])], {}, "overflows int32"),
        ("ReduceMean", 13, [f32([])], {}, "mean of no values"),
        ("Split", 13, [f32([1, 2]), [1]], {}, "do not make up 2"),
        ("CenterCropPad", 18, [words("a"), [2]], {}, "no value for strings"),
        ("Range", 11, [f32(0), f32(1), f32(0)], {}, "delta is zero"),
        (
            "Resize",
            13,
            [np.zeros(10, f32), None, f32([0.7])],
            {},
            r"how length \* scale is rounded",
        ),
        ("Resize", 13, [u8([1, 2]), None, f32([2])], {"mode": "linear"}, "how to round integers"),
        ("Resize", 10, [f32([1, 2, 3, 4]), f32([0.6])], {}, "which pixel is nearest"),
        ("MaxPool", 12, [UNIT], {"kernel_shape": [1], "pads": [1, 0]}, "nothing but padding"),
        ("ConvTranspose", 10, [UNIT, ROW], {"output_shape": [3]}, "odd pad"),
        ("LSTM", 7, [UNIT, ROW.mT, ROW.mT], {"input_forget": 1}, "input_forget"),
        ("RNN", 7, [UNIT, UNIT, UNIT], {"activations": ["Affine"]}, "no default"),
        ("LayerNormalization", 17, [ROW, UNIT], {"stash_type": TensorProto.BFLOAT16}, "coarser"),
        ("StringNormalizer", 10, [words("İ")], {}, "locale"),
    )
    def test_is_refused(self, op_type, opset, inputs, attributes, message):
        with self.assertRaisesRegex(Refused, f"{op_type}, opset {opset}.*{message}"):
            run(op_type, opset, inputs, attributes)

    @parameterized.parameters(
        ("ScatterElements", [f32([0, 0]), [1, 1], f32([1, 2])], True),
        ("Reshape", [ROW, [3]], True),
        ("Add", [ROW, f32([1, 2])], True),
        ("Gather", [ROW, [1]], True),
        ("Div", [[1], [0]], True),
        ("ImageDecoder", [u8([1])], False),
        ("ReduceLogSum", [[1]], False),
        ("ArgMax", [f32([NAN])], False),
    )
    def test_a_models_fault_is_told_from_the_oracles_limit(self, op_type, inputs, undefined):
        with self.assertRaises(Refused) as caught:
            run(op_type, 20, inputs, {})
        self.assertEqual(isinstance(caught.exception, Undefined), undefined, caught.exception)

    def test_unsorted_top_k(self):
        with self.assertRaisesRegex(Refused, "order of the results"):
            run("TopK", 11, [f32([1, 2]), [2]], {"sorted": 0}, outputs=2)

    def test_batch_statistics_before_opset_14(self):
        with self.assertRaisesRegex(Refused, "training_mode"):
            run("BatchNormalization", 9, [ROW, *[f32([1])] * 4], {}, outputs=5)


if __name__ == "__main__":
    absltest.main()
