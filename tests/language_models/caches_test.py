"""Modules of transformers that take or return a cache, with random weights."""

import contextlib
import copy
from pathlib import Path

import numpy as np
import torch
import transformers
from absl.testing import absltest
from transformers.integrations import executorch

from touchstone import api
from touchstone.cases.io import folder

BOTH = ["onnxruntime", "torch_export"]
IDS = torch.tensor([[1, 5, 9, 30, 7]])
SIZES = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3}
SOURCE = f"""import numpy as np, transformers
from touchstone.authoring import Draw, Suite, Uniform
suite = Suite()
suite.torch(
    "llama",
    lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**{SIZES})),
    {{
        "input_ids": Uniform(0, 40, shape=[1, 4], dtype=np.int64),
        "attention_mask": np.ones((1, 4), np.int64),
    }},
    torchscript_opset=17,
    steps=2,
)
"""


def llama():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).eval()


def second_turn(model):
    mask, cache = torch.ones(1, 7, dtype=int), model(IDS).cache
    return {"input_ids": IDS[:, :2], "attention_mask": mask, "cache": cache, "use_cache": True}


class CachesTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))

    def assert_pass(self, count, *arguments, **keywords):
        results = api.check(*arguments, backends=BOTH, **keywords)
        self.assertEqual([result.verdict for result in results], ["pass"] * count, results)

    def test_right_outputs_in_bfloat16_pass_and_a_wrong_attention_scale_fails(self):
        torch.manual_seed(0)
        sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128}
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
        config = transformers.LlamaConfig(**sizes, use_cache=False)
        model = transformers.LlamaForCausalLM(config).eval().bfloat16()
        inputs = {"input_ids": torch.randint(256, (2, 16))}
        with torch.no_grad():
            right = model(**inputs).logits
            faulty = copy.deepcopy(model)
            for layer in faulty.model.layers:
                layer.self_attn.scaling *= 1.05
            wrong = faulty(**inputs).logits
        api.assert_correct(model, inputs, actual=right)
        self.assertEqual(api.check(model, inputs, actual=wrong)[0].verdict, "mismatch")

    def test_steps_follow_what_the_module_generates(self):
        model = llama()
        api.golden(model, {"input_ids": IDS}, steps=3, out="golden")
        case = folder.read(Path("golden"))
        tokens = np.concatenate([each["input_ids"] for each in case.input_sets], 1)
        generated = model.generate(IDS, max_new_tokens=3, do_sample=False, eos_token_id=None)
        self.assertEqual(tokens.tolist(), generated.tolist())
        self.assertEqual(case.output_names, ("logits", "present.0.key", "present.0.value"))
        at_once = model(generated).logits[:, -1:].detach()
        np.testing.assert_allclose(case.answers[3].expected["logits"], at_once, atol=1e-4)
        self.assert_pass(2, "golden")

    def test_a_given_cache_is_used_and_left_as_it_was(self):
        inputs = second_turn(model := llama())
        api.golden(model, inputs, out="golden")
        self.assertEqual(inputs["cache"].get_seq_length(), 5)
        logits = folder.read(Path("golden")).answers[0].expected["logits"]
        np.testing.assert_allclose(logits, model(**inputs).logits.detach(), atol=1e-4)
        self.assert_pass(2, "golden")

    def test_a_source_with_both_exporters(self):
        Path("cases.py").write_text(SOURCE)
        self.assert_pass(4, "cases.py")

    def test_a_program_that_takes_a_cache(self):
        executorch.register_dynamic_cache_export_support()
        free = torch.export.Dim.DYNAMIC
        shapes = {"input_ids": {1: free}, "attention_mask": {1: free}, "use_cache": None}
        shapes["cache"] = [[{2: free}], [{2: free}]]
        program = torch.export.export(llama(), (), second_turn(llama()), dynamic_shapes=shapes)
        self.assert_pass(2, program, steps=2)

    def test_an_encoder_decoder(self):
        torch.manual_seed(0)
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        sizes["attn_implementation"] = "eager"  # Dynamo cannot convert its fused attention.
        model = transformers.T5ForConditionalGeneration(
            transformers.T5Config(vocab_size=40, **sizes)
        ).eval()
        inputs = {"input_ids": IDS, "decoder_input_ids": IDS[:, :2]}
        self.assert_pass(2, model, inputs | {"cache": model(**inputs).cache}, steps=1)

    def test_a_module_with_no_cache(self):
        with self.assertRaisesRegex(api.InputError, "the module returns none"):
            api.check(llama(), {"input_ids": IDS, "use_cache": False}, steps=1)


class OtherCachesTest(absltest.TestCase):
    def test_a_state_space_model_returns_its_states(self):
        torch.manual_seed(0)
        config = transformers.MambaConfig(vocab_size=40, hidden_size=16, num_hidden_layers=1)
        out = Path(self.create_tempdir())
        api.golden(transformers.MambaModel(config), {"input_ids": IDS, "use_cache": True}, out=out)
        self.assertIn("present.0.recurrent_state_0", folder.read(out).output_names)

    def test_steps_with_a_named_batch(self):
        text = SOURCE.replace("[1, 4]", '["batch", 4]').replace(
            "steps=2", 'steps=1, dims={"batch": 1}'
        )
        text = text.replace("np.ones((1, 4), np.int64)", 'Draw(shape=["batch", 4], dtype=np.int64)')
        source = self.create_tempfile(
            "source.py", text.replace("Draw(", "Uniform(1, 2, ")
        ).full_path
        self.assertEqual(api.check(source, cases="llama")[0].verdict, "pass")


if __name__ == "__main__":
    absltest.main()
