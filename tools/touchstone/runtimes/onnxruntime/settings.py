"""What a backend's options mean to onnxruntime, for the runtime and for its description."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_CUDA = "CUDAExecutionProvider"


def providers_of(options: Mapping[str, Any]) -> list[str]:
    providers = options.get("providers", ["CPUExecutionProvider"])
    return [providers] if isinstance(providers, str) else list(providers)


def needs_cuda(options: Mapping[str, Any]) -> bool:
    return any(name in (_CUDA, "TensorrtExecutionProvider") for name in providers_of(options))


def uses_tf32(options: Mapping[str, Any]) -> bool:
    """The CUDA provider does unless it is told not to."""
    if _CUDA not in providers_of(options):
        return False
    setting = options.get("provider_options", {}).get(_CUDA, {}).get("use_tf32", 1)
    return str(setting).lower() not in ("0", "false")
