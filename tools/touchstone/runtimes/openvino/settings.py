"""What a backend's options mean to OpenVINO, for the runtime and for a repro's script."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from touchstone.runtimes import options

_PRECISIONS: Mapping[str, Mapping[str, str]] = {
    # ACCURACY also stops OpenVINO from quantising activations for compressed weights.
    "float32": {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"},
    "bfloat16": {"INFERENCE_PRECISION_HINT": "bf16"},
    "float16": {"INFERENCE_PRECISION_HINT": "f16"},
    "default": {},
}


# These hand the work to the devices that follow a colon, as in HETERO:GPU,CPU.
_VIRTUAL_DEVICES = ("AUTO", "BATCH", "HETERO", "MULTI")


def real_devices(device: str) -> list[str]:
    """The real devices that a name asks for. AUTO alone names none, and `-GPU` leaves one out."""
    kind, _, listed = device.partition(":")
    if kind not in _VIRTUAL_DEVICES:
        return [device]
    return [name.partition("(")[0] for name in listed.split(",") if name and name[0] != "-"]


def of(given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The device, and the properties for `compile_model`."""
    chosen = options.read(
        given, device="CPU", precision=tuple(_PRECISIONS), threads=1, snippets=True, config={}
    )
    config: dict[str, Any] = {**_PRECISIONS[chosen["precision"]]}
    if chosen["device"] == "CPU":
        config["INFERENCE_NUM_THREADS"] = chosen["threads"]
        config["ENABLE_CPU_PINNING"] = False  # Else tests side by side would share the first core.
    if not chosen["snippets"]:
        config["SNIPPETS_MODE"] = "DISABLE"
    return chosen["device"], {**config, **chosen["config"]}
