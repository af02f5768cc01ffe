"""Every suite. An entry here gives it models, goldens, a lock and a test on each backend."""

load("//tools:defs.bzl", "onnx_file_suite", "onnx_suite", "torch_suite")

_NN_FAMILIES = [
    "activation",
    "convolution",
    "distance",
    "dropout",
    "linear",
    "loss",
    "normalization",
    "padding",
    "pooling",
    "recurrent",
    "shuffle",
    "sparse",
    "transformer",
    "utils",
    "vision",
]

_PRETRAINED = {"case_timeout": 300, "tags": ["pretrained"]}
_TRANSFORMERS = _PRETRAINED | {"environment": "@touchstone_pretrained//:environment"}
_CONVERTERS = _PRETRAINED | {"environment": "@touchstone_converters//:environment"}

# These take minutes each, so CI leaves them out.
_SLOW = {"case_timeout": 900, "tags": ["pretrained", "slow"]}
_MINILM = "@minilm//:onnx/model.onnx"
_16_TOKENS = _PRETRAINED | {"shapes": {"batch_size": "1", "sequence_length": "16"}}

_FROM_THE_TABLE = {"deps": [":architecture_table"], "environment": _TRANSFORMERS["environment"]}

# An engine that compiles each model would take an hour over all of them.
TEN_ARCHITECTURES = [torch_suite("architectures", tags = ["architectures"], **_FROM_THE_TABLE)]

ARCHITECTURES = TEN_ARCHITECTURES + [
    torch_suite("architectures_more", chunks = 4, tags = ["architectures", "more_architectures"], **_FROM_THE_TABLE),
]

SUITES = ARCHITECTURES + [
    onnx_suite("first_onnx"),
    torch_suite("first_torch"),
    onnx_suite("onnx_node", chunks = 2),
    onnx_suite("classical"),
    onnx_suite("fused"),
    onnx_suite("hunted"),
    onnx_suite("hunted_quantized"),
    onnx_suite("hunted_arm", tags = ["manual"]),  # For emulated CPUs.
    onnx_suite("quantized"),
    onnx_suite("random_nodes"),
    onnx_suite("regressions"),
    onnx_suite("engine_regressions"),
    torch_suite("engine_regressions_torch"),
    torch_suite("exporter_regressions"),
    onnx_file_suite("minilm", _MINILM, **_16_TOKENS),
    onnx_file_suite(
        "minilm_int8",
        "@minilm//:onnx/model_quantized.onnx",
        weak = "One tipped quantiser moves every output, so the sharp check is the replay.",
        **_16_TOKENS
    ),
    onnx_suite("classical_sklearn", **_CONVERTERS),
    onnx_suite("fused_minilm", data = [_MINILM], **_CONVERTERS),
    onnx_suite("quantized_minilm", data = [_MINILM], **_CONVERTERS),
    onnx_suite("pretrained_smollm2", data = ["@smollm2//:files"], deps = [":decoders"], **(_CONVERTERS | _SLOW)),
    onnx_suite("pretrained_piper", data = ["@piper//:files"], **_SLOW),
    onnx_suite("pretrained_kokoro", data = ["@kokoro//:files"], **_SLOW),
    torch_suite("pretrained_gpt2", data = ["@distilgpt2//:files"], **_TRANSFORMERS),
    torch_suite("pretrained_resnet", data = ["@resnet50//:files"], **_TRANSFORMERS),
] + [
    torch_suite("nn_" + family, deps = [":nn_common"])
    for family in _NN_FAMILIES
] + [
    onnx_suite("operator_versions_" + family, deps = [":operator_versions_common"])
    for family in ("control", "layers", "math", "resampling", "tensors")
]

# What other repositories can test their backends on, since it downloads no model.
CORPUS = [suite for suite in SUITES if not suite.tags]

# Converting the architectures for PopART would cost more than testing them does.
FOR_POPART = [suite for suite in SUITES if suite not in ARCHITECTURES]
