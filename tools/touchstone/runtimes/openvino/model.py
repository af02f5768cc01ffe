"""Compiles and runs a model on OpenVINO. docs/engines.md lists the options."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import openvino as ov

from touchstone.runtimes import errors, packing, protocol
from touchstone.runtimes.child import Request
from touchstone.runtimes.errors import Unavailable, Unsupported
from touchstone.runtimes.openvino import settings

if TYPE_CHECKING:
    from touchstone.numerics.values import Tensor, Value, Values

# OpenVINO's names for the types that numpy lacks.
_NARROW = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
    "u2": "uint2",
}
_LIMITS = re.compile(
    r"No conversion rule|[Uu]nsupported|(not|n't) support|supports only|[Oo]nly .*supported"
    r"|not implemented|(be|to|a|is not|only) [Cc]onstant"
)
_HEADERS = re.compile(r"\A(Exception from \S+\n)+")
# A model whose float input `x` is its output.
_NO_NODES = bytes.fromhex("0807 3a16 5a090a017812040a020801 62090a017812040a020801 4202100d")

_core = functools.cache(ov.Core)


def run(request: Request) -> list[Values]:
    device, config = settings.of(request.options)
    for name in settings.real_devices(device):
        if name != "CPU" and name not in _devices():
            raise Unavailable(f"OpenVINO finds no device {name}")
    try:
        compiled = _core().compile_model(_core().read_model(request.model), device, config)
        _require_precision(compiled, str(request.options.get("precision")))
        return [_infer(compiled, inputs, request) for inputs in request.input_sets]
    except RuntimeError as error:
        # A summary only lists the operators, unless it is of those that have no conversion.
        cause, _, summary = str(error).partition("\nSummary:\n")
        missing = re.search("No conversion rule.*", summary)
        raise errors.from_message(
            missing[0] if missing else _HEADERS.sub("", cause), _LIMITS
        ) from error


def warm_up() -> None:
    """Loads the plugin and the ONNX reader. To compile would start threads, which forks lack."""
    _core().get_versions("CPU")
    _core().read_model(_NO_NODES)


def _devices() -> set[str]:
    """Every name of the available devices. GPU.0 is also GPU, and a lone GPU is also GPU.0."""
    found = _core().available_devices
    return {name for each in found for name in (each, each.partition(".")[0], f"{each}.0")}


def _require_precision(compiled: ov.CompiledModel, asked: str) -> None:
    """Raises Unsupported if the device computes in another format than the one asked for.

    Otherwise a float32 run would be judged by the wide allowance of a 16-bit format.
    """
    if (wanted := {"bfloat16": ov.Type.bf16, "float16": ov.Type.f16}.get(asked)) is None:
        return
    hint = "INFERENCE_PRECISION_HINT"
    if hint in compiled.get_property("SUPPORTED_PROPERTIES"):
        used = [compiled.get_property(hint)]
    else:  # A virtual device has properties for each real one.
        used = [each.get(hint) for each in compiled.get_property("DEVICE_PROPERTIES").values()]
    for other in used or [None]:
        if other is None or other != wanted:
            name = "a format that it does not name" if other is None else other.get_type_name()
            raise Unsupported(f"on this device OpenVINO computes in {name}, not in {asked}")


def _infer(compiled: ov.CompiledModel, inputs: Values, request: Request) -> Values:
    infer = compiled.create_infer_request()
    for port, name in zip(compiled.inputs, _fed(compiled, inputs, request.model), strict=True):
        infer.set_tensor(port, _feed(inputs[name], port))
    infer.infer()
    return dict(zip(request.output_names, map(_fetch, infer.output_tensors), strict=True))


def _fed(compiled: ov.CompiledModel, inputs: Values, path: Path) -> list[str]:
    """The input's name for each port. A port can lose its name, and a folded input has no port."""
    if len(compiled.inputs) == len(inputs):
        return list(inputs)
    reader = ov.frontend.FrontEndManager().load_by_framework("onnx")
    real = {name for place in reader.load(path).get_inputs() for name in place.get_names()}
    for name in inputs.keys() - real:
        raise Unsupported(
            f"OpenVINO takes the input {name!r} as a constant, since it has a default"
        )
    known = ({*port.names, port.get_node().get_friendly_name()} for port in compiled.inputs)
    return [name for names in known for name in inputs if name in names]


def _feed(value: Value, port: ov.ConstOutput) -> ov.Tensor:
    if not isinstance(value, np.ndarray):
        raise Unsupported("OpenVINO takes only tensors as inputs")
    if value.dtype.kind == "O":
        return ov.Tensor(value.astype(str))
    if protocol.is_numpy(protocol.name_of(value.dtype)):
        return ov.Tensor(value)
    tensor = ov.Tensor(port.element_type, list(value.shape))
    _bytes(tensor)[:] = np.frombuffer(packing.pack(value), np.uint8)
    return tensor


def _fetch(tensor: ov.Tensor) -> Tensor:
    if tensor.element_type == ov.Type.string:
        return np.array(tensor.str_data, object)
    if name := _NARROW.get(tensor.element_type.get_type_name()):
        return packing.unpack(_bytes(tensor).tobytes(), name, list(tensor.shape))
    return np.array(tensor.data)


def _bytes(tensor: ov.Tensor) -> Tensor:
    return np.asarray(tensor.data).reshape(-1).view(np.uint8)
