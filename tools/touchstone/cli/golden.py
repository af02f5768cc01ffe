"""`touchstone golden`, which also takes the flags of the older script that it replaces."""

import argparse
import ast
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from touchstone import api
from touchstone.cases import signature
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.io import data_sets, files, model_files, tensor_files
from touchstone.cases.signature import Port
from touchstone.cli import console, keywords
from touchstone.numerics.values import Tensor
from touchstone.runtimes import backend
from touchstone.verdicts import terminal

T = TypeVar("T")

_OLDER_FLAGS = ("modelFile", "savePath", "inputShape", "inDataFile")
_NEWER_FLAGS = ("model", "out", "inputs", "expected", "shapes", "ranges", "sets")


def run(args: argparse.Namespace) -> int:
    with console.results() as out:
        written = _golden_from_older_flags(args) if _uses_older_flags(args) else _golden(args)
        print(*written, sep="\n", file=out)
    for golden in written if args.format != "npz" else ():
        ours = set(map(data_sets.name, range(golden.input_sets)))
        for path in data_sets.find(golden.path):
            if path.name not in ours:
                console.tell(
                    terminal.printable(f"note: {path} is kept, and will be run with the case")
                )
    return 0


def _golden(args: argparse.Namespace) -> list[api.Golden]:
    if not (args.model and args.out):
        raise api.InputError("give MODEL and --out DIR")
    return api.golden(args.model, args.inputs or None, **keywords.from_flags(args))


def _uses_older_flags(args: argparse.Namespace) -> bool:
    return any(getattr(args, flag) is not None for flag in _OLDER_FLAGS)


def _golden_from_older_flags(args: argparse.Namespace) -> list[api.Golden]:
    """Writes two npz files, as the older script did. If the oracle refuses, it asks a backend."""
    if not (args.modelFile and args.savePath) or any(getattr(args, flag) for flag in _NEWER_FLAGS):
        raise InputError(
            "the older flags need --modelFile and --savePath, and take no newer inputs"
        )
    args.format = "npz"
    write = functools.partial(
        api.golden,
        args.modelFile,
        _inputs_from_older_flags(args) or None,
        out=args.savePath,
        **keywords.from_flags(args),
    )
    try:
        return write()
    except api.NothingToCompare as refusal:
        problem = str(refusal).rpartition("\n")[0]
    console.tell(f"note: {problem}; taking the expected values from {backend.DEFAULT}")
    return write(from_backend=backend.DEFAULT)


def _inputs_from_older_flags(args: argparse.Namespace) -> dict[str, Draw | Tensor]:
    path: Path = args.modelFile
    ports = signature.inputs(model_files.outline(path))
    if args.inputShape:
        shapes = _one_per_input(_parse_shapes(args.inputShape), ports, "--inputShape")
        ports = [_with_shape(port, shape) for port, shape in zip(ports, shapes, strict=True)]
    spec: dict[str, Draw | Tensor] = {}
    if args.inDataFile:
        names = _one_per_input(args.inDataFile.split(":"), ports, "--inDataFile")
        spec = {port.name: _read_raw(Path(n), port) for port, n in zip(ports, names, strict=True)}
    elif args.inputShape:
        spec = {port.name: Draw(shape=shape) for port, shape in zip(ports, shapes, strict=True)}
    return spec


def _parse_shapes(text: str) -> list[tuple[int, ...]]:
    try:
        shapes = [tuple(shape) for shape in ast.literal_eval(text.strip())]
        if all(type(size) is int and size >= 0 for shape in shapes for size in shape):
            return shapes
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        pass
    raise InputError(f"--inputShape {text!r}: write a shape per input, such as [[1,2],[3]]")


def _one_per_input(items: list[T], ports: Sequence[Port], flag: str) -> list[T]:
    if len(items) != len(ports):
        raise InputError(f"{flag} gives {len(items)}, but the inputs are {[p.name for p in ports]}")
    return items


def _with_shape(port: Port, shape: tuple[int, ...]) -> Port:
    if not port.fits_shape(shape):
        raise InputError(f"--inputShape gives {list(shape)} for {port.name!r}, which is {port}")
    return dataclasses.replace(port, shape=shape)


def _read_raw(path: Path, port: Port) -> Tensor:
    """The older script read every integer file as int32, so its users have such files."""
    sizes = [size for size in port.shape or () if isinstance(size, int)]
    is_fixed = port.shape is not None and len(sizes) == len(port.shape)
    if (
        port.dtype is None
        or port.dtype.kind not in "iu"
        or port.dtype.itemsize == 4
        or not is_fixed
    ):
        return tensor_files.read_raw(path, port)
    with files.blame(path):
        if path.stat().st_size != 4 * math.prod(sizes):
            return tensor_files.read_raw(path, port)
        narrow = tensor_files.read_raw(path, dataclasses.replace(port, dtype=np.dtype(np.int32)))
        if not np.array_equal(narrow.astype(port.dtype), narrow):
            raise InputError(f"read as int32, it has values that do not fit {port.dtype}")
    console.tell(f"note: {path} has the size of int32, not {port.dtype}, so it is read as int32")
    return narrow.astype(port.dtype)
