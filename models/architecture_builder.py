"""Builds one of transformers' architectures from its config: tiny, seeded, and with no download."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import transformers

from touchstone.authoring import Suite
from touchstone.authoring.torch import exporters, pretrained
from touchstone.numerics.operation import by_name

# The value of each setting, in any config that has it. Configs have many names for one thing.
_SMALL = by_name(
    {
        0: "pad_token_id pad_index",
        1: """bos_token_id decoder_start_token_id first_k_dense_replace n_group topk_group
            n_shared_experts n_groups mamba_n_groups""",
        2: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers
            num_decoder_layers num_encoder_layers encoder_num_hidden_layers
            decoder_num_hidden_layers num_key_value_heads num_experts_per_tok eos_token_id
            num_conv_pos_embedding_groups""",
        4: """num_attention_heads num_heads n_head n_heads attention_heads encoder_attention_heads
            decoder_attention_heads encoder_num_attention_heads decoder_num_attention_heads
            num_experts num_local_experts n_routed_experts sliding_window local_attention
            rotary_dim state_size mamba_d_state num_frames""",
        8: """head_dim d_kv patch_size num_mel_bins input_feat_per_channel num_queries
            num_detection_tokens num_conv_pos_embeddings""",
        16: "embedding_size projection_dim moe_intermediate_size max_source_positions",
        32: """hidden_size d_model n_embd dim emb_dim word_embed_proj_dim pooler_hidden_size
            pooler_output_size projection_size output_hidden_size image_size""",
        48: """intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim
            shared_expert_intermediate_size ffn_hidden_size dff""",
        64: "max_position_embeddings n_positions max_target_positions max_seq_len",
        99: "vocab_size decoder_vocab_size",
    }
)
_EVERYWHERE = {"image_size": _SMALL["image_size"], "experts_implementation": pretrained.EXPERTS}
# How far a bias, a norm's gain or a running statistic is moved from where training starts it.
_SPREAD = 0.2


@dataclasses.dataclass(frozen=True)
class Architecture:
    """One row of the table.

    Attributes:
        model: The name of its class in transformers.
        settings: What its config needs beyond the usual small sizes. A dict is for an inner config.
        decodes: Whether it also takes a step with its cache, and runs in float16 too.
        fixed: The dimensions that torch cannot leave open, with their sizes.
        options: For `Suite.torch`, such as the exporter's gaps.
    """

    model: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    decodes: bool = False
    fixed: Mapping[str, int] = dataclasses.field(default_factory=dict)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def config(self) -> Any:
        with exporters.quiet():
            usual = getattr(transformers, self.model).config_class()
            return _small(usual, _EVERYWHERE | dict(self.settings))

    def build(self) -> torch.nn.Module:
        with exporters.quiet():
            model: torch.nn.Module = getattr(transformers, self.model)(self.config())
        _draw_weights(model)
        return model


def suite_of(rows: Iterable[tuple[str, Architecture]]) -> Suite:
    suite = Suite()
    for name, row in rows:
        inputs = pretrained.inputs_for(getattr(transformers, row.model), row.config())
        inputs = pretrained.with_sizes(inputs, row.fixed)
        declare = functools.partial(suite.torch, name, row.build, inputs, **row.options)
        if row.decodes:
            declare(dims={"batch": 2, "tokens": 7}, steps=1, float16=True)
        else:
            declare(call=pretrained.caller(inputs))
    return suite


def _small(usual: Any, settings: Mapping[str, Any]) -> Any:
    """A config of the same class as `usual`, unless the settings name a `model_type`."""
    if kind := settings.get("model_type"):
        usual = transformers.CONFIG_MAPPING[kind]()
    sizes = {
        name: _SMALL[name]
        for name, value in vars(usual).items()
        if name in _SMALL and type(value) is int
    }
    inner = {
        name: _small(config, settings.get(name, {}))
        for name in usual.sub_configs
        if (config := getattr(usual, name)) is not None
    }
    return type(usual)(**{**sizes, **settings, **inner})


@torch.no_grad()
def _draw_weights(model: torch.nn.Module) -> None:
    """Keeps each layer's values near 1 in size, and makes every bias and gain count.

    transformers starts with weights so small that an activation is nearly linear, and with biases
    of 0 and gains of 1. A wrong GELU or a dropped bias would pass.
    """
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if weight.ndim < 2:
                # The last bits of a computed starting value depend on the CPU.
                weight.copy_(weight.bfloat16() + _SPREAD * torch.randn_like(weight))
            else:
                weight.normal_(0, 1 / math.sqrt(_fan_in(module, weight)))
        for name, statistic in module.named_buffers(recurse=False):
            if name in ("running_mean", "running_var"):
                statistic += _SPREAD * torch.rand_like(statistic)


def _fan_in(module: torch.nn.Module, weight: torch.Tensor) -> float:
    """How many inputs reach one output. After most convolutions, a ReLU drops half of them."""
    if isinstance(module, torch.nn.Embedding):
        return 1
    return weight[0].numel() / 2 if hasattr(module, "kernel_size") else weight.shape[-1]
