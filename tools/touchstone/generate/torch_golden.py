"""Goldens of torch modules, whose oracle is the module itself and never an export of it."""

from collections.abc import Sequence

import torch

from touchstone.authoring.declaration import Declaration
from touchstone.authoring.torch.case import TorchCase
from touchstone.cases import model_files
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer
from touchstone.generate import golden
from touchstone.oracle.eager.answer import torch_answer


def from_source(draft: Case, declaration: Declaration) -> Case:
    if not isinstance(declaration, TorchCase):
        return golden.onnx_golden(draft)
    return from_module(draft, declaration.module(draft.name))


def from_module(draft: Case, module: torch.nn.Module) -> Case:
    def oracle() -> Sequence[Answer]:
        path = draft.models.get(Format.ONNX)
        export = model_files.load(path) if path else None
        return torch_answer(module, draft.input_sets, draft.output_names, export)

    return golden.complete(draft, oracle, "torch eager in float64")
