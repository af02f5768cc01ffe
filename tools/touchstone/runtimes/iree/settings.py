"""What a backend's options mean to IREE, for the runtime and for a repro's script."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from touchstone.runtimes import options

LEVELS = ("O0", "O1", "O2", "O3")
# Flags that can be set to false, without their `--iree-`.
PASSES = (
    "llvmcpu-reassociate-fp-reductions",
    "opt-const-eval",
    "opt-const-expr-hoisting",
    "opt-data-tiling",
    "opt-outer-dim-concat",
    "opt-strip-assertions",
    "dispatch-creation-enable-aggressive-fusion",
)
_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-disable-threading",
)


def of(given: Mapping[str, Any]) -> tuple[list[str], str]:
    """The compiler's flags, and the runtime's driver."""
    chosen = options.read(
        given,
        opt_level=LEVELS[::-1],
        disabled_passes=[],
        flags=[],
        driver="local-sync",
    )
    flags = [*_FLAGS, f"--iree-opt-level={chosen['opt_level']}"]
    flags += [f"--iree-{name}=false" for name in chosen["disabled_passes"]]
    # The compiler refuses a flag that is given twice, so the user's takes the place of ours.
    theirs = {flag.partition("=")[0] for flag in chosen["flags"]}
    ours = [flag for flag in flags if flag.partition("=")[0] not in theirs]
    return [*ours, *chosen["flags"]], chosen["driver"]
