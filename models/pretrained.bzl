"""The pretrained models' files. Nothing is downloaded until `--config=pretrained` asks for one."""

load("//third_party:repositories.bzl", "hugging_face_files")

def pretrained_repositories():
    """Declares a repository for each model, such as `@minilm`."""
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
        name = "resnet18",
        repo = "timm/resnet18.a1_in1k",
        revision = "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        files = {
            "model.safetensors": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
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
    hugging_face_files(
        name = "smollm2",
        repo = "HuggingFaceTB/SmolLM2-135M",
        revision = "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
        files = {
            "config.json": "1d556eab73b69c7f11f64c557a2f9c6f440bd4c6b89bb2584a6b498c92603843",
            "model.safetensors": "80521b40281d6ce74e35c9282c22539e75aa0ac8578892b2a59955ef78d55da1",
        },
    )
    hugging_face_files(
        name = "piper",
        repo = "rhasspy/piper-voices",
        revision = "787e2bde51f316fdd6727dbe37b765f37c766413",
        files = {
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx": "6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22",
        },
    )
    hugging_face_files(
        name = "kokoro",
        repo = "onnx-community/Kokoro-82M-v1.0-ONNX",
        revision = "1939ad2a8e416c0acfeecc08a694d14ef25f2231",
        files = {
            "onnx/model.onnx": "8fbea51ea711f2af382e88c833d9e288c6dc82ce5e98421ea61c058ce21a34cb",
        },
    )
