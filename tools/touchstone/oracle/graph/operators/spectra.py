"""The short-time Fourier transform."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from touchstone.numerics.floats import finite, precision
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Call, Steps


def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
    call: Call,
    step: Steps,
) -> Tensor:
    if signal.ndim == 2:  # The spec wants a last axis of 1, which torch's exporter leaves out.
        signal = signal[..., None]
    require_defined(signal.ndim == 3 and signal.shape[2] in (1, 2), "it is no batch of signals")
    require_defined(frame_step.item() > 0, "frame_step is not positive")
    if window is None:
        window = np.ones(signal.shape[1] if frame_length is None else frame_length.item())
    require_defined(
        frame_length is None or frame_length.item() == len(window),
        "frame_length is not the window's length",
    )
    pieces = sliding_window_view(signal, len(window), 1)[:, :: frame_step.item()]
    frames = step(Rounding.ARITHMETIC, np.multiply, pieces, window)
    # Every bin is a sum over its whole frame, and errs as a sum does, however small it comes out.
    deviation = precision(call.output_dtype).inner_epsilon * _uncancelled(frames) / 2
    bins = len(window) // 2 + 1 if onesided else len(window)
    spectra = step(Rounding.STATED, functools.partial(_transform, bins), frames, deviation)
    return np.asarray(step(Rounding.ARITHMETIC, np.positive, spectra))


def _transform(bins: int, frames: Tensor, deviation: Tensor) -> Tensor:
    del deviation
    parts = np.ascontiguousarray(frames.mT)
    spectra = np.fft.fft((parts.view(complex) if parts.shape[-1] == 2 else parts)[..., 0])
    pairs = np.stack([spectra.real[..., :bins], spectra.imag[..., :bins]], -1)
    # What symmetry makes 0 must be 0: a phase hangs on its sign, which would differ between CPUs.
    return np.where(np.abs(pairs) < 2**-52 * _uncancelled(frames), 0, pairs)


def _uncancelled(frames: Tensor) -> Tensor:
    return np.asarray(np.abs(finite(frames)).sum((2, 3), keepdims=True))
