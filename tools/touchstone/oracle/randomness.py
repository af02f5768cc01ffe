"""What can be said of a random model's outputs without knowing its noise."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from touchstone.cases import lifting
from touchstone.cases.golden import Answer
from touchstone.cases.lifting import Noise
from touchstone.cases.rewriting import Unfit
from touchstone.numerics.floats import widen
from touchstone.numerics.refusals import RandomModel, Refused
from touchstone.numerics.values import Values, leaves
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.graph.evaluator import Evaluator


def noiseless_answers(model: onnx.ModelProto, input_sets: Sequence[Values]) -> list[Answer]:
    """The answers of a model whose noise has no effect, as when it is scaled by an input of 0.

    Raises:
        RandomModel: It has one, or that cannot be ruled out.
    """
    lifted, noises = require_noiseless(model, input_sets)
    return onnx_answer(lifted, [{**inputs, **next(_trials(noises))} for inputs in input_sets])


def require_noiseless(
    model: onnx.ModelProto, input_sets: Sequence[Values]
) -> tuple[onnx.ModelProto, list[Noise]]:
    """Raises RandomModel unless no noise moves any output. Gives what `lifting.lift` does."""
    try:
        lifted, noises = lifting.lift(model)
        evaluator = Evaluator(lifted)
        for inputs in input_sets:
            runs = (evaluator.run({**inputs, **noise}) for noise in _trials(noises))
            first = next(runs)
            for other in runs:
                for name in (name for name in first if not _same(first, other, name)):
                    raise RandomModel(f"output {name!r} depends on the noise that the model draws")
    except RandomModel:
        raise
    except (Refused, Unfit) as error:
        raise RandomModel(f"it draws random numbers, and {error}") from error
    return lifted, noises


def _trials(noises: Sequence[Noise]) -> Iterator[Values]:
    """Ordinary draws, and then extreme ones, which bring about what is rare."""
    rng = np.random.default_rng(0)
    for _ in range(2):
        yield {each.name: each.draw(rng) for each in noises}
    for share in (0, 1, 0.5, 0.5):
        yield {
            each.name: np.where(rng.random(each.shape) < share, *each.ends).astype(each.dtype)
            for each in noises
        }


def _same(these: Values, those: Values, name: str) -> bool:
    ours, theirs = (dict(leaves({name: widen(values[name])})) for values in (these, those))
    return ours.keys() == theirs.keys() and all(
        np.array_equal(y, theirs[label], equal_nan=y.dtype.kind in "fc")
        for label, y in ours.items()
    )
