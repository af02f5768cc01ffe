"""Every architecture in the corpus, by the name of its case."""

import functools

from models.architecture_builder import Architecture
from touchstone.authoring import exports_fewer_sizes, exports_wrong_values

_Decoder = functools.partial(Architecture, decodes=True)
_FROM_ZERO = {"weak": "The state starts at zero, so nothing shows how the first token decays it."}
# These loop over their tokens in Python, which torch.export can only unroll.
_Recurrent = functools.partial(
    Architecture, fixed={"tokens": 5}, options=_FROM_ZERO | {"dims": {"batch": 3}}
)

_SPEECH = {"conv_dim": [16] * 3, "conv_kernel": [10, 8, 8], "conv_stride": [8, 6, 4]}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
_FOUR_STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
_HEADS = {"num_attention_heads": [1, 1, 2, 2], "sr_ratios": [2, 2, 1, 1]}
_PYRAMID = _FOUR_STAGES | _HEADS | {"image_size": 64}  # The last stage needs more than one pixel.
_SWIN = {"embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4, "patch_size": 4}
_RESNET = _FOUR_STAGES | {"model_type": "resnet", "out_indices": [2]}
_LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
_LATENT |= {"v_head_dim": 8, "num_key_value_heads": 4}
_LOCAL_AND_GLOBAL = {"layer_types": ["sliding_attention", "full_attention"]}
_MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_chunk_size": 4}

_WHOLE_CHUNKS = exports_fewer_sizes(
    "(?i)reshape|invalid for input|guard|assert",
    "torch.export keeps one side of `if pad_size > 0`, so the tokens must fill whole chunks.",
)
_CHUNKED = {"gaps": {"dynamo": _WHOLE_CHUNKS, "pt2": _WHOLE_CHUNKS}}
_MASKED_ROWS = exports_wrong_values(
    "input set 0: 792 of 3168 elements differ",
    "The exporter's attention does not give zeros, as torch does, for a padded token whose window "
    "holds only padding.",
)

IN_THE_MAIN_JOB = {
    *("modernbert", "llama", "mixtral", "mamba", "bart"),
    *("wav2vec2", "convnext", "yolos", "segformer", "clip"),
}

TABLE = {
    # Text encoders.
    "albert": Architecture("AlbertForMaskedLM"),
    "bert": Architecture("BertForMaskedLM"),
    "convbert": Architecture("ConvBertModel"),
    "deberta": Architecture(
        "DebertaModel", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}
    ),
    "deberta_v2": Architecture(
        "DebertaV2Model",
        {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8},
    ),
    "distilbert": Architecture("DistilBertForQuestionAnswering"),
    "electra": Architecture("ElectraForPreTraining"),
    "ernie": Architecture("ErnieModel"),
    "esm": Architecture(
        "EsmModel", {"vocab_size": 33, "pad_token_id": 1, "position_embedding_type": "rotary"}
    ),
    "eurobert": Architecture("EuroBertModel"),
    "layoutlm": Architecture("LayoutLMModel"),
    "megatron_bert": Architecture("MegatronBertModel"),
    "mobilebert": Architecture(
        "MobileBertModel", {"intra_bottleneck_size": 16, "num_feedforward_networks": 2}
    ),
    "modernbert": Architecture(
        "ModernBertForMaskedLM",
        {"cls_token_id": 1, "sep_token_id": 2},
        options={"gaps": {"dynamo": _MASKED_ROWS}},
    ),
    "mpnet": Architecture("MPNetModel"),
    "nomic_bert": Architecture("NomicBertModel"),
    "roberta": Architecture("RobertaForSequenceClassification"),
    "roformer": Architecture("RoFormerModel"),
    "squeezebert": Architecture("SqueezeBertModel", {"embedding_size": 32}),
    "xlm_roberta": Architecture("XLMRobertaForTokenClassification"),
    "big_bird": Architecture(
        "BigBirdModel", {"attention_type": "original_full", "sep_token_id": 2}
    ),
    "flaubert": Architecture("FlaubertModel"),
    "rembert": Architecture("RemBertModel", {"input_embedding_size": 16}),
    # Decoders.
    "biogpt": _Decoder("BioGptForCausalLM"),
    "bloom": _Decoder("BloomForCausalLM"),
    "codegen": _Decoder("CodeGenForCausalLM"),
    "cohere": _Decoder("CohereForCausalLM"),
    "falcon": _Decoder("FalconForCausalLM"),
    "gemma": _Decoder("GemmaForCausalLM"),
    "gemma2": _Decoder("Gemma2ForCausalLM", {"query_pre_attn_scalar": 8}),
    "gemma3": _Decoder("Gemma3ForCausalLM", _LOCAL_AND_GLOBAL | {"query_pre_attn_scalar": 8}),
    "glm4": _Decoder("Glm4ForCausalLM"),
    "gpt2": _Decoder("GPT2LMHeadModel"),
    "gpt_bigcode": _Decoder("GPTBigCodeForCausalLM"),
    "gpt_neox": _Decoder("GPTNeoXForCausalLM"),
    "gptj": _Decoder("GPTJForCausalLM"),
    "granite": _Decoder("GraniteForCausalLM"),
    "llama": _Decoder("LlamaForCausalLM"),
    "mistral": _Decoder("MistralForCausalLM"),
    "olmo2": _Decoder("Olmo2ForCausalLM"),
    "opt": _Decoder("OPTForCausalLM"),
    "phi": _Decoder("PhiForCausalLM"),
    "phi3": _Decoder("Phi3ForCausalLM"),
    "qwen2": _Decoder("Qwen2ForCausalLM"),
    "qwen3": _Decoder("Qwen3ForCausalLM"),
    "stablelm": _Decoder("StableLmForCausalLM"),
    "starcoder2": _Decoder("Starcoder2ForCausalLM"),
    "gpt_neo": _Decoder(
        "GPTNeoForCausalLM", {"attention_types": [[["global", "local"], 1]], "window_size": 4}
    ),
    "mpt": _Decoder("MptForCausalLM", {"use_cache": True}),
    "smollm3": _Decoder("SmolLM3ForCausalLM", {"no_rope_layer_interval": 2}),
    "xglm": _Decoder("XGLMForCausalLM"),
    # Mixtures of experts.
    "deepseek_v3": _Decoder(
        "DeepseekV3ForCausalLM", _LATENT | {"n_group": 4, "topk_group": 2, "n_routed_experts": 16}
    ),
    "gpt_oss": _Decoder(
        "GptOssForCausalLM", options={"weak": "Its softmax undoes the maximum that it subtracts."}
    ),
    "granitemoe": _Decoder("GraniteMoeForCausalLM"),
    "mixtral": _Decoder("MixtralForCausalLM"),
    "olmoe": _Decoder("OlmoeForCausalLM"),
    "qwen3_moe": _Decoder("Qwen3MoeForCausalLM"),
    "qwen2_moe": _Decoder("Qwen2MoeForCausalLM"),
    # State-space models, and hybrids of those with attention.
    "bamba": Architecture(
        "BambaForCausalLM", _MAMBA2 | {"attn_layer_indices": [1]}, options=_CHUNKED
    ),
    "falcon_mamba": _Recurrent("FalconMambaForCausalLM"),
    "lfm2": Architecture("Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"]}),
    "mamba": _Recurrent("MambaForCausalLM"),
    "mamba2": Architecture(
        "Mamba2ForCausalLM",
        {"num_heads": 8, "chunk_size": 4},
        options=_FROM_ZERO | {"dims": {"batch": 3, "tokens": 8}},
    ),
    "rwkv": _Recurrent("RwkvForCausalLM", {"attention_hidden_size": 32}),
    # Encoders with decoders.
    "bart": Architecture("BartForConditionalGeneration"),
    "blenderbot": Architecture("BlenderbotForConditionalGeneration"),
    "m2m_100": Architecture("M2M100ForConditionalGeneration"),
    "marian": Architecture("MarianMTModel"),
    "mbart": Architecture("MBartForConditionalGeneration"),
    "mt5": Architecture("MT5ForConditionalGeneration"),
    "pegasus": Architecture("PegasusForConditionalGeneration"),
    "t5": Architecture("T5ForConditionalGeneration"),
    "plbart": Architecture("PLBartForConditionalGeneration"),
    "umt5": Architecture("UMT5ForConditionalGeneration"),
    # Speech.
    "ast": Architecture(
        "ASTForAudioClassification",
        {"max_length": 24, "num_mel_bins": 16, "frequency_stride": 4, "time_stride": 4},
    ),
    "data2vec_audio": Architecture("Data2VecAudioForCTC", _SPEECH | {"num_conv_pos_embeddings": 2}),
    "hubert": Architecture("HubertForCTC", _SPEECH),
    "moonshine": Architecture("MoonshineForConditionalGeneration"),
    "sew": Architecture("SEWForCTC", _SPEECH),
    "unispeech": Architecture("UniSpeechForCTC", _SPEECH),
    "wav2vec2": Architecture("Wav2Vec2ForCTC", _SPEECH),
    "wav2vec2_conformer": Architecture("Wav2Vec2ConformerForCTC", _SPEECH | {"vocab_size": 32}),
    "wavlm": Architecture("WavLMForCTC", _SPEECH),
    "whisper": Architecture("WhisperForConditionalGeneration"),
    "unispeech_sat": Architecture("UniSpeechSatForCTC", _SPEECH),
    "wav2vec2_bert": Architecture(
        "Wav2Vec2BertModel", {"feature_projection_input_dim": 16, "conv_depthwise_kernel_size": 5}
    ),
    # Images and video.
    "beit": Architecture("BeitModel", {"use_relative_position_bias": True}),
    "bit": Architecture("BitModel", {"hidden_sizes": [32, 32], "depths": [1, 1], "num_groups": 4}),
    "convnext": Architecture("ConvNextModel", _STAGES | {"num_stages": 2, "patch_size": 4}),
    "convnextv2": Architecture("ConvNextV2Model", _STAGES | {"num_stages": 2, "patch_size": 4}),
    "deit": Architecture("DeiTModel"),
    "dinov2": Architecture("Dinov2Model"),
    "focalnet": Architecture("FocalNetModel", _STAGES | {"embed_dim": 8, "patch_size": 4}),
    "ijepa": Architecture("IJepaModel"),
    "mobilenet_v1": Architecture("MobileNetV1Model", {"depth_multiplier": 0.03}),
    "mobilenet_v2": Architecture(
        "MobileNetV2Model", {"depth_multiplier": 0.1, "finegrained_output": False}
    ),
    "poolformer": Architecture("PoolFormerModel", _FOUR_STAGES | {"image_size": 64}),
    "regnet": Architecture("RegNetModel", _STAGES | {"groups_width": 4}),
    "resnet": Architecture("ResNetModel", _STAGES),
    "swin": Architecture("SwinModel", _SWIN),
    "swinv2": Architecture("Swinv2Model", _SWIN),
    "timesformer": Architecture("TimesformerModel"),
    "videomae": Architecture("VideoMAEModel"),
    "vit": Architecture("ViTModel"),
    "cvt": Architecture(
        "CvtModel",
        {"embed_dim": [8, 8, 16], "num_heads": [1, 2, 2], "depth": [1, 2, 3], "image_size": 64},
    ),
    "dinov3_vit": Architecture("DINOv3ViTModel"),
    "mobilevit": Architecture(
        "MobileViTModel",
        {
            "hidden_sizes": [16, 16, 16],
            "neck_hidden_sizes": [8, 8, 16, 16, 16, 16, 16],
            "patch_size": 2,
            "image_size": 128,
        },
        options={
            "weak": "Its depth is fixed, and some early layers hardly reach its outputs.",
            "dims": {"batch": 2},
        },
    ),
    "pvt_v2": Architecture("PvtV2Model", _PYRAMID),
    "swiftformer": Architecture(
        "SwiftFormerModel",
        {"depths": [1, 2], "embed_dims": [8, 16], "downsamples": [True, True]},
        options={
            "weak": "Its attention takes a softmax along an axis of length 1.",
            "dims": {"batch": 3},
        },
    ),
    # Detection.
    "conditional_detr": Architecture(
        "ConditionalDetrForObjectDetection", {"backbone_config": _RESNET}
    ),
    "detr": Architecture("DetrForObjectDetection", {"backbone_config": _RESNET}),
    "table_transformer": Architecture(
        "TableTransformerForObjectDetection", {"backbone_config": _RESNET}
    ),
    "yolos": Architecture("YolosForObjectDetection", {"image_size": [32, 48]}),
    # Segmentation and depth.
    "dpt": Architecture(
        "DPTForDepthEstimation",
        {
            "backbone_out_indices": [0, 1],
            "neck_hidden_sizes": [8, 16],
            "reassemble_factors": [2, 1],
            "fusion_hidden_size": 8,
        },
    ),
    "glpn": Architecture("GLPNForDepthEstimation", _PYRAMID | {"decoder_hidden_size": 8}),
    "segformer": Architecture(
        "SegformerForSemanticSegmentation", _PYRAMID | {"decoder_hidden_size": 16}
    ),
    "upernet": Architecture(
        "UperNetForSemanticSegmentation",
        {
            "backbone_config": _FOUR_STAGES | {"out_indices": [1, 2, 3, 4]},
            "use_auxiliary_head": False,
            "pool_scales": [1],
        },
    ),
    "depth_anything": Architecture(
        "DepthAnythingForDepthEstimation",
        {
            "backbone_config": {"out_indices": [1, 2], "reshape_hidden_states": False},
            "reassemble_hidden_size": 32,
            "neck_hidden_sizes": [8, 16],
            "reassemble_factors": [2, 1],
            "fusion_hidden_size": 8,
            "head_hidden_size": 8,
        },
    ),
    # Text with images.
    "blip": Architecture("BlipForImageTextRetrieval", {"image_text_hidden_size": 16}),
    "chinese_clip": Architecture("ChineseCLIPModel"),
    "clip": Architecture("CLIPModel"),
    "clipseg": Architecture(
        "CLIPSegForImageSegmentation",
        {"extract_layers": [0, 1], "reduce_dim": 16},
        fixed={"batch": 2},
    ),
    "owlvit": Architecture("OwlViTModel"),
    "siglip": Architecture("SiglipModel"),
    "altclip": Architecture("AltCLIPModel", {"text_config": {"project_dim": 32}}),
    "owlv2": Architecture("Owlv2Model"),
}
