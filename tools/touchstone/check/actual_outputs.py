"""Keeps what a backend really gave, laid out like the golden so that the two can be compared."""

from pathlib import Path

import numpy as np

from touchstone.cases.io import data_sets
from touchstone.cases.io.protos import Kind
from touchstone.verdicts.result import Result


def save(result: Result, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    kind_of = {np.ndarray: Kind.TENSOR, list: Kind.SEQUENCE, dict: Kind.MAP}
    for index, values in enumerate(result.actual):
        kinds = {name: kind_of.get(type(value), Kind.OPTIONAL) for name, value in values.items()}
        data_sets.write(folder / data_sets.name(index), "output", values, kinds)
