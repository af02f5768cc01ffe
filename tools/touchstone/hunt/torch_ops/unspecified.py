"""What torch leaves open, and so a correct backend may do in another way than the oracle."""

from collections.abc import Callable
from typing import Any

from touchstone.check.subjects import matches
from touchstone.hunt.torch_ops.table import Sample, TableEntry
from touchstone.numerics.refusals import Refused

# The entries of which no sample has one right answer.
_LEFT_OUT = (
    "resize_*",  # What a tensor grows by is uninitialised.
    "jiterator_*",  # They claim the CPU, but need a GPU.
    "linalg.eig",  # Eigenvalues come in any order.
    "linalg.eigvals",
)
# Of a factorisation, the part that is unique. Its vectors may have either sign.
_UNIQUE_PART: dict[str, Callable[[Any], Any]] = {
    "svd": lambda usv: usv[1],
    "linalg.svd": lambda usv: usv[1],
    "linalg.eigh": lambda pair: pair[0],
    "qr": lambda qr: qr[1].abs(),
    "linalg.qr": lambda qr: qr[1].abs(),
}
# They give values, and may give the index of any one of those that are equal.
_INDEXING = (
    *("sort", "topk", "kthvalue", "median", "nanmedian", "mode", "cummax", "cummin"),
    "nn.functional.*max_pool?d",
)


def is_left_out(name: str) -> bool:
    return matches(name, _LEFT_OUT)


def specified(entry: TableEntry, sample: Sample) -> Callable[..., Any]:
    """The entry's function, with only the results that are unique. Raises Refused if none is."""
    name, first, part = entry.name, sample.args[0], _UNIQUE_PART.get(entry.name)
    if not sample.kwargs.get("sorted", True) or (name == "topk" and sample.args[4:] == (False,)):
        raise Refused("what is not sorted may come in any order")
    if name == "byte" and first.is_floating_point() and (first < 0).any():
        raise Refused("a negative float has no value as a byte")
    if name == "argsort" and _has_ties(sample):
        raise Refused("equal values may come in any order")
    if matches(name, _INDEXING) and _has_ties(sample):
        part = _values_alone
    if not part:
        return entry.function
    return lambda *args, **kwargs: part(entry.function(*args, **kwargs))


def _has_ties(sample: Sample) -> bool:
    first = sample.args[0]
    return not sample.kwargs.get("stable") and bool(first.unique().numel() < first.numel())


def _values_alone(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result
