"""The pretrained models' files. Nothing is downloaded until `--config=pretrained` asks for one."""

load("//third_party:repositories.bzl", "hugging_face_files")

def pretrained_repositories():
    """Declares `@minilm`, `@distilgpt2` and `@resnet50`."""
    hugging_face_files(
        name = "minilm",
        repo = "Xenova/all-MiniLM-L6-v2",
        revision = "751bff37182d3f1213fa05d7196b954e230abad9",
        files = {
            "onnx/model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
            "onnx/model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
        },
    )
    hugging_face_files(
        name = "distilgpt2",
        repo = "distilbert/distilgpt2",
        revision = "2290a62682d06624634c1f46a6ad5be0f47f38aa",
        files = {
            "config.json": "4ec5947c1d59fee6212cdf3b0ec1a53eac02092554c5ff0a733488cbd2c64f3a",
            "model.safetensors": "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b",
        },
    )
    hugging_face_files(
        name = "resnet50",
        repo = "microsoft/resnet-50",
        revision = "34c2154c194f829b11125337b98c8f5f9965ff19",
        files = {
            "config.json": "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
            "model.safetensors": "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
        },
    )
