"""When a run that also gives inner tensors may stand for the run of the model as it is.

Asking for them can switch off the very fusion that is at fault. So a replay on them counts only
when that run has the same outputs, to the bit.
"""

from touchstone.cases.case import Case, Format
from touchstone.cases.values import Values, describe, leaves
from touchstone.runtimes.backend import Backend


def may_replay(case: Case, backend: Backend) -> bool:
    """Only if the graph is what defines the answer: a wrong export must not vouch for itself."""
    return (
        backend.format is Format.ONNX
        and not (case.is_from_torch or case.has_supplied_values)
        and all(answer.allowances for answer in case.answers)
        and not any(case.tolerance(name, backend.name) for name in case.output_names)
    )


def is_same(actual: Values, exposed: Values) -> bool:
    """Whether the second run has the first one's outputs."""
    return _bits(actual) == _bits({name: exposed.get(name) for name in actual})


def _bits(values: Values) -> list[tuple[str, str, object]]:
    return [
        (label, describe(tensor), tensor.tolist() if tensor.dtype.kind == "O" else tensor.tobytes())
        for label, tensor in leaves(values)
    ]
