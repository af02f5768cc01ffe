"""Decoders with a cache, and inputs of our own drawing, from the API to the verdict."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases import graphs, testing
from touchstone.cases.io import folder

WEIGHTS = {"words": (11, 8), "places": (12, 8), "to_key": (8, 8), "head": (8, 11)}
EMBED = """word = Gather(words, input_ids) place = Gather(places, position_ids)
    x = Add(word, place) key = MatMul(x, to_key)"""
# Each token attends to those that the mask shows, up to itself.
ATTEND = """zero = Constant<value = int64 {0}>() one = Constant<value = int64 {1}>()
    second = Constant<value = int64[1] {1}>() third = Constant<value = int64[1] {2}>()
    low = Constant<value = float {-10000}>()
    shown = Cast<to = 9>(attention_mask) rows = Unsqueeze(shown, second)
    counts = CumSum(attention_mask, one) ranks = Sub(counts, one) keys_at = Unsqueeze(ranks, second)
    queries_at = Unsqueeze(position_ids, third) earlier = LessOrEqual(keys_at, queries_at)
    seen = And(rows, earlier) turned = Transpose<perm = [0, 2, 1]>(present_key)
    scores = MatMul(x, turned) masked = Where(seen, scores, low) shares = Softmax(masked)
    mixed = MatMul(shares, present_key) logits = MatMul(mixed, head)"""
GROWING = f"""g (int64[batch, new] input_ids, int64[batch, total] attention_mask,
        int64[batch, new] position_ids, float[batch, past, 8] past_key)
    => (float[batch, new, 11] logits, float[batch, total, 8] present_key)
    {{ {EMBED} present_key = Concat<axis = 1>(past_key, key) {ATTEND} }}"""
BUFFER = f"""g (int64[1, new] input_ids, int64[1, 9] attention_mask, int64[1, new] position_ids,
        float[1, 9, 8] past_key)
    => (float[1, new, 11] logits, float[1, 9, 8] present_key)
    {{ {EMBED} last = Constant<value = int64[1] {{2}}>() at = Unsqueeze(position_ids, last)
       size = Shape(key) slots = Expand(at, size)
       present_key = ScatterElements<axis = 1>(past_key, slots, key) {ATTEND} }}"""
# As optimum's, it returns a dummy cross cache from the branch that uses the cache.
MERGED = """g (int64[b, new] input_ids, float[b, source, 8] encoder_hidden_states,
        float[b, past, 8] past_key_self_0, float[b, source_out, 8] past_key_cross_0,
        bool[1] use_cache_branch)
    => (float[b, new, 11] logits, float[b, total, 8] present_key_self_0,
        float[?, ?, 8] present_key_cross_0) {
    x = Gather(words, input_ids)
    present_key_self_0, cross, present_key_cross_0 = If(use_cache_branch) <
        then_branch = t () => (a, c, d) {
            a = Concat<axis = 1>(past_key_self_0, x) c = Identity(past_key_cross_0)
            d = Constant<value = float[0, 1, 8] {}>() },
        else_branch = e () => (f, h, i) {
            f = Identity(x) h = MatMul(encoder_hidden_states, to_key) i = Identity(h) }>
    all = Concat<axis = 1>(present_key_self_0, cross) mean = ReduceMean<axes = [1]>(all)
    mixed = Add(x, mean) logits = MatMul(mixed, head) }"""
# As the genai builder's, it takes its lengths from the mask, and leaves the head's size open.
GROUPED = """g (int64[b, new] input_ids, int64[b, total] attention_mask,
        float[b, 1, past_length, kv_cache_dim] past_key_0,
        float[b, 1, past_length, kv_cache_dim] past_value_0)
    => (float[b, new, 11] logits, float[b, 1, total, kv_cache_dim] present_key_0,
        float[b, 1, total, kv_cache_dim] present_value_0) {
    one = Constant<value = int64 {1}>() second = Constant<value = int64[1] {1}>()
    sums = ReduceSum<keepdims = 0>(attention_mask, second) less = Sub(sums, one)
    last = Cast<to = 6>(less) size = Shape(attention_mask) width = Gather(size, one)
    total = Cast<to = 6>(width) x = Gather(words, input_ids) key = MatMul(x, to_key)
    mixed, present_key_0, present_value_0 =
        com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            x, key, x, past_key_0, past_value_0, last, total)
    logits = MatMul(mixed, head) }"""
# An operator that the backend has, and the oracle has not.
REFUSED = "junk = com.microsoft.MurmurHash3(seed)"


def model(graph, opset=17, **shapes):
    made, rng = testing.model(graph, opset), np.random.default_rng(1)
    made.opset_import.add(domain="com.microsoft", version=1)
    read = {name for node in graphs.all_nodes(made) for name in node.input}
    for name, shape in (WEIGHTS | shapes).items():
        if name in read:
            weight = rng.normal(0, 0.5, shape).astype("f")
            made.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return made


class Case(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))

    def golden(self, made, inputs=None, **keywords):
        api.golden(made, inputs, out="golden", **keywords)
        return folder.read(Path("golden"))

    def assert_passes(self, *arguments, **keywords):
        results = api.assert_correct(*arguments, backends=["onnxruntime", "torch"], **keywords)
        self.assertLen(results, 2)


class StepsTest(Case):
    @parameterized.parameters(GROWING, BUFFER, MERGED, GROUPED)
    def test_drawn_inputs_pass(self, graph):
        self.assert_passes(model(graph))
        self.assert_passes(model(graph), steps=2)

    @parameterized.parameters(GROWING, BUFFER, MERGED, GROUPED)
    def test_the_last_step_gives_what_one_long_prefill_does(self, graph):
        case = self.golden(model(graph), shapes={"new": 3}, steps=3)
        steps = case.input_sets[:4]  # A set at an odd batch size follows.
        self.assertEqual([each["input_ids"].shape for each in steps], [(1, 3), *[(1, 1)] * 3])
        for answer, following in zip(case.answers, steps[1:], strict=False):
            self.assertEqual(following["input_ids"], answer.expected["logits"][0, -1].argmax())
        whole = {n: x for n, x in case.input_sets[0].items() if n == "encoder_hidden_states"}
        whole["input_ids"] = np.concatenate([each["input_ids"] for each in steps], 1)
        at_once = self.golden(model(graph), whole, steps=1).answers[0].expected["logits"]
        np.testing.assert_allclose(
            case.answers[3].expected["logits"][0], at_once[0, -1:], atol=1e-5
        )

    def test_padded_rows_go_on_from_their_last_token(self):
        prompt = {"input_ids": [[1, 2, 3], [4, 5, 0]], "attention_mask": [[1, 1, 1], [1, 1, 0]]}
        case = self.golden(model(GROWING), prompt, steps=1)
        step, logits = case.input_sets[1], case.answers[0].expected["logits"]
        self.assertEqual(step["attention_mask"].tolist(), [[1, 1, 1, 1], [1, 1, 0, 1]])
        self.assertEqual(step["position_ids"].tolist(), [[3], [2]])
        self.assertEqual(
            step["input_ids"][:, 0].tolist(), logits[[0, 1], [2, 1]].argmax(1).tolist()
        )

    def test_a_fault_that_only_a_step_shows(self):
        self.golden(model(GROWING), steps=2)
        onnx.save(model(GROWING.replace("(past_key, key)", "(key, past_key)")), "golden/model.onnx")
        (result,) = api.check("golden")
        self.assertEqual(result.verdict, "mismatch")
        self.assertIn("input set 1", result.message)
        self.assertNotIn("input set 0", result.message)

    def test_steps_on_a_backends_outputs(self):
        ours = self.golden(model(GROWING), steps=2)
        theirs = self.golden(model(GROWING), steps=2, from_backend="torch")
        for name, value in ours.input_sets[2].items():
            np.testing.assert_allclose(theirs.input_sets[2][name], value, atol=1e-5)

    @parameterized.parameters(
        ("g (int64[1, n] input_ids) => (int64[1, n] y) { y = Neg(input_ids) }", {}, "with a cache"),
        (GROWING.replace(", float[batch, total, 8] present_key", ""), {}, "next 'past_key'"),
        (BUFFER, {"shapes": {"new": 8}}, "step 2: the cache is full, at 9"),
        (GROWING, {"shapes": {"new": 11}}, r"(?s)Gather.*--range"),
        (GROWING, {"steps": 1000}, "from 0 to 999"),
        (GROWING, {"steps": -1}, "whole number"),
    )
    def test_steps_that_cannot_be_taken(self, graph, keywords, message):
        with self.assertRaisesRegex(api.InputError, message):
            api.check(model(graph), **{"steps": 2} | keywords)


class ContribIntegersTest(Case):
    @parameterized.parameters(
        """g (int32[2, 6] a, int32[2, 6] b, int32[2, 6] c, int32[2, 6] d)
            => (float[2, 6, 8] y, int32[2] n) {
            y, n = com.microsoft.EmbedLayerNormalization(a, b, words, places, two, v, v, c, d) }""",
        """g (float[2, 5, 8] x, int64[2, 5] at) => (float[2, 5, 8] y) {
            y = com.microsoft.RotaryEmbedding(x, at, angles, angles) }""",
        """g (float[2, 5, 8] x, int64[1] at) => (float[2, 5, 8] y) {
            y = com.microsoft.RotaryEmbedding(x, at, angles, angles) }""",
        """g (float[b, n, 8] x, int32[b] mask_index) => (float[b, n, 8] y) {
            y = com.microsoft.Attention<num_heads = 2>(x, all, bias, mask_index) }""",
        """g (float[2, 5, 8] x, int32[4] ends) => (float[2, 5, 8] y) {
            y = com.microsoft.Attention<num_heads = 2>(x, all, bias, ends) }""",
        """g (float[2, 5, 8] q, float[2, 3, 8] k, int32[2] n) => (float[2, 5, 8] y) {
            y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, k, , n) }""",
        """g (float[2, 1, 8] q, float[2, 1, p, 8] k, int32[2] last, int32 total)
            => (float[2, 1, 8] y, float[2, 1, ?, 8] a, float[2, 1, ?, 8] b) {
            y, a, b = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
                q, q, q, k, k, last, total) }""",
    )
    def test_the_first_draw_is_valid(self, graph):
        made = model(graph, two=(2, 8), v=(8,), angles=(6, 4), all=(8, 24), bias=(24,))
        (result,) = api.check(made, sets=3)
        self.assertEqual(result.verdict, "pass", result)
        self.assertNotIn("drawn again", str(result))


class OwnInputsTest(Case):
    def test_a_size_is_found_that_the_model_takes(self):
        made = model("g (float[1, n] x) => (float[1, 11] y) { y = MatMul(x, head) }")
        self.assertEqual(api.check(made)[0].verdict, "pass")
        self.assertEqual(self.golden(made, from_backend="onnxruntime").input_sets[0]["x"].size, 8)

    def test_a_rejected_size_is_not_the_backends_fault(self):
        made = model(f"""g (float[1, n] x) => (float[1, 11] y) <int32[1] seed = {{1}}>
            {{ {REFUSED} y = MatMul(x, head) }}""")
        for verb in (api.check, api.explain):
            with self.assertRaisesRegex(api.InputError, r"\(n = 32\): set them with --shape"):
                verb(made)
        with self.assertRaisesRegex(api.InputError, r"set them with --shape"):
            api.golden(made, out="golden", from_backend="onnxruntime")

    def test_rejected_values_are_not_either_unless_they_are_the_users(self):
        made = model(f"""g (float[6] x, int64[2] size) => (float[?, ?] y) <int32[1] seed = {{1}}>
            {{ {REFUSED} y = Reshape(x, size) }}""")
        with self.assertRaisesRegex(api.InputError, r"(?s)rejects the drawn.*'size'.*--range"):
            api.check(made)
        (result,) = api.check(made, {"x": np.zeros(6, "f"), "size": [5, 5]})
        self.assertEqual(result.verdict, "error")

    def test_a_failure_to_load_is_still_the_backends(self):
        made = model(f"g (int32[n] seed) => (uint32[n] junk) {{ {REFUSED} }}")
        (result,) = api.check(made, options={"optimization_level": "none such"})
        self.assertEqual(result.verdict, "error")


if __name__ == "__main__":
    absltest.main()
