"""Inputs and expected values in the files people have: npz, npy, pb, raw and JSON."""

import base64
import binascii
import functools
import io
import math
import os
import re
import urllib.parse
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from touchstone.cases import signature
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import as_value
from touchstone.cases.io import data_sets, files, protos
from touchstone.cases.io.protos import Kind
from touchstone.cases.signature import Port
from touchstone.numerics.values import Tensor, Value, Values, describe, is_inexact

# `FILE` or `NAME=FILE`; or tensors in memory, by name or in the model's order.
Source = str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, ...]

MAX_BYTES = 8 << 30
# Names that only say an order: those of np.savez, and of a torch model's outputs without keys.
_NUMBERED = re.compile(r"arr_\d+|output_\d+|output")
_RAW_SUFFIXES = (".bin", ".raw")
_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, binascii.Error, RuntimeError)
# As a path, such a name is absolute or climbs out of its folder; or it holds the escape of one.
_UNSAFE_IN_ARCHIVE = re.compile(r"^([a-z]:)?/|(^|/)\.\./|[\\\0]|%(25)*(2f|5c|00)", re.IGNORECASE)

_SET_SUFFIXES = (".npz", ".npy", ".json", ".bin", ".raw")
# Files whose names start so hold no inputs, as in the folders that `golden` writes.
_NOT_INPUT_PREFIXES = ("output", "expected", ".")


def read_sets(
    sources: Sequence[Source], ports: Sequence[Port], role: str, *, as_they_are: bool = False
) -> list[Values]:
    """The input or output sets that some sources give.

    Each source that holds whole sets adds them. Files of one tensor make up one set together.

    Args:
        as_they_are: Whether a missing tensor, or a wrong type or shape, is left for a verdict.
    """
    fit = functools.partial(_fit, ports=ports, role=role, as_they_are=as_they_are)
    sets: list[Values] = []
    single: Values = {}
    for source in sources:
        if isinstance(source, Mapping | tuple):
            sets.append(fit(_from_memory(source, ports, role)))
            continue
        port, path = _split(os.fspath(source), ports, role)
        if path.suffix.lower() == ".json" and len(ports) == 1 and ports[0].entries:
            port = ports[0]
        with files.blame(path, *_DAMAGE):
            if port or path.suffix.lower() in (".npy", ".pb", *_RAW_SUFFIXES):
                name, value = _read_single(path, port, ports, role)
                if name in single:
                    raise InputError(f"{role} {name!r} is given twice")
                single[name] = value
            else:
                sets += map(fit, _read_whole(path, ports, role))
    if single:
        with files.blame(
            ", ".join(os.fspath(s) for s in sources if isinstance(s, str | os.PathLike))
        ):
            sets.append(fit(single))
    return sets


def names_in(source: str | os.PathLike[str]) -> list[str]:
    """The names that an npz or a JSON file gives its tensors, for a model that declares none."""
    if (path := Path(source)).suffix.lower() not in (".npz", ".json"):
        return []
    with files.blame(path, *_DAMAGE):
        return [name for name in _read_whole(path, (), "input")[0] if not _NUMBERED.fullmatch(name)]


def read_raw(path: Path, port: Port) -> Tensor:
    """A file with no header, in the type and shape that the model declares."""
    content = files.read_bytes(path, MAX_BYTES)
    with files.blame(path):
        if port.dtype is None or port.shape is None or port.dtype.kind == "O":
            raise InputError(f"raw bytes cannot give {port.name!r}, which is {port}")
        shape = [size if isinstance(size, int) else -1 for size in port.shape]
        if shape.count(-1) > 1:
            raise InputError(f"{port.name!r} is {port}, so raw bytes need its shape to be given")
        try:
            return np.frombuffer(content, port.dtype).reshape(shape)
        except ValueError as error:
            raise InputError(f"{len(content)} bytes do not make {port.name!r}, {port}") from error


def write_npz(path: Path, values: Values) -> None:
    """Unlike `np.savez`, this takes any name, such as `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in values.items():
            if not isinstance(value, np.ndarray):
                raise InputError(f"npz cannot hold {name!r}, {describe(value)}; use --format onnx")
            if value.dtype.kind == "O":
                value = value.astype(str)
            elif not hasattr(np, value.dtype.name):  # npy cannot name ml_dtypes' types.
                value = value.view(f"V{value.itemsize}")
            with archive.open(
                zipfile.ZipInfo(f"{_member(name)}.npy"), "w", force_zip64=True
            ) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)


def _member(name: str) -> str:
    """A tensor's name in an npz, which is percent-encoded if unpacking it could do harm."""
    return urllib.parse.quote(name, safe="") if _UNSAFE_IN_ARCHIVE.search(name) else name


