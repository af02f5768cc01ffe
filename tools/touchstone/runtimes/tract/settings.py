"""What a backend's options mean to tract, for the runtime and for a repro's script."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from touchstone.runtimes import options
from touchstone.runtimes.errors import Failed

# tract's only switches on a CPU. Each is an environment variable that turns off one special kernel,
# and tract reads it whenever it is needed.
KERNELS = ("DIRECT_SPATIAL", "DEPTHWISE_DECONV")
# The last is off already, unless TRACT_ENABLE_BLOCKED_CONV is set.
_KNOWN = (*KERNELS, "BLOCKED_CONV")


def of(given: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """The environment's variables, and the transforms to apply to the model."""
    chosen = options.read(given, disabled_kernels=[], transforms=[])
    off = chosen["disabled_kernels"]
    for name in off:
        if name not in _KNOWN:
            raise Failed(
                f"unknown kernel {name!r} in disabled_kernels; the kernels are {[*_KNOWN]}"
            )
    variables = {f"TRACT_DISABLE_{name}": str(int(name in off)) for name in (*KERNELS, *off)}
    return variables, chosen["transforms"]
