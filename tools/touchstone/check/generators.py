"""Checks what lifting took out of a model: the backend's own random generators."""

import collections
import dataclasses
import math
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

from touchstone.cases import random_nodes
from touchstone.cases.case import Case, Format, Scratch
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.random_nodes import RandomNode
from touchstone.cases.values import leaves
from touchstone.check import probes
from touchstone.check.probes import Probe
from touchstone.check.rewritten import Run
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts.outputs import Difference

_LARGEST = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongDraws(Difference):
    """A fault of one random node, which no input set has a part in."""

    op_type: str
    name: str

    def __str__(self) -> str:
        return f"{self.op_type} {self.name!r} draws wrongly: {self.detail}"


def as_written(case: Case) -> Case:
    """A lifted case's original, with no answers."""
    assert case.original
    scratch = Scratch()  # An engine may go by a file's name.
    model_files.copy(case.original, path := scratch.path / Format.ONNX.file_name)
    fed = {info.name for info in model_files.outline(case.original).graph.input}
    input_sets = tuple({n: x for n, x in each.items() if n in fed} for each in case.input_sets)
    return dataclasses.replace(
        case,
        models={Format.ONNX: path},
        input_sets=input_sets,
        answers=(),
        original=None,
        scratch=scratch,
    )


def check(case: Case, run: Callable[[Case], Run]) -> tuple[list[Difference], list[Note]]:
    """For a lifted case. Raises RunFailed if the backend cannot run the model as it was written."""
    original = as_written(case)
    differences = list(_wrong_types(case, run(original)))
    model = random_nodes.inlined(model_files.outline(original.models[Format.ONNX]))
    nodes, notes = random_nodes.find(model), []
    faults: dict[str, Difference] = {}
    for group in filter(None, (_in_bulk(nodes), _in_own_shapes(nodes))):
        with tempfile.TemporaryDirectory(prefix="touchstone-") as folder:
            try:
                ran = run(probes.as_case(group, model, Path(folder, Format.ONNX.file_name)))
            except RunFailed as error:  # That is another model, so no verdict on the case.
                detail = f"the backend's generators could not be run apart: {error.message}"
                notes.append(Note(NoteKind.WEAK_GOLDEN, detail))
                continue
        for random, detail in probes.faults(group, ran.output_sets[0]):
            node = random.node
            wrong = WrongDraws(
                0, "", detail, op_type=node.op_type, name=node.name or node.output[0]
            )
            faults.setdefault(random.label, wrong)
    return [*differences, *faults.values()], notes[:1]


def _wrong_types(case: Case, ran: Run) -> Iterator[Difference]:
    """Other noise may give an output other values and another shape, but no other type."""
    for index, (answer, actual) in enumerate(zip(case.answers, ran.output_sets, strict=True)):
        if actual.keys() != answer.expected.keys():
            yield Difference(index, "", f"with its own noise, the outputs are {list(actual)}")
        given = dict(leaves(actual))
        for label, due in leaves(answer.expected):
            if (dtype := given.get(label, due).dtype) != due.dtype:
                yield Difference(index, label, f"with its own noise it is {dtype}, not {due.dtype}")


def _in_bulk(nodes: Sequence[RandomNode]) -> list[Probe]:
    """Two nodes of each kind, to see that they draw apart."""
    kinds = collections.defaultdict[Hashable, list[RandomNode]](list)
    for random in nodes:
        kinds[_kind(random)].append(random)
    chosen = [
        (each, each.shape != alike[0].shape) for alike in kinds.values() for each in alike[:2]
    ]
    return [
        Probe(random, probes.large_shape(random, variant), f"y{index}")
        for index, (random, variant) in enumerate(chosen)
    ]


def _in_own_shapes(nodes: Sequence[RandomNode]) -> list[Probe]:
    chosen: dict[Hashable, Probe] = {}
    for random in (each for each in nodes if each.shape is not None):
        shape = tuple(3 if size is None else size for size in random.shape or ())
        if 0 < math.prod(shape) <= _LARGEST and (key := (_kind(random), shape)) not in chosen:
            chosen[key] = Probe(random, shape, f"y{len(chosen)}")
    return list(chosen.values())


def _kind(random: RandomNode) -> Hashable:
    attributes = random.attributes
    law = {name: value for name, value in attributes.items() if name not in ("seed", "shape")}
    traits = (random.operand_type, random.ratio, len(random.node.output), "seed" in attributes)
    return random.node.op_type, repr(law), traits
