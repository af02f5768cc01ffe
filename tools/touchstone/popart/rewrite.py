"""The rewrite for a case that no build step has fitted, such as one from the command line."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from touchstone.cases.case import Case, Format
from touchstone.cases.rewriting import Rewritten, single_sets
from touchstone.numerics.values import Value, Values
from touchstone.popart import fit
from touchstone.popart.graph import TensorType


def for_device(case: Case, folder: Path) -> Iterator[Rewritten]:
    """Converts each input set apart, since a PopART graph has one set of shapes. Raises Unfit."""
    path = folder / Format.ONNX.file_name
    for single in single_sets(case):
        made = fit.convert(single)
        path.write_bytes(made.model.SerializeToString())
        fitted = dataclasses.replace(made.case, models={Format.ONNX: path})
        restore = functools.partial(_restore, made.output_types)
        yield Rewritten(single, fitted, (made.note,), restore)


def _restore(types: Mapping[str, TensorType], outputs: Values) -> Values:
    return {name: _widen(value, types.get(name)) for name, value in outputs.items()}


def _widen(value: Value, wanted: TensorType | None) -> Value:
    """Undoes our own narrowing. Any other difference of type is PopART's, and must show."""
    if wanted and isinstance(value, np.ndarray) and value.dtype == wanted.on_device().dtype:
        return value.astype(wanted.dtype, copy=False)
    return value
