"""A quick look at every node at once, which spares most of the search for a wrong kernel.

Its coarse bound only orders that search, and decides nothing. A suspect is then judged alone, under
the oracle's allowance; and if no suspect fails so, every node is searched.
"""

import ml_dtypes
import numpy as np

from touchstone.explain.backend_runner import BackendRunner
from touchstone.numerics import judge
from touchstone.numerics.judge import Allowance
from touchstone.numerics.values import Value, describe, is_inexact
from touchstone.reduce.onnx_graph import OnnxGraph

_MAX_SUSPECTS = 16
_ROUNDINGS = 32  # Of the tensor's largest element.


def suspects(graph: OnnxGraph, runner: BackendRunner) -> list[int]:
    """The first nodes that look wrong when each is given right inputs."""
    piece, right = graph.side_by_side()
    actual = runner.outputs(piece)
    off = (
        i
        for name, (i, value) in right.items()
        if name in actual and _looks_wrong(actual[name], value)
    )
    return list(dict.fromkeys(off))[:_MAX_SUSPECTS]


def _looks_wrong(actual: Value, right: Value) -> bool:
    if describe(actual) != describe(right):
        return True
    assert isinstance(actual, np.ndarray) and isinstance(right, np.ndarray)
    error = None
    if is_inexact(right.dtype):
        size = np.abs(right).astype(np.float64)
        largest = size[np.isfinite(size)].max(initial=0)
        error = np.asarray(_ROUNDINGS * float(ml_dtypes.finfo(right.dtype).eps) * largest)
    return bool(judge.measure(actual, right, Allowance(error)).wrong.any())
