"""Measures onnxruntime's STFT beside three other transforms, to show where its error comes from.

This is the evidence for Kokoro's known gap, whose frames have 20 samples.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from absl import app, flags

_SEED = flags.DEFINE_integer("seed", 0, "Seeds the frames.")

_LENGTHS = (20, 400)
_FRAMES = 50


def on_onnxruntime(frames: np.ndarray) -> np.ndarray:
    count, length = frames.shape
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        g (float[1, {frames.size}, 1] x) => (float[1, {count}, bins, 2] y)
        <int64 length = {{{length}}}> {{ y = STFT(x, length, , length) }}
    """)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    pairs: np.ndarray = session.run(None, {"x": frames.reshape(1, -1, 1)})[0]
    return pairs.view(np.complex64).reshape(count, -1)


def bluestein(frames: np.ndarray, angle_type: type[np.floating]) -> np.ndarray:
    """The one-sided transform as a convolution with a chirp, in float32 but for its angles."""
    length = frames.shape[1]
    steps = np.arange(length, dtype=angle_type)
    chirp = np.exp(-1j * (angle_type(np.pi) * steps * steps / length)).astype(np.complex64)
    kernel = np.zeros(1 << (2 * length - 2).bit_length(), np.complex64)
    offsets = np.arange(1 - length, length)
    kernel[offsets] = chirp[abs(offsets)].conj()
    convolved = np.fft.ifft(np.fft.fft(frames * chirp, kernel.size) * np.fft.fft(kernel))
    bins = length // 2 + 1
    return np.asarray(chirp[:bins] * convolved[:, :bins])


_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "onnxruntime": on_onnxruntime,
    "Bluestein, float32 angles": lambda frames: bluestein(frames, np.float32),
    "Bluestein, exact angles": lambda frames: bluestein(frames, np.float64),
    "torch's FFT": lambda frames: torch.fft.rfft(torch.from_numpy(frames)).numpy(),
}


def main(argv: Sequence[str]) -> None:
    rng = np.random.default_rng(_SEED.value)
    print("| Length", *_TRANSFORMS, sep=" | ", end=" |\n")
    print("|---" * (len(_TRANSFORMS) + 1) + "|")
    for length in _LENGTHS:
        frames = rng.standard_normal((_FRAMES, length), np.float32)
        right = np.fft.rfft(frames.astype(np.float64))
        unit = np.finfo(np.float32).eps * abs(frames).sum(axis=1, keepdims=True)
        worst = ((abs(each(frames) - right) / unit).max() for each in _TRANSFORMS.values())
        print(f"| {length}", *(f"{error:.1f}" for error in worst), sep=" | ", end=" |\n")


if __name__ == "__main__":
    app.run(main)
