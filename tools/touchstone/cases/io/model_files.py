"""Loads and copies `.onnx` files with their external data, which must stay in their folder."""

import shutil
from collections.abc import Callable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data

from touchstone.cases import graphs
from touchstone.cases.errors import InputError
from touchstone.cases.io import files, stored_weights

MAX_PROTO_BYTES = 2**31 - 1  # Protobuf's own limit. Larger models keep their weights outside.
# Optimisers put these into opsets that lack them, where ONNX's checker rejects them.
_ADDED_TO_OLDER_OPSETS = ("LayerNormalization", "SimplifiedLayerNormalization")


def outline(path: Path) -> onnx.ModelProto:
    """The model with its large tensors left on disk, for the oracle to read. It cannot be saved."""
    model = _parse(path, stored_weights.parse_without)
    for tensor in _external_tensors(model):
        location, offset, length = _locate(tensor, path)
        if length < stored_weights.LARGE_BYTES:
            _embed(tensor, path)
        else:
            stored_weights.refer(tensor, path.parent / location, offset, length)
    return model


def load_graph(path: Path) -> onnx.ModelProto:
    """The model without its external data, which is checked to be there."""
    model = _parse(path, lambda path: onnx.ModelProto.FromString(path.read_bytes()))
    for tensor in _external_tensors(model):
        _locate(tensor, path)
    return model


def load(path: Path) -> onnx.ModelProto:
    # onnx.load refuses links, which is all that a Bazel sandbox or Hugging Face's cache holds.
    model = load_graph(path)
    for tensor in _external_tensors(model):
        _embed(tensor, path)
    return model


def save(model: onnx.ModelProto, path: Path) -> None:
    """Writes a model that is in memory, and leaves it as it is."""
    if any(map(uses_external_data, graphs.all_tensors(model))):
        raise InputError("the model's external data is not loaded; give the model's path")
    if sum(tensor.ByteSize() for tensor in graphs.all_tensors(model)) < 0.95 * MAX_PROTO_BYTES:
        path.write_bytes(model.SerializeToString())
        return
    large = onnx.ModelProto()
    large.CopyFrom(model)
    onnx.save(large, path, save_as_external_data=True, location=f"{path.name}.data")


def copy(source: Path, destination: Path) -> None:
    """Copies a model byte for byte, with its external data beside it."""
    copy_external_data(source, destination.parent)
    shutil.copyfile(source, destination)


def copy_external_data(source: Path, folder: Path) -> None:
    for location in external_data(source):
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.parent / location, folder / location)


def external_data(path: Path) -> set[Path]:
    """The files that hold a model's weights, relative to its folder."""
    model = _parse(path, stored_weights.parse_without)
    return {_locate(tensor, path)[0] for tensor in _external_tensors(model)}


def external_locations(path: Path) -> list[str]:
    """What the model calls its files of external data, which need not be there yet."""
    tensors = _external_tensors(_parse(path, stored_weights.parse_without))
    return sorted({x.value for each in tensors for x in each.external_data if x.key == "location"})


def full_check(path: Path) -> str | None:
    """What ONNX's full check finds wrong with a model, if anything."""
    model = outline(path)
    opset = max((each.version for each in model.opset_import if not each.domain), default=0)
    unknown = [name for name in _ADDED_TO_OLDER_OPSETS if not onnx.defs.has(name, opset)]
    if any(not node.domain and node.op_type in unknown for node in graphs.all_nodes(model)):
        return None
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"fails ONNX's full check: {str(error).strip()}"
    return None


def _parse(path: Path, parse: Callable[[Path], onnx.ModelProto]) -> onnx.ModelProto:
    files.check_readable(path, MAX_PROTO_BYTES)
    with files.blame(path):
        if not path.stat().st_size:
            raise InputError("the file is empty")
        try:
            model = parse(path)
        except DecodeError as error:
            raise InputError("cut off, nested too deeply, or not an ONNX model") from error
        if not model.graph.output or (model.ir_version >= 3 and not model.opset_import):
            raise InputError("cut off, or not an ONNX model: it lacks outputs or an opset")
    graphs.sort(model.graph)
    return model


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = filter(uses_external_data, graphs.all_tensors(model))
    return [tensor for tensor in tensors if not stored_weights.is_reference(tensor)]


def _embed(tensor: onnx.TensorProto, model_path: Path) -> None:
    location, offset, length = _locate(tensor, model_path)
    with files.blame(model_path), (model_path.parent / location).open("rb") as data:
        data.seek(offset)
        tensor.raw_data = data.read(length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _locate(tensor: onnx.TensorProto, model_path: Path) -> tuple[Path, int, int]:
    """A tensor's file, relative to the model's folder, and its offset and length in it."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries.get("location", ""))
    subject = f"external data {str(location)!r} of tensor {tensor.name!r}"
    with files.blame(model_path), files.blame(subject, ValueError):
        target = (model_path.parent / location).resolve()
        # Where the model is itself a link, its data may be a link to the same place.
        homes = (model_path.parent.resolve(), model_path.resolve().parent)
        escapes = location.is_absolute() or ".." in location.parts
        if escapes or not any(target.is_relative_to(home) for home in homes):
            raise InputError("it is outside the model's folder")
        if not target.is_file():
            raise InputError("the file is missing; it belongs beside the model")
        size = target.stat().st_size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise InputError(f"needs bytes {offset} to {offset + length}, but the file has {size}")
    return location, offset, length