def _split(argument: str, ports: Sequence[Port], role: str) -> tuple[Port | None, Path]:
    if "=" not in argument or Path(argument).exists():
        return None, Path(argument)
    for port in sorted(ports, key=lambda port: -len(port.name)):
        if argument.startswith(f"{port.name}="):
            return port, Path(argument.removeprefix(f"{port.name}="))
    raise InputError(f"{argument}: no such file, nor is it NAME=FILE for an {role} of the model")


def _read_single(
    path: Path, port: Port | None, ports: Sequence[Port], role: str
) -> tuple[str, Value]:
    ports = signature.required(ports)
    port = port or (ports[0] if len(ports) == 1 else None)
    if path.suffix.lower() == ".pb":
        name, value = protos.read(path, port.kind if port else Kind.TENSOR)
        if port or name:
            return port.name if port else name, value
    if not port:
        raise InputError(f"say which {role} it is, as NAME=FILE, of {[p.name for p in ports]}")
    if port.entries:
        return port.name, _read_maps(path, port)
    if path.suffix.lower() != ".npy":
        return port.name, read_raw(path, port)
    content = files.read_bytes(path, MAX_BYTES)
    return port.name, _read_npy(io.BytesIO(content), len(content))


def _read_maps(path: Path, port: Port) -> Value:
    """An object for a map, or a list of objects for a sequence of them."""
    if path.suffix.lower() != ".json":
        raise InputError(f"{port.name!r} is {port}, which only a .json or a .pb file can hold")
    with files.blame(path, ValueError, TypeError, OverflowError):
        return as_value(files.read_json(path, MAX_BYTES), port)


def _read_whole(path: Path, ports: Sequence[Port], role: str) -> Sequence[Mapping[str, Value]]:
    if path.is_dir():
        iterations = sorted(path.glob("[!.]*.json"))  # In the order that Polygraphy reads them.
        if iterations and not any(path.glob("*.pb")):
            return [each for file in iterations for each in _read_polygraphy(file)]
        return [data_sets.read_ports(path, role, ports)]
    if path.suffix.lower() == ".json":
        return _read_polygraphy(path)
    content = files.read_bytes(path, MAX_BYTES)
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise InputError(
            "cut off, or not one of .npz, .npy, .pb, .bin, .raw and Polygraphy's .json"
        )
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
            raise InputError(f"it unpacks to {size} bytes, more than the limit of {MAX_BYTES}")
        stored = {
            member.filename.removesuffix(".npy"): _read_npy(archive.open(member), member.file_size)
            for member in archive.infolist()
        }
    names = {_member(port.name): port.name for port in ports}
    return [{names.get(name, name): tensor for name, tensor in stored.items()}]


