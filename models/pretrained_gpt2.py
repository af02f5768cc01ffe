"""distilbert/distilgpt2, at 16 tokens."""

import numpy as np
import transformers

from touchstone.authoring import Suite, Uniform, data_path

suite = Suite()

suite.torch(
    "distilgpt2",
    lambda: transformers.AutoModelForCausalLM.from_pretrained(data_path("config.json").parent),
    {"input_ids": Uniform(0, 50257, shape=[1, 16], dtype=np.int64)},
    outputs=["logits"],
    call=lambda model, input_ids: model(input_ids, use_cache=False).logits,
)
