"""HuggingFaceTB/SmolLM2-135M with its cache, in float32 and in 4 bits."""

import functools

import onnx

from models import decoders
from touchstone.authoring import Suite, data_path

suite = Suite()


@functools.cache
def exported() -> onnx.ModelProto:
    return decoders.pretrained(data_path("config.json").parent)


for name, graph in (("smollm2", exported), ("smollm2_q4", lambda: decoders.in_4_bits(exported()))):
    suite.onnx(name, graph, dims={"sequence_length": 8}, steps=2)
