"""What a backend's options mean to onnxruntime, for the runtime and for its description."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_CUDA = "CUDAExecutionProvider"


def providers_of(options: Mapping[str, Any]) -> list[str]:
    providers = options.get("providers", ["CPUExecutionProvider"])
    return list(providers) if isinstance(providers, (list, tuple)) else [providers]


def options_for(provider: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """One provider's options. Malformed ones count as none here, and the runtime reports them."""
    given = options.get("provider_options")
    own = given.get(provider) if isinstance(given, Mapping) else None
    return dict(own) if isinstance(own, Mapping) else {}


def needs_cuda(options: Mapping[str, Any]) -> bool:
    return any(name in (_CUDA, "TensorrtExecutionProvider") for name in providers_of(options))


def uses_tf32(options: Mapping[str, Any]) -> bool:
    """Whether the CUDA provider is used with TF32, which is its default."""
    setting = options_for(_CUDA, options).get("use_tf32", 1)
    return _CUDA in providers_of(options) and str(setting).lower() not in ("0", "false")
