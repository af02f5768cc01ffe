"""The three originals of the conversions benchmark, and inputs for them."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch
import transformers
from torch import nn

from models import decoders
from touchstone.authoring.torch import exporters
from touchstone.numerics.values import Values

_TOKENS = 16
_PIXELS = 128
_DECODER_LAYERS = 3
_VOCABULARY = 8192


@dataclasses.dataclass(frozen=True)
class Original:
    """A model to convert.

    Attributes:
        family: What onnxruntime's transformer optimiser calls it, if that can fuse it.
        loud: The nodes that really overflow float16, and so are left out of a healthy conversion.
    """

    name: str
    build: Callable[[], onnx.ModelProto]
    draw: Callable[[np.random.Generator], Values]
    family: str | None = None
    loud: tuple[str, ...] = ()


def minilm(path: Path) -> Original:
    def draw(rng: np.random.Generator) -> Values:
        ids = rng.integers(1000, 30522, (2, _TOKENS))
        mask = np.ones_like(ids)
        mask[1, -4:] = 0
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}

    return Original("MiniLM", lambda: onnx.load(path), draw, "bert")


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = _convolution(before, after, 3, stride)
        self.conv2, self.bn2 = _convolution(after, after, 3, 1)
        self.downsample = nn.Sequential(*_convolution(before, after, 1, 2) if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return torch.relu(inner + self.downsample(x))


class _ResNet18(nn.Module):
    """With the names that timm's weights have."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_Block(max(width // 2, 64), width), _Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: torch.Tensor = self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))
        return logits


def _convolution(before: int, after: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)


def resnet18(weights: Path) -> Original:
    def build() -> onnx.ModelProto:
        module = _ResNet18().eval()
        module.load_state_dict(safetensors.torch.load_file(weights))
        with tempfile.TemporaryDirectory() as folder, exporters.quiet():
            torch.onnx.export(
                module,
                (torch.zeros(1, 3, _PIXELS, _PIXELS),),
                str(path := Path(folder, "model.onnx")),
                input_names=["image"],
                output_names=["logits"],
                opset_version=17,
                dynamo=False,
            )
            return onnx.load(path)

    def draw(rng: np.random.Generator) -> Values:
        """Noise whose spectrum falls as a photograph's does."""
        frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_PIXELS)] * 2)) + 1 / _PIXELS
        image = np.fft.ifft2(np.fft.fft2(rng.normal(size=(1, 3, _PIXELS, _PIXELS))) / frequencies)
        return {"image": np.clip(image.real / image.real.std(), -2.5, 2.5).astype(np.float32)}

    return Original("ResNet-18", build, draw)


def decoder(folder: Path) -> Original:
    """SmolLM2-135M, cut down to its first layers and its commonest tokens."""
    config = transformers.AutoConfig.from_pretrained(folder)

    def build() -> onnx.ModelProto:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            num_hidden_layers=_DECODER_LAYERS,
        )
        model.resize_token_embeddings(_VOCABULARY)
        return decoders.export(model)

    def draw(rng: np.random.Generator) -> Values:
        ids = rng.integers(_VOCABULARY, size=(1, _TOKENS))
        width = config.hidden_size // config.num_attention_heads
        empty = np.zeros((1, config.num_key_value_heads, 0, width), np.float32)
        slots = (f"{layer}.{half}" for layer in range(_DECODER_LAYERS) for half in ("key", "value"))
        return {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(_TOKENS)[None],
            **{f"past_key_values.{slot}": empty for slot in slots},
        }

    norm = tuple(f"/model/model/norm/{name}" for name in ("Pow", "ReduceMean", "Add", "Sqrt"))
    return Original("decoder", build, draw, loud=norm)
