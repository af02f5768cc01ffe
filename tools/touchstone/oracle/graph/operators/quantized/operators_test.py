"""Values worked out by hand, what coarse nodes are allowed, and what is refused."""

import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx import helper

from touchstone.numerics.refusals import Refused
from touchstone.oracle.answer import onnx_answer, precision_notes
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.testing import accepted, normal

f32, i32, u8 = np.float32, np.int32, np.uint8
ONE, ZERO, BYTES = f32(1), u8(0), u8([[1, 2], [3, 4]])
# Its first four codes are 1, 2, 3 and 15, and the rest are 8.
BLOCK = u8([[[0x21, 0xF3, *[0x88] * 6]]])
N_BITS = {"K": 16, "N": 1, "block_size": 16}
FIRST_FOUR = np.eye(4, 16, dtype=f32)


def model(op_type, *operands, **attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, ["y"], domain="com.microsoft", **attributes)],
        op_type,
        [],
        [onnx.ValueInfoProto(name="y")],
        [
            onnx.numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names, operands, strict=True)
            if name
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("com.microsoft", 1)])


def n_bits(*others, **attributes):
    return model("MatMulNBits", FIRST_FOUR, BLOCK, f32([2]), *others, **N_BITS | attributes)


class ValuesTest(parameterized.TestCase):
    @parameterized.parameters(
        (n_bits(), f32([[-14], [-12], [-10], [14]])),
        (n_bits(u8([0xF1]), None, f32([0.5])), f32([[0.5], [2.5], [4.5], [28.5]])),
        (n_bits(f32([0.5])), f32([[1], [3], [5], [29]])),
        (
            model("MatMulNBits", FIRST_FOUR, BLOCK[..., :4], f32([1]), bits=2, **N_BITS),
            f32([[-1], [-2], [0], [-2]]),
        ),
        (
            model("MatMulNBits", FIRST_FOUR, BLOCK[:0], f32([]), None, None, f32([3]), **N_BITS),
            f32([[3]] * 4),
        ),
        (
            model("MatMulBnb4", FIRST_FOUR, BLOCK.ravel(), f32([12]), quant_type=0, **N_BITS),
            f32([[8], [0.0625], [-3], [12]]),
        ),
        (
            model("GatherBlockQuantized", BLOCK[0, :, :2], i32([-1, 1]), f32([[2]]), block_size=16),
            f32([[-14, -12, -10, 14], [0, 0, 0, 0]]),
        ),
        (
            model("QGemm", BYTES, f32(2), u8(1), BYTES, ONE, ZERO, i32([10, 20]), alpha=0.5),
            f32([[13, 24], [21, 36]]),
        ),
        (model("QLinearAdd", u8([9, 250]), ONE, u8(2), u8(8), f32(2), None, ONE), u8([23, 255])),
        (model("QLinearSoftmax", BYTES * 0, ONE, ZERO, f32(0.01), ZERO, opset=11, axis=0), 25),
        (model("QLinearSoftmax", BYTES * 0, ONE, ZERO, f32(0.01), ZERO, opset=13, axis=0), 50),
    )
    def test_by_hand(self, node, expected):
        np.testing.assert_allclose(Evaluator(node).run({})["y"], expected, rtol=1e-6)

    def test_either_side_of_a_tie_is_right_and_nothing_else(self):
        node = model("QLinearAdd", u8([1, 2, 3]), ONE, ZERO, ZERO, ONE, ZERO, f32(2), u8(1))
        (answer,) = onnx_answer(node, [{}])
        right = [[bool(accepted(answer, u8([k] * 3))[i]) for k in range(5)] for i in range(3)]
        self.assertEqual([np.flatnonzero(row).tolist() for row in right], [[1, 2], [2], [2, 3]])


class AccuracyLevelTest(parameterized.TestCase):
    def answer(self, x, level):
        weights = np.full((1, 1, x.shape[1] // 2), 0x99, u8)  # Each is 1.
        sizes = {"K": x.shape[1], "N": 1, "block_size": x.shape[1]}
        node = model("MatMulNBits", x, weights, f32([1]), accuracy_level=level, **sizes)
        return onnx_answer(node, [{}])[0], precision_notes(node)

    @parameterized.parameters(
        (0, 1e-6, 3e-4), (1, 1e-6, 3e-4), (2, 1e-3, 0.05), (3, 0.01, 0.4), (4, 0.05, 0.8)
    )
    def test_each_level_is_allowed_its_own_error(self, level, allowed, too_much):
        x = normal(20, 32)
        answer, notes = self.answer(x, level)
        exact = x.sum(1, float, keepdims=True)
        self.assertTrue(accepted(answer, exact + allowed).all())
        self.assertFalse(accepted(answer, exact + too_much).any())
        self.assertLen(notes, int(level > 1))

    def test_errors_that_all_lean_one_way_are_allowed(self):
        answer, _ = self.answer(f32([[255, *[1] * 511]]), 4)
        np.testing.assert_array_equal(answer.expected["y"], [[766]])
        self.assertTrue(accepted(answer, f32([[255]])).all())


def experts(**attributes):
    return model("QMoE", *[ONE] * 7, weights_prepacked=0, **attributes)


class RefusalTest(parameterized.TestCase):
    @parameterized.parameters(
        (n_bits(bits=3), "codes of 3 bits"),
        (n_bits(weight_prepacked=1), "prepacked"),
        (n_bits(accuracy_level=5), "accuracy_level 5"),
        (n_bits(block_size=24), "not a power of two"),
        (n_bits(K=32), "K is 32"),
        (n_bits(None, i32([-1] * 16)), "g_idx names no block"),
        (n_bits(lanes=2), "attribute 'lanes'"),
        (model("QLinearSigmoid", BYTES, ONE, np.int8(0), ONE), "zero point is int8"),
        (model("QLinearSigmoid", BYTES, f32([1, 2]), ZERO, ONE), "2 scales"),
        (model("QGemm", BYTES, ONE, ZERO, BYTES, ONE, ZERO, None, ONE), "the result's type"),
        (model("MatMulIntegerToFloat", BYTES, BYTES, ONE, ONE, u8([1, 2])), "zero point by row"),
        (model("DynamicQuantizeMatMul", f32([[np.inf, 1]]), BYTES, ONE), "an infinity"),
        (model("QMoE", *[ONE] * 7, quant_type="fp4"), "quant_type 'fp4'"),
        (experts(block_size=16, expert_weight_bits=8), "activations to int8"),
        (experts(block_size=64, expert_weight_bits=2), "activations to int8"),
    )
    def test_says_why(self, node, message):
        with self.assertRaisesRegex(Refused, message):
            Evaluator(node).run({})


if __name__ == "__main__":
    absltest.main()
