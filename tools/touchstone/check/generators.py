"""Checks what lifting took out of a model: the backend's own random generators."""

import collections
import dataclasses
import math
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np

from touchstone.cases import random_nodes
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.random_nodes import RandomNode
from touchstone.check import own_noise, random_nodes_alone, running
from touchstone.check.evidence import Evidence
from touchstone.check.random_nodes_alone import LoneNode
from touchstone.numerics.values import describe, leaves
from touchstone.runtimes.process import Process, RunFailed
from touchstone.verdicts import draws, outputs
from touchstone.verdicts.outputs import Difference

UNCHECKED = Note(NoteKind.RANDOM_MODEL, "the engine's own generators were not checked")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongDraws(Difference):
    """A fault of one random node, which no input set has a part in."""

    op_type: str
    name: str

    def __str__(self) -> str:
        return f"{self.op_type} {self.name!r} draws wrongly: {self.detail}"


def probe(evidence: Evidence, process: Process) -> Evidence:
    """Raises RunFailed if the backend cannot run a random model as it was written."""
    case = evidence.case
    if case.original and running.is_converted(case):  # The build converted only its lifted form.
        return evidence.adding(notes=[UNCHECKED])
    if case.original:
        return evidence.adding(*_of_lifted(case, process))
    if case.dropout and not outputs.compare(case, evidence.output_sets, process.backend.name):
        return evidence.adding(_stale_masks(case, process))
    return evidence


def _of_lifted(case: Case, process: Process) -> tuple[list[Difference], list[Note]]:
    original = own_noise.as_written(case)
    in_the_model = list(own_noise.differences(case, original, process))
    model = random_nodes.inlined(model_files.outline(original.models[Format.ONNX]))
    nodes, notes = random_nodes.find(model), []
    sized = random_nodes.find(own_noise.with_fixed_sizes(model, original.input_sets[0]))
    faults: dict[str, Difference] = {}
    for group in filter(None, (_in_bulk(nodes), _in_own_shapes(nodes), _for_support(sized))):
        with tempfile.TemporaryDirectory(prefix="touchstone-") as folder:
            alone = random_nodes_alone.as_case(group, model, Path(folder, Format.ONNX.file_name))
            try:
                runs, is_one_session = running.repeat(
                    dataclasses.replace(alone, adapt=case.adapt), process, 2
                )
            except RunFailed as error:  # That is another model, so no verdict on the case.
                detail = f"the backend's generators could not be run apart: {error.message}"
                notes.append(Note(NoteKind.WEAK_GOLDEN, detail))
                continue
        for random, detail in random_nodes_alone.faults(
            group, runs[0], runs[1] if is_one_session else {}
        ):
            node = random.node
            wrong = WrongDraws(
                0, "", detail, op_type=node.op_type, name=node.name or node.output[0]
            )
            faults.setdefault(random.label, wrong)
    # A wrong generator makes the model's outputs wrong too, and says more about why.
    return list(faults.values()) or in_the_model, notes[:1]


def _stale_masks(case: Case, process: Process) -> Iterator[Difference]:
    """For a case that drops elements at random: the outputs that drop the same ones twice."""
    assert case.dropout
    if (path := case.models.get(Format.ONNX)) and process.backend.format is Format.ONNX:
        nodes = random_nodes.find(model_files.outline(path))
        if any("seed" in each.attributes for each in nodes):
            return
    (first, second), is_one_session = running.repeat(case, process, 2)
    again = dict(leaves(second))
    for label, y in leaves(first) if is_one_session else ():
        expected = dict(leaves(case.answers[0].expected)).get(label)
        is_alike = describe(expected) == describe(y) == describe(again.get(label))
        if is_alike and draws.is_same_mask(y, again[label], np.asarray(expected), case.dropout):
            yield Difference(0, label, "a second run drops the very same elements")


def _in_bulk(nodes: Sequence[RandomNode]) -> list[LoneNode]:
    """Two nodes of each kind, to see that they draw apart."""
    kinds = collections.defaultdict[Hashable, list[RandomNode]](list)
    for random in nodes:
        kinds[_kind(random)].append(random)
    chosen = [
        (each, each.shape != alike[0].shape) for alike in kinds.values() for each in alike[:2]
    ]
    return [
        LoneNode(random, random_nodes_alone.large_shape(random, variant), f"y{index}")
        for index, (random, variant) in enumerate(chosen)
    ]


def _in_own_shapes(nodes: Sequence[RandomNode]) -> list[LoneNode]:
    chosen: dict[Hashable, LoneNode] = {}
    for random in (each for each in nodes if each.shape is not None):
        shape = tuple(3 if size is None else size for size in random.shape or ())
        if (
            0 < math.prod(shape) <= random_nodes_alone.LARGEST
            and (key := (_kind(random), shape)) not in chosen
        ):
            chosen[key] = LoneNode(random, shape, f"y{len(chosen)}")
    return list(chosen.values())


def _for_support(nodes: Sequence[RandomNode]) -> list[LoneNode]:
    """For the outcomes that the other probes seldom or never ask for."""
    chosen: dict[Hashable, LoneNode] = {}
    for random in nodes:
        for each in random_nodes_alone.for_support(random, f"y{len(chosen)}"):
            chosen.setdefault((_kind(random), type(each).__name__, each.shape), each)
    return list(chosen.values())


def _kind(random: RandomNode) -> Hashable:
    attributes = random.attributes
    law = {name: value for name, value in attributes.items() if name not in ("seed", "shape")}
    traits = (random.operand_type, random.ratio, len(random.node.output), "seed" in attributes)
    return random.node.op_type, repr(law), traits
