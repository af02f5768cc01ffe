"""The samples of torch's operator table, as trials."""

import dataclasses
import random
from collections.abc import Sequence

import torch

from touchstone.authoring.declaration import DEFAULT_OPSET
from touchstone.authoring.torch import exporters
from touchstone.cases.case import TORCH_MODULE, Case, Format, Scratch
from touchstone.cases.torch_tensors import from_numpy, to_numpy
from touchstone.check import subjects
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.hunt import causes, knobs
from touchstone.hunt.knobs import RIVALS, SEEDS_PER_HUNT, InvalidChoices, Knobs, Plan, Recipe
from touchstone.hunt.outcome import Cause
from touchstone.hunt.torch_ops import table, unspecified
from touchstone.hunt.torch_ops.table import TableEntry
from touchstone.hunt.trials import NotExported, Trial
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Values
from touchstone.oracle.eager.answer import torch_answer
from touchstone.reduce.torch_graph import Exporter

_TYPE, _SAMPLE = "type", "sample"
_TYPES = (torch.float32, torch.int64, torch.float16, torch.bool)
_OTHER_TYPE = 1 / 4  # How often a trial's type is left to chance.

_BY_TORCHSCRIPT = " by TorchScript"
_EXPORTERS = {"": Exporter(True, DEFAULT_OPSET), _BY_TORCHSCRIPT: Exporter(False, DEFAULT_OPSET)}


class TorchOps:
    """A `trials.Source`. A subject is an entry, and the exporter if that is not the default.

    Args:
        kind: The backend's format. For ONNX, each program is exported to that too.
        globs: The entries to try. By default, all are tried.
    """

    noun = "program"
    makes_graphs = False
    cases: Sequence[str] = ()
    are_alike = staticmethod(causes.are_alike_in_programs)

    def __init__(self, kind: Format, globs: Sequence[str] = ()) -> None:
        usable = {
            name: entry
            for name, entry in table.entries().items()
            if _types(entry) and not unspecified.is_left_out(name)
        }
        exporters = _EXPORTERS if kind is Format.ONNX else {"": None}
        self._subjects = {
            name + suffix: (usable[name], exporter)
            for name in subjects.matching(globs)(sorted(usable))
            for suffix, exporter in exporters.items()
        }

    def plan(self, seed: int) -> Plan:
        """Each subject gets one trial in each round, since a few hold most of the samples."""
        hunt, turn = divmod(seed, SEEDS_PER_HUNT)
        lap, place = divmod(turn // RIVALS, len(self._subjects))
        order = random.Random(f"{hunt} {lap}").sample(list(self._subjects), len(self._subjects))
        chance = random.Random(seed)
        settled = () if chance.random() < _OTHER_TYPE else (_TYPE,)
        return Plan(Knobs(Recipe(order[place]), chance, settled), [])

    def make(self, choices: Knobs) -> Trial:
        entry, exporter = self._subjects[choices.recipe.subject]
        try:
            case, module = _golden(entry, choices)
        except (InvalidChoices, Refused, MemoryError):
            raise
        except Exception as error:  # A sample may rest on strides, or on what a tensor views.
            raise Refused(f"torch raises on it: {type(error).__name__}: {error}") from error
        case, names = _exported(case, module, exporter, entry.name)
        chosen = (f"{k} {x}" for k, x in choices.chosen.items() if k != knobs.DATA)
        traits = frozenset(each.replace("torch.", "") for each in chosen)
        estimate = case.answers[0].expected
        return Trial(choices.recipe, traits, case, lambda: names, estimate, lambda: case)

    def blame(self, found: Explanation, cause: Cause) -> str:
        place = found.node.op_type if found.node else cause.subject.removesuffix(_BY_TORCHSCRIPT)
        is_older = found.culprit is Culprit.EXPORTER and cause.subject.endswith(_BY_TORCHSCRIPT)
        return f"{found.culprit} {place}{_BY_TORCHSCRIPT * is_older}"


def _types(entry: TableEntry) -> list[torch.dtype]:
    return [dtype for dtype in _TYPES if dtype in entry.types]


def _golden(entry: TableEntry, choices: Knobs) -> tuple[Case, torch.nn.Module]:
    """A case that has no model yet. It comes first, as an export costs far more."""
    seed, dtype = choices.pick(knobs.DATA, knobs.DATA_SEEDS), choices.pick(_TYPE, _types(entry))
    samples = entry.samples(dtype, seed)
    sample = samples[choices.pick(_SAMPLE, range(len(samples)))]
    if any(x.is_complex() or x.layout != torch.strided for x in sample.tensors):
        raise InvalidChoices("it takes a complex or a sparse tensor")
    inputs: Values = {f"x{index}": to_numpy(x) for index, x in enumerate(sample.tensors)}
    module = table.SampleModule(unspecified.specified(entry, sample), sample).eval()
    with exporters.quiet(), torch.no_grad():
        if not (count := len(module(*map(from_numpy, inputs.values())))):
            raise InvalidChoices("it gives no tensor")
        outputs = tuple(exporters.default_output_names(count))
        answers = tuple(torch_answer(module, [inputs], outputs))
    return Case(choices.recipe.subject, {}, (inputs,), outputs, answers, TORCH_MODULE), module


def _exported(
    case: Case, module: torch.nn.Module, exporter: Exporter | None, entry: str
) -> tuple[Case, set[str]]:
    """The case with its models, and the names of its program's nodes."""
    scratch, (inputs,) = Scratch(), case.input_sets
    path, example = scratch.path / Format.PT2.file_name, [*map(from_numpy, inputs.values())]
    try:
        program = exporters.program(module, example, {name: {} for name in inputs})
        exporters.save_program(program, path)
    except Exception as error:
        raise NotExported(entry, exporters.causes(error)) from error
    nodes = list(program.graph.nodes)
    targets = {str(n.target) for n in nodes if isinstance(n.target, torch._ops.OpOverload)}
    case = dataclasses.replace(
        case, models={Format.PT2: path}, operators=tuple(sorted(targets)), scratch=scratch
    )
    if exporter:
        case = exporter.add_export(case, module, program)
    for failure in case.export_failures.values():
        raise NotExported(entry, failure)
    return case, {node.name for node in nodes}
