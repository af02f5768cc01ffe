"""What the fused operators refuse, leave open, or decide."""

import numpy as np
from absl.testing import absltest, parameterized

from tests.fused import forms, testing
from tests.fused.testing import Node
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.interpreter import Interpreter

f, i32 = forms.Dice().floats, np.int32
X, ROW = f(1, 3, 8), f(8)
ATTENTION = [X, f(8, 24), f(24)]
HEADS = {"num_heads": 2}
GROUPS = {"num_heads": 2, "kv_num_heads": 2}
PROMPT = [X, X, X, None, None, i32([2]), i32(3)]
ROTARY = [X, np.int64([0]), *f(2, 5, 2)]
TABLES = [f(5, 8), f(3, 8), None, ROW, ROW]
EXPERTS = [f(3, 8), f(3, 2), f(2, 6, 8), None, f(2, 8, 6)]


def run(node):
    return Evaluator(node.model).run(node.feeds)


class RefusalTest(parameterized.TestCase):
    @parameterized.parameters(*forms.FORMS)
    def test_an_unknown_attribute(self, op_type):
        node = forms.draw(op_type, 0)
        node.attributes["novel"] = 1
        with self.assertRaisesRegex(Refused, "attribute 'novel' is not implemented"):
            run(node)
        with self.assertRaisesRegex(Unsupported, "attribute novel is not implemented"):
            Interpreter(node.model)

    @parameterized.parameters(
        ("do_rotary", Node("Attention", ATTENTION, HEADS | {"do_rotary": 1})),
        ("past_sequence_length", Node("Attention", [*ATTENTION, *[None] * 3, i32(0)], HEADS)),
        ("mask of shape", Node("Attention", [*ATTENTION, np.ones((1, 1, 3, 3), i32)], HEADS)),
        ("cache_indirection", Node("MultiHeadAttention", [X, X, X, *[None] * 6, i32(0)], HEADS)),
        ("k_quant_type", Node("GroupQueryAttention", PROMPT, GROUPS | {"k_quant_type": "A"})),
        ("qk_output", Node("GroupQueryAttention", PROMPT, GROUPS | {"qk_output": 1})),
        ("query_seqlens", Node("GroupQueryAttention", [*PROMPT, *[None] * 9, i32([3])], GROUPS)),
        ("softcap", Node("GroupQueryAttention", PROMPT, GROUPS | {"softcap": -2.0})),
        ("unidirectional", Node("Attention", ATTENTION, HEADS | {"unidirectional": 2})),
        ("unidirectional", Node("MultiHeadAttention", [X, X, X], HEADS | {"unidirectional": -1})),
        ("interleaved", Node("RotaryEmbedding", ROTARY, {"interleaved": 2})),
        ("scale", Node("RotaryEmbedding", ROTARY, {"scale": 2.0})),
        ("use_sparse_mixer", Node("MoE", EXPERTS, {"use_sparse_mixer": 1})),
        ("activation_type", Node("MoE", EXPERTS, {"activation_type": "relu2"})),
        ("activation", Node("FusedGemm", [*f(2, 2, 2)], {"activation": "ScaledTanh"})),
        ("activation", Node("FusedGemm", [*f(2, 2, 2)], {"activation": "LeakyRelu"})),
    )
    def test_by_both(self, words, node):
        with self.assertRaisesRegex(Refused, words) as caught:
            run(node)
        self.assertNotIsInstance(caught.exception, Undefined)
        with self.assertRaisesRegex(Unsupported, words):
            Interpreter(node.model).run(node.feeds)

    @parameterized.parameters(
        (
            "two meanings",
            Node(
                "EmbedLayerNormalization", [i32([[1, 2]]), None, *TABLES, i32([[0, 1]])], {}, "ym"
            ),
        ),
        ("their bias", Node("MultiHeadAttention", [X, *f(2, 1, 2, 3, 4), f(24)], HEADS)),
        (
            "come before",
            Node("MultiHeadAttention", [X, *f(2, 1, 5, 8)], HEADS | {"unidirectional": 1}),
        ),
        ("layout", Node("MoE", [*EXPERTS[:2], f(2, 8, 6), None, f(2, 6, 8)])),
    )
    def test_what_has_two_readings(self, words, node):
        with self.assertRaisesRegex(Refused, words):
            run(node)

    @parameterized.parameters(
        ("out of range", Node("EmbedLayerNormalization", [i32([[1, -1]]), None, *TABLES])),
        ("out of range", Node("RotaryEmbedding", [X, np.int64([3]), *ROTARY[2:]])),
        ("do not fit", Node("GroupQueryAttention", [*PROMPT[:5], i32([3]), i32(3)], GROUPS)),
        ("beyond the past", Node("GroupQueryAttention", [*PROMPT[:5], i32([3]), i32(4)], GROUPS)),
        ("3 heads", Node("Attention", ATTENTION, {"num_heads": 3})),
        ("skip has shape", Node("SkipLayerNormalization", [X, ROW, ROW])),
        ("bias has shape", Node("BiasGelu", [X, f(1)])),
    )
    def test_what_is_not_valid(self, words, node):
        with self.assertRaisesRegex(Undefined, words):
            run(node)


class OpenValuesTest(absltest.TestCase):
    def test_only_the_padding_of_a_prompt_is_left_open(self):
        node = Node("GroupQueryAttention", [*PROMPT[:5], i32([1]), i32(3)], GROUPS, "ykv")
        right = testing.answer(node.model, node.feeds)
        for token, wrong in ((1, ["y", "k"]), (2, [])):
            outputs = run(node)
            outputs["y"][:, token] += 0.01
            outputs["k"][:, :, token] += 0.01
            self.assertEqual(testing.wrong_outputs(right, outputs), wrong)

    def test_a_near_tie_may_go_to_either_expert(self):
        def routed(*margins):
            router = np.float32([[1, 1 + margin] for margin in margins])
            return Node("MoE", [EXPERTS[0], router, *EXPERTS[2:]], {"normalize_routing_weights": 1})

        node = routed(1e-7, 1e-3, -1)
        right = testing.answer(node.model, node.feeds)
        self.assertFalse(np.allclose(run(routed(-1, 1, -1))["y"], right.expected["y"]))
        self.assertEmpty(testing.wrong_outputs(right, run(routed(-1, 1, -1))))
        self.assertNotEmpty(testing.wrong_outputs(right, run(routed(1, -1, -1))))

    def test_a_masks_fill_does_not_overflow_float16(self):
        inputs = [x.astype(np.float16) for x in ATTENTION]
        node = Node("Attention", [*inputs, i32([0])], HEADS | {"mask_filter_value": -3e38})
        right = testing.answer(node.model, node.feeds)
        self.assertNotEmpty(testing.wrong_outputs(right, {"y": right.expected["y"] * np.nan}))


if __name__ == "__main__":
    absltest.main()
