"""Tells outputs that a module gave in train mode from wrong ones. Goldens are of eval mode."""

import dataclasses
from collections.abc import Sequence

import torch

from touchstone.authoring.torch.case import TorchCase
from touchstone.cases.case import Case
from touchstone.cases.errors import InputError
from touchstone.goldens import global_generators
from touchstone.numerics.refusals import RandomModel
from touchstone.numerics.values import Values
from touchstone.oracle.eager.answer import torch_answer
from touchstone.verdicts import outputs

_ADVICE = "Modules are checked in eval mode: call `eval()`, and compute the outputs again"


def rule_out(declaration: TorchCase, case: Case, output_sets: Sequence[Values]) -> None:
    """Raises InputError if the outputs are not eval mode's, and the module's mode may be why."""

    def first_difference(module: torch.nn.Module) -> outputs.Difference | None:
        answers = tuple(torch_answer(module, case.input_sets, case.output_names))
        golden = dataclasses.replace(case, answers=answers)
        return next(iter(outputs.compare(golden, output_sets, None)), None)

    with global_generators.IsolatedGenerators().block():
        module = declaration.for_steps.module(case.name, keep_mode=True)
        training = [part for part in module.modules() if part.training]
        difference = None
        try:
            if not training or not (difference := first_difference(module.eval())):
                return
            for part in training:
                part.training = True
            if first_difference(module):
                return
            reason = "the outputs given are those of that mode"
        except RandomModel:
            if not difference:  # It is random in eval mode too.
                return
            reason = f"it is random in that mode. The outputs are not eval mode's ({difference})"
        except Exception:  # It does not run so, as a batch norm does not train on one sample.
            return
    raise InputError(f"{case.name} is in train mode, and {reason}. {_ADVICE}")
