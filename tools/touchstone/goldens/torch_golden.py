"""Goldens of torch modules, whose oracle is the module itself and never an export of it."""

import functools
from collections.abc import Sequence

import torch

from touchstone.authoring.declaration import Declaration
from touchstone.authoring.torch import indices
from touchstone.authoring.torch.case import TorchCase
from touchstone.cases.case import TORCH_MODULE, TORCH_PROGRAM, Case, Format
from touchstone.cases.decoding import decoder, steps
from touchstone.cases.decoding.decoder import Decoder
from touchstone.cases.golden import Answer
from touchstone.cases.inputs import InputPlan
from touchstone.cases.io import model_files
from touchstone.cases.signature import Port
from touchstone.cases.torch_programs import FlatProgram
from touchstone.goldens import golden, sizes
from touchstone.numerics.values import Values
from touchstone.oracle.eager.answer import torch_answer
from touchstone.oracle.eager.fault_sites import FaultyModule
from touchstone.oracle.eager.program import Program
from touchstone.oracle.graph.evaluator import Evaluator


def from_source(draft: Case, declaration: Declaration) -> Case:
    if not isinstance(declaration, TorchCase):
        return golden.onnx_golden(draft)
    case = declaration.for_steps
    found = decoder.find(case.ports(), list(map(Port, draft.output_names)))
    return from_module(draft, case.module(draft.name), found)


def from_module(draft: Case, module: torch.nn.Module, found: Decoder | None = None) -> Case:
    """`found` says how to take the draft's steps, if it has any."""

    def with_steps(case: Case) -> Case:
        return (
            steps.taken(case, found, Program(module, case.output_names).run) if case.steps else case
        )

    draft = sizes.settled(draft, _TorchModel(module), with_steps)
    export = functools.cache(lambda: model_files.outline(draft.models[Format.ONNX]))

    def oracle(input_sets: Sequence[Values]) -> Sequence[Answer]:
        graph = export() if Format.ONNX in draft.models else None
        return torch_answer(module, input_sets, draft.output_names, graph)

    name = TORCH_PROGRAM if isinstance(module, FlatProgram) else TORCH_MODULE
    return golden.complete(
        draft,
        oracle,
        name,
        lambda: Evaluator(export()),
        lambda case: FaultyModule(module, case.output_names, case.input_sets[0]),
    )


class _TorchModel:
    """A `sizes.Model`. A module does not say how far it got, only whether it runs."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module

    def draw(self, plan: InputPlan, ports: Sequence[Port]) -> Values:
        return indices.draw(plan, ports, lambda: self._module)[0][0]

    def fit(self, inputs: Values) -> sizes.Fit:
        return sizes.Fit(indices.ModuleRunner(self._module).runs(inputs))
