"""Runs a case that no build step has fitted, such as a model given on the command line."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note
from touchstone.cases.values import Value, Values
from touchstone.cases.verdict import Verdict
from touchstone.popart import fit
from touchstone.popart.graph import Type, Unfit
from touchstone.runtimes.process import Process, RunFailed


def run(case: Case, process: Process) -> tuple[list[Values], tuple[Note, ...]]:
    """PopART's outputs in the case's own types, and notes on the conversion. Raises RunFailed."""
    output_sets, notes = [], []
    with tempfile.TemporaryDirectory(prefix="touchstone-") as folder:
        path = Path(folder, Format.ONNX.file_name)
        for index, inputs in enumerate(case.input_sets):
            answers = case.answers[index : index + 1]
            try:
                made = fit.convert(dataclasses.replace(case, input_sets=(inputs,), answers=answers))
            except Unfit as error:
                raise RunFailed(Verdict.UNSUPPORTED, str(error)) from error
            path.write_bytes(made.model.SerializeToString())
            (outputs,) = process.run(path, made.case.input_sets, case.output_names)
            output_sets.append({n: _widen(v, made.output_types.get(n)) for n, v in outputs.items()})
            notes.append(made.note)
    return output_sets, tuple(dict.fromkeys(notes))


def _widen(value: Value, wanted: Type | None) -> Value:
    """Undoes our own narrowing. Any other difference of type is PopART's, and must show."""
    if wanted and isinstance(value, np.ndarray) and value.dtype == wanted.on_device().dtype:
        return value.astype(wanted.dtype, copy=False)
    return value