def _read_npy(stream: IO[bytes], size: int) -> Tensor:
    npy = np.lib.format
    read_header = (
        npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    )
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which are never read; save text with dtype=str")
    if math.prod(shape) * max(dtype.itemsize, 1) > max(size, 1 << 20):
        raise InputError(f"cut off: {size} bytes cannot hold the shape {list(shape)}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _read_polygraphy(path: Path) -> list[dict[str, Tensor]]:
    """Inputs are one iteration or a list. Results are a list for each runner; we take one."""

    def array(item: Any) -> Tensor:
        item = item.get("values", item)
        if "tensor" in item:
            raise InputError("it holds torch's pickles, which are never read; save numpy arrays")
        content = base64.b64decode(item["array"], validate=True)
        return _read_npy(io.BytesIO(content), len(content))

    def iteration(fields: Any) -> dict[str, Tensor]:
        is_result = fields.get("polygraphy_class") == "IterationResult"
        return {name: array(x) for name, x in (fields["outputs"] if is_result else fields).items()}

    document = files.read_json(path, MAX_BYTES)
    with files.blame(path, *_DAMAGE):
        try:
            if isinstance(document, dict) and isinstance(runners := document.get("lst"), list):
                if len(runners) != 1:
                    names = [name for name, _ in runners]
                    raise InputError(f"it holds the results of {names}; save those of one runner")
                document = [result["outputs"] for result in runners[0][1]]
            if not document:
                raise InputError("it holds no iterations")
            return list(map(iteration, document if isinstance(document, list) else [document]))
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            raise InputError("not JSON that Polygraphy saved") from error


def _from_memory(
    given: Mapping[str, Any] | tuple[Any, ...], ports: Sequence[Port], role: str
) -> Values:
    if isinstance(given, tuple):
        names = _in_order(ports, len(given))
        if len(names) != len(given):
            raise InputError(f"a set of {len(given)} is given, but the model's {role}s are {names}")
        given = dict(zip(names, given, strict=True))
    by_name = {port.name: port for port in ports}
    values = {}
    for name, value in given.items():
        with files.blame(f"{role} {name!r}", ValueError, TypeError, OverflowError):
            values[name] = as_value(value, by_name.get(name, Port(name)))
    return values


def _in_order(ports: Sequence[Port], count: int) -> list[str]:
    return [port.name for port in (ports if count == len(ports) else signature.required(ports))]


def _fit(
    values: Mapping[str, Value], ports: Sequence[Port], role: str, as_they_are: bool
) -> Values:
    dtypes = {port.name: port.dtype for port in ports}
    in_order = _in_order(ports, len(values))
    if len(values) == len(in_order) and all(
        _NUMBERED.fullmatch(n) and n not in dtypes for n in values
    ):
        numbered = sorted(values, key=lambda name: (len(name), name))
        values = {name: values[number] for name, number in zip(in_order, numbered, strict=True)}

    def restore(value: Value, dtype: np.dtype[Any] | None) -> Value:
        if not isinstance(value, np.ndarray):
            return value
        untyped = value.dtype.type is np.void and dtype is not None and not hasattr(np, dtype.name)
        if untyped and dtype is not None and dtype.kind != "O" and dtype.itemsize == value.itemsize:
            value = value.view(dtype)
        value = protos.normalize(value)
        return _as_declared(value, dtype) if role == "output" and dtype is not None else value

    restored = {name: restore(value, dtypes.get(name)) for name, value in values.items()}
    if as_they_are:
        signature.check_names(restored, ports, role)
        return restored
    return signature.bind(restored, ports, role)


def _as_declared(expected: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Expected values in the output's type, if they say all that it can. numpy widens unasked.

    Narrower floats stay as they are: a right backend would be blamed for their rounding.
    """
    given = expected.dtype
    if given == dtype or given.kind not in "biufc" or dtype.kind == "O":
        return expected
    if (given.kind == "c") != (dtype.kind == "c"):
        return expected
    if is_inexact(given) and is_inexact(dtype) and given.itemsize < dtype.itemsize:
        return expected
    with np.errstate(all="ignore"):
        cast = expected.astype(dtype)
        if is_inexact(dtype):
            lost = np.isfinite(cast) != np.isfinite(expected)
        else:
            lost = (cast.astype(given) != expected) | ((cast < 0) != (expected < 0))
    if lost.any():
        raise InputError(f"the expected value {expected[lost][0]} does not fit the type {dtype}")
    return cast


def split_sources(sources: Iterable[Source]) -> Iterator[list[Source]]:
    """Splits many sources into lists for `read_sets`, so that they can be read one at a time.

    Files that each hold one named tensor stay together.
    """
    named: list[Source] = []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            yield [source]
        elif (path := Path(source)).is_dir():
            yield from ([each] for each in _sets_in(path))
        elif path.suffix.lower() == ".pb" or ("=" in str(path) and not path.exists()):
            named.append(source)
        else:
            yield [source]
    if named:
        yield named


def _sets_in(folder: Path) -> Sequence[Source]:
    if any(folder.glob("input_*.pb")):
        return [folder]
    tensors = (path for path in folder.iterdir() if path.suffix.lower() in _SET_SUFFIXES)
    found = data_sets.find(folder) or [
        p for p in tensors if not p.name.startswith(_NOT_INPUT_PREFIXES)
    ]
    if not found:
        raise InputError(
            f"{folder}: it holds no test_data_set folder, and no {', '.join(_SET_SUFFIXES)} file"
        )
    return sorted(found, key=lambda path: (len(path.name), path.name))
