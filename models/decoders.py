"""Exports of transformers' decoders with their cache, under the names that optimum gives them."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

from touchstone.authoring.torch import caches, exporters

_OPSET = 18
_HALVES = ("key", "value")


class _Flat(torch.nn.Module):
    """Takes and returns the cache as plain tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        named = {f"cache.{i // 2}.{_HALVES[i % 2]}": tensor for i, tensor in enumerate(past)}
        cache = caches.joined(named)["cache"]
        result = self.model(tokens, attention_mask=mask, position_ids=positions, cache=cache)
        return result.logits, *caches.parts(cache).values()


def export(model: Any) -> onnx.ModelProto:
    """One graph for the prefill and for every step: the prefill's cache is empty."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = config.hidden_size // config.num_attention_heads
    slots = [f"{layer}.{half}" for layer in range(config.num_hidden_layers) for half in _HALVES]
    new, total = "sequence_length", "past_sequence_length + sequence_length"
    inputs = {
        "input_ids": {0: "batch_size", 1: new},
        "attention_mask": {0: "batch_size", 1: total},
        "position_ids": {0: "batch_size", 1: new},
        **{f"past_key_values.{s}": {0: "batch_size", 2: "past_sequence_length"} for s in slots},
    }
    outputs = {
        "logits": {0: "batch_size", 1: new},
        **{f"present.{slot}": {0: "batch_size", 2: total} for slot in slots},
    }
    mask = torch.ones(2, 7, dtype=torch.int64)
    mask[0, 0] = 0  # With no padding, transformers leaves the mask out of the trace.
    example = (
        torch.zeros(2, 3, dtype=torch.int64),
        mask,
        torch.arange(4, 7).repeat(2, 1),
        *(torch.zeros(2, heads, 4, width) for _ in slots),
    )
    with tempfile.TemporaryDirectory() as folder, exporters.quiet(), torch.no_grad():
        torch.onnx.export(
            _Flat(model).eval(),
            example,
            str(path := Path(folder, "model.onnx")),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
            opset_version=_OPSET,
            dynamo=False,
        )
        return onnx.load(path)


def pretrained(folder: Path) -> onnx.ModelProto:
    """The float32 export of the model whose `config.json` and weights are in `folder`."""
    return export(
        transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )
    )


def in_4_bits(model: onnx.ModelProto) -> onnx.ModelProto:
    """With each product's weights as MatMulNBits, as onnxruntime's quantiser writes them."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    with exporters.quiet():
        quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
        quantizer.process()
    quantized: onnx.ModelProto = quantizer.model.model
    return quantized
