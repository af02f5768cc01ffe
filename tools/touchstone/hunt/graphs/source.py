"""Generated graphs, as trials."""

import dataclasses
import functools
import re
from collections.abc import Iterator

import numpy as np
import onnx

from touchstone.cases.case import Case, Scratch
from touchstone.goldens import golden
from touchstone.hunt import knobs
from touchstone.hunt.graphs import growing, plans
from touchstone.hunt.knobs import Invalid, Knobs
from touchstone.hunt.trials import Trial
from touchstone.oracle.answer import precision_notes
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_names
from touchstone.reduce.onnx_piece import OnnxPiece

_PLACE = re.compile(r"^step \d\.|(?<=[a-zA-Z]) \d+(?=\.|$)")


class Graphs:
    """See `trials.Source`."""

    noun = "graphs"
    has_fixed_models = False
    batch = 64
    plan = staticmethod(plans.plan)

    def make(self, choices: Knobs) -> Trial:
        model, inputs = growing.build(choices)
        estimate = Evaluator(model).run(inputs)
        for info in model.graph.output:
            if np.ndim(np.asarray(estimate[info.name])) != len(info.type.tensor_type.shape.dim):
                raise Invalid("an output's rank was guessed wrongly")
        scratch = Scratch()
        draft = OnnxPiece(model, inputs).draft(scratch.path)
        draft = dataclasses.replace(draft, name=choices.recipe.subject, scratch=scratch)
        return Trial(
            choices.recipe,
            frozenset(_traits(choices)),
            draft,
            lambda: set(onnx_names.local_names(model)),
            estimate,
            functools.cache(lambda: _golden(draft, model)),
        )


def _golden(draft: Case, model: onnx.ModelProto) -> Case:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Invalid(str(error)) from error
    return golden.onnx_answers(dataclasses.replace(draft, notes=precision_notes(model)))


def _traits(choices: Knobs) -> Iterator[str]:
    """The turned knobs, whichever step or twin they belong to. An operator counts by its name."""
    for name, option in choices.chosen.items():
        if name in growing.STEPS or name.endswith("operator"):
            yield f"{growing.TAIL}.{option}" if name.startswith(growing.TAIL) else str(option)
        elif name != knobs.DATA:
            yield _PLACE.sub("", name)
