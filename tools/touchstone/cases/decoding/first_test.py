"""The inputs that are drawn for each exporter's way of declaring a decoder."""

import re

import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases.decoding import decoder, first
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputPlan
from touchstone.cases.signature import Port

OPTIMUM = """int64[batch, new] input_ids; int64[batch, past + 1] attention_mask;
    int64[batch, new] position_ids; float32[batch, 2, past, 4] past_key_values.0.key"""
MERGED_T5 = """int64[batch, encoder_length] encoder_attention_mask; int64[batch, new] input_ids;
    float32[batch, encoder_length, 8] encoder_hidden_states; bool[1] use_cache_branch;
    float32[batch, 2, past, 4] past_key_values.0.decoder.key;
    float32[batch, 2, encoder_length_out, 4] past_key_values.0.encoder.key"""
WHISPER_WITH_PAST = """int64[batch, 1] input_ids; int64[1] cache_position;
    float32[batch, 2, past, 4] past_key_self_0; float32[batch, 2, 1500, 4] past_key_cross_0"""
STACKED_GPT2 = """int32[batch, seq_len] input_ids; float32[batch, total] attention_mask;
    float32[2, batch, 3, past_seq_len, 4] past_0"""
ONE_NAME = """int64[b, sequence] input_ids; int64[b, sequence] attention_mask;
    int64[b, sequence] token_type_ids; float32[b, 2, sequence, 4] past_key_values.0.key"""
BUFFER = """int64[1, new] input_ids; float32[1, 1, new, 8] attention_mask;
    int64[new] cache_position; float32[1, 2, 8, 4] key_cache.0"""


def ports(text):
    return [
        Port(name, dtype=np.dtype(dtype), shape=tuple(map(size, shape.split(", "))))
        for dtype, shape, name in re.findall(r"(\w+)\[(.*?)\] ([\w.]+)", text)
    ]


def size(text):
    return int(text) if text.isdigit() else text


def drawn(text, spec=None, steps=0, **dims):
    inputs = ports(text)
    plan, _ = first.planned(decoder.find(inputs, []), InputPlan([spec or {}], dims), steps)
    return plan.make(inputs)[0]


def shapes(values):
    return [x.shape for x in values.values()]


class FirstTest(parameterized.TestCase):
    def test_a_prefill_and_a_step_on_a_padded_cache(self):
        prefill, step = drawn(OPTIMUM, batch=2, new=8)
        self.assertEqual(shapes(prefill), [(2, 8), (2, 8), (2, 8), (2, 2, 0, 4)])
        self.assertTrue(prefill["attention_mask"].all())
        self.assertEqual(prefill["position_ids"].tolist(), [[*range(8)]] * 2)
        self.assertEqual(shapes(step), [(2, 1), (2, 9), (2, 1), (2, 2, 8, 4)])
        self.assertEqual(step["attention_mask"].tolist(), [[0, 0] + [1] * 7, [1] * 9])
        self.assertEqual(step["position_ids"].tolist(), [[6], [8]])

    @parameterized.parameters(
        ({}, {"past": 3}, 3, 1),
        ({}, {"past": 3, "new": 2}, 3, 2),
        ({}, {"past": 0, "new": 2}, 0, 2),
        ({}, {"past + 1": 6, "new": 2}, 4, 2),
        ({}, {"past + 1": 6, "past": 2}, 2, 4),
        ({"attention_mask": Draw(shape=[1, 7]), "input_ids": Draw(shape=[1, 3])}, {}, 4, 3),
        ({"input_ids": [[4, 5, 6]]}, {}, 0, 3),
        ({"past_key_values.0.key": np.ones((1, 2, 5, 4), "f")}, {}, 5, 1),
    )
    def test_the_rest_follows_from_what_is_stated(self, spec, dims, past, new):
        (only,) = drawn(OPTIMUM, spec, **dims)
        self.assertEqual(shapes(only), [(1, new), (1, past + new), (1, new), (1, 2, past, 4)])

    def test_sizes_that_disagree(self):
        spec = {"input_ids": Draw(shape=[1, 3]), "position_ids": Draw(shape=[1, 4])}
        with self.assertRaisesRegex(InputError, r"'position_ids' cannot be \[1, 4\].*\[1, 3\]"):
            drawn(OPTIMUM, spec)

    def test_a_merged_encoder_decoder(self):
        prefill, step = drawn(MERGED_T5, new=3, encoder_length=5)
        self.assertEqual([prefill["use_cache_branch"], step["use_cache_branch"]], [False, True])
        self.assertEqual(
            shapes(step), [(1, 5), (1, 1), (1, 5, 8), (1,), (1, 2, 3, 4), (1, 2, 5, 4)]
        )

    def test_a_decoder_that_cannot_prefill(self):
        (step,) = drawn(WHISPER_WITH_PAST)
        self.assertEqual(shapes(step), [(1, 1), (1,), (1, 2, 16, 4), (1, 2, 1500, 4)])
        self.assertEqual(step["cache_position"], [16])

    def test_keys_and_values_in_one_tensor(self):
        self.assertEqual(
            shapes(drawn(STACKED_GPT2, batch=5)[1]), [(5, 1), (5, 17), (2, 5, 3, 16, 4)]
        )

    def test_one_name_for_every_length(self):
        prefill, step = drawn(ONE_NAME, sequence=4)
        self.assertEqual(shapes(prefill), [(1, 4), (1, 4), (1, 4), (1, 2, 0, 4)])
        self.assertEqual(shapes(step), [(1, 1), (1, 5), (1, 1), (1, 2, 4, 4)])

    def test_a_buffer_keeps_room_for_the_steps(self):
        (prefill,) = drawn(BUFFER, steps=3)
        self.assertEqual(prefill["cache_position"].tolist(), [0, 1, 2, 3])
        np.testing.assert_array_equal(prefill["attention_mask"][0, 0] == 0, np.tri(4, 8))

    @parameterized.parameters(
        "int64[b, n] input_ids; int64[b, n] attention_mask",
        "float32[b, n, 3] past_values; int64[b, 2] static_categorical_features",
        "float32[b, n, 8] query; float32[b, 2, p, 4] past_key",
    )
    def test_what_is_no_decoder(self, text):
        self.assertIsNone(decoder.find(ports(text), []))

    def test_sizes_that_are_formulas(self):
        text = "float32[a + b] x; float32[a] y; float32[b, 2*a, b / 2] z; float32[1, c + 1] w"
        (values,), _ = InputPlan(dims={"a": 3, "b": 4}).make(ports(text))
        self.assertEqual(shapes(values), [(7,), (3,), (4, 6, 2), (1, 32)])


if __name__ == "__main__":
    absltest.main()
