"""Random forms of each quantised operator: the oracle, onnxruntime and torch must all agree.

The forms that onnxruntime lacks or gets wrong are in models/quantized.py, with their known gaps.
"""

import math

import ml_dtypes
import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx import helper

from tests.quantisers.testing import on_onnxruntime, on_torch, wrong_outputs
from touchstone.numerics.refusals import Refused
from touchstone.oracle.answer import onnx_answer
from touchstone.runtimes.errors import Unsupported

f16, f32, i8, i32, u8 = np.float16, np.float32, np.int8, np.int32, np.uint8
FORMS_OF_EACH = 8


class Forms:
    """A method for each operator, which gives its operands and its attributes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.type = self.pick(u8, i8)
        self.weight_type = self.pick(i8, self.type)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def maybe(self, operand):
        return self.pick(None, operand)

    def integers(self, dtype, *shape):
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)

    def weights(self, *shape):
        """In 7 bits, since on a CPU without VNNI the products with 8 saturate."""
        return self.integers(self.weight_type, *shape) // 2

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(f32)

    def scale(self, *shape):
        """A power of two makes exact ties."""
        return f32(self.pick(self.rng.uniform(0.01, 0.1, shape), np.full(shape, 0.125)))

    def levels(self):
        return [self.scale(), self.integers(self.type)]

    def quantised(self, *shape):
        return [self.integers(self.type, *shape), *self.levels()]

    def MatMulNBits(self):
        bits, size, k, n = (self.pick(*o) for o in ((2, 4, 8), (16, 128), (40, 256), (1, 32)))
        dtype, blocks = self.pick(f32, f32, f16), math.ceil(k / size)
        points = [None, self.integers(u8, n, math.ceil(blocks * bits / 8))]
        points += [self.rng.uniform(0, 2**bits, (n, blocks)).astype(dtype)] * (bits < 8)
        operands = [
            self.normal(*self.pick((), (2, 3)), k).astype(dtype),
            self.integers(u8, n, blocks, size * bits // 8),
            (self.normal(n, blocks) / 8).astype(dtype),
            *(self.pick(*points), None, self.maybe(self.normal(n).astype(dtype))),
        ]
        level = self.pick(0, 1, 2, 3, 4, 4)
        return operands, {"K": k, "N": n, "bits": bits, "block_size": size, "accuracy_level": level}

    def MatMulBnb4(self):
        k = self.pick(15, 64)
        weights = self.integers(u8, math.ceil(7 * k / 2)), self.scale(math.ceil(7 * k / 16))
        attributes = {"K": k, "N": 7, "block_size": 16, "quant_type": self.pick(0, 1)}
        return [self.normal(3, k), *weights], attributes

    def GatherBlockQuantized(self):
        indices = self.rng.integers(-4, 4, self.pick((), (2, 3)))
        if bits := self.pick(0, 0, 0, 2, 4, 8):
            table, points = (self.integers(u8, 9, math.ceil(n * bits / 8)) for n in (40, 3))
            operands = [table, indices, self.scale(9, 3), self.maybe(points)]
            return operands, {"bits": bits, "block_size": 16}
        dtype, axis = self.pick(ml_dtypes.int4, ml_dtypes.uint4), self.pick(0, 1, 2)
        blocks = [math.ceil(n / 16) if i == axis else n for i, n in enumerate((20, 3, 40))]
        table, points = (self.rng.integers(0, 8, s).astype(dtype) for s in ((20, 3, 40), blocks))
        attributes = {"block_size": 16, "quantize_axis": axis, "gather_axis": self.pick(0, 1, -1)}
        return [table, indices, self.scale(*blocks).astype(f16), self.maybe(points)], attributes

    def MatMulIntegerToFloat(self):
        (a, scale, point), n = self.quantised(2, 3, 40), self.pick((), (6,))
        optional = map(self.maybe, (point, self.weights(*n), self.normal(6)))
        return [a, self.weights(40, 6), scale, self.scale(*n), *optional], {}

    def DynamicQuantizeMatMul(self):
        n = self.pick((), (6,))
        optional = map(self.maybe, (self.weights(*n), self.normal(6)))
        return [self.normal(2, 30, 40), self.weights(40, 6), self.scale(*n), *optional], {}

    def QGemm(self):
        flip_a, flip_b, n = self.pick(0, 1), self.pick(0, 1), self.pick((), (6,))
        operands = [
            *self.quantised(*(30, 40)[:: 1 - 2 * flip_a]),
            *(self.weights(*(40, 6)[:: 1 - 2 * flip_b]), self.scale(*n), self.weights(*n)),
            self.maybe(i32(self.integers(np.int16, *self.pick((6,), (30, 6))))),
            *self.pick([], [100 * self.scale(), self.integers(self.type)]),
        ]
        return operands, {"transA": flip_a, "transB": flip_b, "alpha": self.pick(1.0, 0.3)}

    def DynamicQuantizeLSTM(self):
        direction, batch = self.pick("forward", "reverse", "bidirectional"), self.pick(1, 1, 3)
        d = 1 + (direction == "bidirectional")
        n, lengths = self.pick((d,), (d, 32)), i32(self.rng.integers(1, 7, batch))
        states = self.normal(2, d, batch, 8)
        point = np.full(n, 0 if self.weight_type is i8 else 64, self.weight_type)
        operands = [
            *(self.normal(6, batch, 5), self.weights(d, 5, 32), self.weights(d, 8, 32)),
            *map(self.maybe, (self.normal(d, 64), lengths, *states, self.normal(d, 24))),
            *(self.scale(*n) / 10, point, self.scale(*n) / 10, point),
        ]
        return operands, {"direction": direction, "hidden_size": 8, "outputs": 3}

    def QAttention(self):
        past, n = self.maybe(self.normal(2, 2, 2, 3, 4)), self.pick((), (24,))
        keys = 5 if past is None else 8
        operands = [
            *(self.integers(u8, 2, 5, 8), self.weights(8, 24), self.normal(24), f32(0.01)),
            self.scale(*n) / 20,
            self.pick(None, i32([4, 5]), i32(np.arange(keys) < [[3], [keys]])),
            *(self.integers(u8), self.weights(*n), past),
        ]
        outputs = 1 if past is None else 2
        return operands, {"num_heads": 2, "unidirectional": self.pick(0, 1), "outputs": outputs}

    def QEmbedLayerNormalization(self):
        tables = [self.quantised(*shape) for shape in ((9, 8), (7, 8), (2, 8), (8,), (8,))]
        ids, segments = (i32(self.rng.integers(0, n, (2, 5))) for n in (9, 2))
        if self.pick(0, 1):
            segments, tables[2] = None, [None] * 3
        tensors, scales, points = zip(*tables, strict=True)
        mask = self.maybe(i32(np.arange(5) < [[3], [5]]))
        return [ids, segments, *tensors, mask, *scales, *points], {"outputs": 2}

    def QMoE(self):
        bits, activation = self.pick(2, 4, 8), self.pick("swiglu", "silu", "relu")
        size, is_gated = self.pick(0, 16) if bits < 8 else 0, int(activation == "swiglu")
        layers, points = [], []
        for n, k in ((32 + 32 * is_gated, 64), (64, 32)):
            shape = (4, n, k // size) if size else (4, n)
            scales = self.scale(*shape) * f32(8 / 2**bits)
            layers += [self.integers(u8, 4, n, k * bits // 8), scales, self.normal(4, n)]
            points += [self.integers(u8, *shape[:-1], math.ceil(shape[-1] * bits / 8))]
        operands = [self.normal(5, 64), self.normal(5, 4), *layers, None, None, None]
        attributes = {"k": 2, "expert_weight_bits": bits, "normalize_routing_weights": 1}
        attributes |= {"activation_type": activation, "swiglu_fusion": is_gated}
        attributes["weights_prepacked"] = 0
        return operands + self.pick([], points), attributes | ({"block_size": size} if size else {})

    def QuantizeLinear(self):
        n, dtype = self.pick((), (6,)), self.pick(u8, i8, np.int16, np.uint16)
        return [self.normal(5, 6), self.scale(*n), self.integers(dtype, *n)], {"axis": 1}

    def DequantizeLinear(self):
        (_, scale, point), attributes = self.QuantizeLinear()
        return [self.integers(point.dtype, 5, 6), scale, point], attributes

    def QLinearAdd(self):
        other = self.quantised(*self.pick((), (50,), (40, 50)))
        return [*self.quantised(40, 50), *other, self.scale() * 4, self.integers(self.type)], {}

    QLinearMul = QLinearAdd

    def QLinearWhere(self):
        condition = self.normal(20, 9) > 0
        return [condition, *self.quantised(20, 9), *self.quantised(9), *self.levels()], {}

    def QLinearConcat(self):
        pieces = [*self.quantised(20, 9), *self.quantised(20, 30)]
        return [*self.levels(), *pieces], {"axis": self.pick(1, -1)}

    def QLinearSigmoid(self):
        return [*self.quantised(500), f32(1 / 255), self.integers(self.type)], {}

    def QLinearLeakyRelu(self):
        return [*self.quantised(500), *self.levels()], self.pick({}, {"alpha": 0.3})

    def QLinearSoftmax(self):
        operands = [*self.quantised(20, 3, 7), f32(1 / 256), self.type(np.iinfo(self.type).min)]
        return operands, {"opset": self.pick(11, 13), **self.pick({}, {"axis": 1})}

    def QLinearGlobalAveragePool(self):
        x = self.quantised(2, 6, 7, 8)
        return [*x, *self.pick(x[1:], self.levels())], {"channels_last": self.pick(0, 1)}

    def QLinearAveragePool(self):
        operands, attributes = self.QLinearGlobalAveragePool()
        attributes |= {"kernel_shape": self.pick([2, 2], [3, 3]), "strides": [2, 1]}
        pads = self.pick({"pads": [0, 1, 1, 0]}, {"auto_pad": "SAME_UPPER"})
        edges = self.pick({"ceil_mode": 1}, pads, pads | {"count_include_pad": 1})
        return operands, attributes | edges

    def QLinearConv(self):
        n = self.pick((), (6,))
        weights = self.weights(6, 2, 3, 3), self.scale(*n), np.zeros(n, self.weight_type)
        result = 50 * self.scale(), self.integers(self.type), i32(self.integers(np.int16, 6))
        attributes = self.pick({}, {"pads": [1, 0, 1, 1]}, {"auto_pad": "SAME_LOWER"})
        attributes |= {"group": 2, "channels_last": self.pick(0, 1)}
        return [*self.quantised(1, 4, 4, 4), *weights, *result], attributes


def one_node(op_type, operands, outputs=1, **attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain="com.microsoft", **attributes)],
        op_type,
        [],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            onnx.numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names, operands, strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


class OperatorsTest(parameterized.TestCase):
    @parameterized.parameters(name for name in vars(Forms) if name[0].isupper())
    def test_all_three_agree(self, op_type):
        for seed in range(FORMS_OF_EACH):
            operands, attributes = getattr(Forms(seed), op_type)()
            model = one_node(op_type, operands, **attributes)
            (answer,) = onnx_answer(model, [{}])
            for run in (on_onnxruntime, on_torch):
                self.assertEmpty(wrong_outputs(answer, run(model, {})), (run, seed, attributes))

    def assert_both_refuse(self, model, words):
        with self.assertRaisesRegex(Refused, words):
            onnx_answer(model, [{}])
        with self.assertRaisesRegex(Unsupported, words):
            on_torch(model, {})

    @parameterized.parameters(None, -1, 1)
    def test_experts_whose_layout_is_left_to_the_device_are_refused(self, prepacked):
        operands, attributes = Forms(0).QMoE()
        model = one_node("QMoE", operands, **attributes | {"weights_prepacked": prepacked})
        self.assert_both_refuse(model, "weights_prepacked=0")

    def test_a_scale_of_the_first_operand_is_judged_by_row_but_not_as_a_vector(self):
        forms = Forms(0)
        operands = [forms.integers(u8, 6, 6), forms.weights(6, 6)]
        by_row = one_node("MatMulIntegerToFloat", [*operands, forms.scale(6, 1), f32(0.5)])
        (answer,) = onnx_answer(by_row, [{}])
        self.assertEmpty(wrong_outputs(answer, on_onnxruntime(by_row, {})))
        vector = one_node("MatMulIntegerToFloat", [*operands, forms.scale(6), f32(0.5)])
        self.assert_both_refuse(vector, "1-D a_scale")


if __name__ == "__main__":
    absltest.main()
