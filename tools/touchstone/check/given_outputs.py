"""Judges outputs that came from anywhere: a phone, a GPU, or an engine with no backend."""

import dataclasses
from collections.abc import Generator, Iterable, Mapping, Sequence

import numpy as np

from touchstone.cases.errors import InputError
from touchstone.cases.io import tensor_files
from touchstone.cases.io.protos import Kind
from touchstone.cases.signature import Port
from touchstone.cases.verdict import Gap
from touchstone.check import harness, loop
from touchstone.check.subjects import Subject
from touchstone.numerics.values import Value, as_table
from touchstone.verdicts.result import Refusal, Result

NAME = "actual"


def check(
    subjects: Iterable[Subject],
    sources: Sequence[tensor_files.Source],
    gaps: Mapping[str, Gap],
    progress: loop.Progress,
) -> Generator[Result | Refusal, None, None]:
    (subject,) = subjects
    case, refusal = loop.completed(subject, progress)
    if refusal:
        yield refusal
        return
    ports = [_port(name, value) for name, value in case.answers[0].expected.items()]
    output_sets = tensor_files.read_sets(sources, ports, "output", as_they_are=True)
    if len(output_sets) != len(case.answers):
        raise InputError(
            f"{len(case.answers)} input sets, but actual outputs for {len(output_sets)}"
        )
    result = harness.check_outputs(case, output_sets, NAME)
    if result.differences and not case.has_supplied_values:
        subject.vet_outputs(case, output_sets)
    yield dataclasses.replace(result, gap=gaps.get(case.name, result.gap))


def _port(name: str, first: Value) -> Port:
    """A file of raw bytes is read in the type and shape of the right answer."""
    if isinstance(first, np.ndarray):
        return Port(name, dtype=first.dtype, shape=first.shape)
    if table := as_table(first):
        kind = Kind.MAP if isinstance(first, dict) else Kind.SEQUENCE
        return Port(name, kind, entries=(table[0].dtype, table[1].dtype))
    return Port(name, Kind.SEQUENCE if isinstance(first, list) else Kind.OPTIONAL)
