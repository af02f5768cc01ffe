"""Runs a model in a PopART session. docs/popart.md lists the options."""

from __future__ import annotations

import gc
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import popart

from touchstone.runtimes.child import Request
from touchstone.runtimes.errors import Unsupported

if TYPE_CHECKING:
    from touchstone.numerics.values import Values

_IPU_MODEL_KEYS = {"ipus": "numIPUs", "tiles": "tilesPerIPU", "ipu_version": "ipuVersion"}
_OPTIONS = {*_IPU_MODEL_KEYS, "device", "outlining", "debug_info", "debug_format", "builder"}
_REFUSALS = (
    "No class for",
    "the ONNX spec stipulates",
    "Could not find domain and version",
    "Encountered ONNX opset version",
    "Could not create opx",
    "nothing to compute",
    "Unrecognised resize",
    "Out of memory",
    "[Uu]nsupported",
    "not support",
    "only supports",
    "not yet been implemented",
    "must be (unset or|set to 0|the same for)",
    "Please enable pattern",
    "Trying to get data as incorrect type",
    "'Repeats' tensor .* has invalid value",
    "(rank must be greater than|requires X to have a rank)",
)


def run(request: Request) -> list[Values]:
    options = request.options
    for key in options.keys() - _OPTIONS:
        raise ValueError(f"unknown option {key!r}; the options are {sorted(_OPTIONS)}")
    if "debug_info" in options:
        popart.initializePoplarDebugInfo(options["debug_info"], options.get("debug_format", "json"))
    try:
        return _run_session(request)
    except (popart.popart_exception, popart.poplibs_exception, popart.poplar_exception) as error:
        if re.search("|".join(_REFUSALS), str(error)):
            raise Unsupported(f"{type(error).__name__}: {error}") from error
        raise
    finally:
        if "debug_info" in options:
            gc.collect()  # A context is written only when its object is destroyed.
            popart.closePoplarDebugInfo()


def _run_session(request: Request) -> list[Values]:
    """Holds every PopART object, so that all are gone when it returns."""
    options = request.options
    model, ids = _build(options["builder"]) if "builder" in options else (str(request.model), {})
    anchor_ids = {name: ids.get(name, name) for name in request.output_names}
    flow = popart.DataFlow(1, {id_: popart.AnchorReturnType("All") for id_ in anchor_ids.values()})
    settings = popart.SessionOptions()
    if not options.get("outlining", True):
        settings.enableOutlining = settings.enableOutliningCopyCostPruning = False
    with _device(options) as device:
        session = popart.InferenceSession(
            fnModel=model, dataFlow=flow, deviceInfo=device, userOptions=settings
        )
        session.prepareDevice()
        output_sets: list[Values] = []
        for inputs in request.input_sets:
            anchors = session.initAnchorArrays()  # New ones, since a run overwrites them.
            fed = {ids.get(name, name): value for name, value in inputs.items()}
            session.run(popart.PyStepIO(fed, anchors))
            output_sets.append({name: anchors[id_] for name, id_ in anchor_ids.items()})
    return output_sets


def _device(options: Mapping[str, Any]) -> Any:
    kind = options.get("device", "ipu_model")
    given = {key: options[name] for name, key in _IPU_MODEL_KEYS.items() if name in options}
    if kind == "ipu_model":
        return popart.DeviceManager().createIpuModelDevice(given)
    if kind != "cpu" or given:
        raise ValueError(f"device is cpu, or ipu_model with any of {', '.join(_IPU_MODEL_KEYS)}")
    return popart.DeviceManager().createCpuDevice()


def _build(recipe: Mapping[str, Any]) -> tuple[bytes, dict[str, str]]:
    """Makes a model with PopART's Builder. Gives it, and the ids that its tensors got, by name."""
    builder = popart.Builder(opsets={"ai.onnx": recipe["opset"], "ai.graphcore": 1})
    ids = {}
    for each in recipe["inputs"]:
        ids[each["name"]] = builder.addInputTensor(each["type"], each["shape"], each["name"])
    for each in recipe["initializers"]:
        value = np.array(each["values"], each["dtype"])
        ids[each["name"]] = builder.addInitializedInputTensor(value, each["name"])
    for each in recipe["nodes"]:
        add = getattr(builder.aiOnnx, each["operator"].lower())
        inputs = [ids[name] for name in each["inputs"]]
        ids[each["output"]] = add(inputs, debugContext=each["name"], **each["attributes"])
    for name in recipe["outputs"]:
        builder.addOutputTensor(ids[name])
    return builder.getModelProto(), ids
