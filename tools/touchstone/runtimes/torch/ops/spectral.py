"""Fourier transforms and their windows. A complex number is a pair along the last axis."""

import math

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import rounded_once
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import axis_of, torch_dtype


@operator("DFT", 17, 20)
@rounded_once
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    dim = axis_of(-2 if axis is None else int(axis), x.ndim)
    length = None if dft_length is None else int(dft_length)
    if x.numel() == 0:
        raise Unsupported("torch cannot transform an empty tensor")
    signal = x[..., 0] if x.shape[-1] == 1 else torch.complex(*x.unbind(-1))
    if inverse and onesided:
        real: Tensor = torch.fft.irfft(signal, length, dim)
        return real.unsqueeze(-1)
    transform = torch.fft.ifft if inverse else torch.fft.rfft if onesided else torch.fft.fft
    return torch.view_as_real(transform(signal, length, dim).resolve_conj())


@operator("STFT", 17, 17)
@rounded_once
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    if signal.ndim == 2:  # As torch exports a real signal.
        signal = signal.unsqueeze(-1)
    if window is None:
        window = signal.new_ones(signal.shape[1] if frame_length is None else int(frame_length))
    frames = signal.unfold(1, len(window), int(frame_step)) * window
    spectra = dft(frames.mT, inverse=0, onesided=0)
    return spectra[:, :, : len(window) // 2 + 1] if onesided else spectra


def _cosine_window(size: Tensor, periodic: int, elem_type: int, *coefficients: float) -> Tensor:
    period = int(size) if periodic else int(size) - 1
    phase = torch.arange(int(size), dtype=torch.float64) * 2 * math.pi / period
    terms = [coefficient * (k * phase).cos() for k, coefficient in enumerate(coefficients)]
    return torch.stack(terms).sum(0).to(torch_dtype(elem_type))


@operator("HannWindow", 17, 17)
def hann_window(size: Tensor, *, output_datatype: int, periodic: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow", 17, 29)
def hamming_window(
    size: Tensor,
    *,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
    output_datatype: int,
    periodic: int,
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow", 17, 17)
def blackman_window(size: Tensor, *, output_datatype: int, periodic: int) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)
