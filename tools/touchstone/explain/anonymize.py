"""Takes a model's names and numbers out of a repro, wherever the fault survives that."""

from collections.abc import Sequence

import numpy as np

from touchstone.explain.reduction import Reduction
from touchstone.numerics.values import Tensor, is_inexact
from touchstone.reduce.pieces import Piece

_MAX_STRUCTURE = 8  # An int64 tensor this small is a shape, an axis or the like.
_DRAWS = 4


def anonymize(reduction: Reduction, piece: Piece) -> str:
    """Changes the reduction's best piece, which is `piece`, and says what is left of the model."""
    left = []
    if not reduction.attempt(piece.renamed()):
        left.append("all names")
    rng = np.random.default_rng(0)

    def best() -> Piece:
        return reduction.best.piece or piece

    def replaced(keys: Sequence[str]) -> bool:
        draws = ({key: _like(original[key], rng) for key in keys} for _ in range(_DRAWS))
        return any(reduction.attempt(best().with_tensors(each)) for each in draws)

    original = best().tensors()
    private = [key for key, tensor in original.items() if not _is_structure(tensor)]
    if not replaced(private):
        for key in private:
            replaced([key])
    now = best().tensors()
    same = [key for key, x in original.items() if x.size and _same(x, now[key])]
    same += [
        key for key, x in reduction.best.case.input_sets[0].items() if isinstance(x, list | dict)
    ]
    left += [f"the values of {', '.join(map(repr, same))}"] if same else []
    kept = ", and ".join(["its operators with their attributes", *left])
    return f"Of the model, the repro keeps {'' if left else 'only '}{kept}."


def _is_structure(tensor: Tensor) -> bool:
    return tensor.dtype == np.int64 and tensor.size <= _MAX_STRUCTURE and tensor.ndim < 2


def _same(a: Tensor, b: Tensor) -> bool:
    return a.tolist() == b.tolist() if a.dtype.kind == "O" else a.tobytes() == b.tobytes()


def _like(tensor: Tensor, rng: np.random.Generator) -> Tensor:
    """Random values that share only its signs, its size to a power of two, and any NaN or inf."""
    if tensor.dtype.kind == "O":
        return np.array([f"s{n}" for n in range(tensor.size)], object).reshape(tensor.shape)
    if tensor.dtype == bool:
        return np.asarray(rng.random(tensor.shape) < 0.5)
    wide = np.real(tensor).astype(np.float64)
    finite = np.isfinite(wide)
    bound = 2 ** np.floor(np.log2(np.abs(wide[finite]).max(initial=0) or 1))
    low, high = (-bound if (wide < 0).any() else 0), (0 if (wide < 0).all() else bound)
    drawn = rng.uniform(low, high, tensor.shape)
    drawn = np.where(finite, drawn, wide) if is_inexact(tensor.dtype) else np.rint(drawn)
    return np.asarray(drawn).astype(tensor.dtype)
