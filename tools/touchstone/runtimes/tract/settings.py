"""What a backend's options mean to tract, for the runtime and for a repro's script."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from touchstone.runtimes import options

# Its only switches on a CPU. Each is for one special kernel, and is read whenever it is needed.
KERNELS = ("DIRECT_SPATIAL", "DEPTHWISE_DECONV")


def of(given: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """The environment's variables, and the transforms to apply to the model."""
    chosen = options.read(given, disabled_kernels=[], transforms=[])
    off = chosen["disabled_kernels"]
    variables = {f"TRACT_DISABLE_{name}": str(int(name in off)) for name in (*KERNELS, *off)}
    return variables, chosen["transforms"]
