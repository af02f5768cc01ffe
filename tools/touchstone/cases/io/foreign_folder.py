"""Reads other tools' ONNX test folders, with the tolerances that their own runners would use."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from touchstone.cases import graphs, signature
from touchstone.cases.case import SUPPLIED, Case, Format, Tolerance
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer
from touchstone.cases.io import data_sets, files, model_files, overrides
from touchstone.cases.signature import Port
from touchstone.numerics.values import Value, Values, is_float

_ONNX_DEFAULTS = {"rtol": 1e-3, "atol": 1e-7}
_CONFIG_KEYS = {"relative_per_sample_tolerance": "rtol", "per_sample_tolerance": "atol"}
_BFLOAT16_RTOL = 2**-6  # ONNX's runner allows at least two steps of this type.
# Marks a case whose outputs are pixels. It is added to a tolerance's reason, which copies keep.
_CLAMPED = "; outputs are clamped to 0..255 first, as post_processing in config.txt asks"


def read(folder: Path) -> Case:
    path = _model_path(folder)
    model = model_files.outline(path)
    inputs, outputs = signature.all_inputs(model), signature.outputs(model)
    input_sets, answers = [], []
    for data_set in data_sets.find(folder):
        with files.blame(data_set):
            input_sets.append(
                signature.bind(data_sets.read_ports(data_set, "input", inputs), inputs, "input")
            )
            answers.append(Answer(data_sets.read_ports(data_set, "output", outputs)))
    if not answers:
        raise InputError(f"{folder}: no test_data_set_0/ beside the model")
    with files.blame(folder):
        fed, given = overrides.with_input_defaults(path, model, input_sets)
    return Case(
        name=folder.absolute().name,
        models={Format.ONNX: path},
        input_sets=tuple(signature.bind(values, fed, "input") for values in given),
        output_names=tuple(port.name for port in outputs),
        answers=tuple(answers),
        oracle=SUPPLIED,
        tolerances=runner_tolerances(_stated_tolerance(folder), outputs),
        operators=graphs.operators(model),
    )


def runner_tolerances(stated: Tolerance, outputs: Sequence[Port]) -> tuple[Tolerance, ...]:
    """A case's tolerance as ONNX's runner applies it."""
    wider = [
        Tolerance(max(stated.rtol, _BFLOAT16_RTOL), stated.atol, stated.reason, port.name)
        for port in outputs
        if str(port.dtype) == "bfloat16"
    ]
    return (stated, *wider)


def post_process(case: Case, outputs: Values) -> Values:
    """A backend's outputs as the runner that reads config.txt would compare them."""

    def clamp(value: Value) -> Value:
        if isinstance(value, list):
            return [clamp(item) for item in value]
        if not isinstance(value, np.ndarray) or not is_float(value.dtype):
            return value
        return np.asarray(np.clip(value.astype(np.float64), 0, 255)).astype(value.dtype)

    if not any(tolerance.reason.endswith(_CLAMPED) for tolerance in case.tolerances):
        return outputs
    return {name: clamp(value) for name, value in outputs.items()}


def _model_path(folder: Path) -> Path:
    found = [path for path in sorted(folder.glob("*.onnx")) if not path.name.startswith(".")]
    if len(found) != 1:
        raise InputError(f"{folder}: a case folder has one .onnx file, not {len(found)}")
    return found[0]


def _stated_tolerance(folder: Path) -> Tolerance:
    stated: dict[str, dict[str, float]] = {}
    for name, parse in (("data.json", _data_json), ("config.txt", _config_txt)):
        if (folder / name).exists():
            with files.blame(folder / name):
                stated[name] = parse(folder / name)
    if not stated:
        return Tolerance(_ONNX_DEFAULTS["rtol"], _ONNX_DEFAULTS["atol"], "ONNX's default")
    name = next(iter(stated))
    bounds = _ONNX_DEFAULTS | stated[name]
    clamped = _CLAMPED if stated.get("config.txt", {}).get("post_processing") else ""
    with files.blame(folder / name):
        return Tolerance(bounds["rtol"], bounds["atol"], f"set in {name}{clamped}")


def _data_json(path: Path) -> dict[str, float]:
    content = files.read_json(path)
    if not isinstance(content, dict):
        raise InputError('write an object, such as {"rtol": 1e-3, "atol": 1e-7}')
    for key in content.keys() - {*_ONNX_DEFAULTS, "model_name", "url"}:
        raise InputError(f"unknown key {key!r}; the tolerances are rtol and atol")
    return {key: content[key] for key in _ONNX_DEFAULTS if key in content}


def _config_txt(path: Path) -> dict[str, float]:
    bounds = {}
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        key, _, value = (part.strip() for part in line.partition(":"))
        with files.blame(f"line {number}", ValueError):
            if key in _CONFIG_KEYS:
                bounds[_CONFIG_KEYS[key]] = float(value)
            elif key == "post_processing":
                if value.lower() not in ("true", "false"):
                    raise InputError(f"post_processing is true or false, not {value!r}")
                bounds[key] = value.lower() == "true"
            elif line.strip():
                raise InputError(
                    f"{key!r} is none of {', '.join(_CONFIG_KEYS)}; write `key: value`"
                )
    return bounds
