"""Keeps the goldens of recent modules, for a caller who has further outputs to judge by them.

A module can change in ways that no attribute shows, such as through a global or a patched
function. So a golden is used again only if the module still does the same operations, on the same
values, as it did.
"""

import collections
import copy
import dataclasses
import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from torch.utils import _pytree as pytree

from touchstone.authoring.torch.case import TorchCase
from touchstone.cases.case import Case
from touchstone.numerics.operation import Operation
from touchstone.numerics.values import Tensor, Values, is_identical
from touchstone.oracle.eager.program import Program

_MOST = 4
# With each golden: the input sets that were asked for, and its `_fingerprint`.
_recent = collections.deque[tuple[Case, Sequence[Values], bytes]](maxlen=_MOST)


def golden_of(declaration: TorchCase, asked: Sequence[Values], make: Callable[[], Case]) -> Case:
    """An earlier golden of the same module on the input sets `asked`, or else what `make` gives.

    Its model files may be gone, so it is of no use to a backend.
    """
    for golden, earlier, fingerprint in reversed(tuple(_recent)):
        is_alike = golden.name == declaration.name and _are_identical(asked, earlier)
        if is_alike and fingerprint == _fingerprint(declaration, golden):
            return golden
    golden = make()
    if fingerprint := _fingerprint(declaration, golden):
        # The caller may go on to change its tensors in place.
        kept = dataclasses.replace(golden, input_sets=copy.deepcopy(golden.input_sets))
        _recent.append((kept, copy.deepcopy(asked), fingerprint))
    return golden


def _are_identical(these: Sequence[Values], those: Sequence[Values]) -> bool:
    same_names = [*map(list, these)] == [*map(list, those)]
    return same_names and all(map(is_identical, these, those))


def _fingerprint(declaration: TorchCase, golden: Case) -> bytes:
    """A hash of all that the module computes on the golden's inputs. It is empty if that raises."""
    digest = hashlib.sha256()

    def add(about: object, *tensors: Tensor) -> None:
        digest.update(repr((about, [(x.shape, x.dtype) for x in tensors])).encode())
        for tensor in tensors:
            digest.update(tensor.tobytes())

    def visit(step: Operation) -> Sequence[Tensor]:
        add((step.label, step.input_dtypes, step.output_dtypes), *step.inputs, *step.outputs)
        return step.outputs

    module = declaration.module(golden.name)
    module.register_forward_hook(lambda _, __, result: add(_form_of(result)))
    program = Program(module, golden.output_names)
    try:
        for inputs in golden.input_sets:
            add("outputs", *map(np.asarray, program.run_wide(inputs, visit).values()))
    except Exception:  # A module is its author's code.
        return b""
    return digest.digest()


def _form_of(result: object) -> object:
    """What gives the outputs their names and their types."""
    outputs, nesting = pytree.tree_flatten(result)
    return nesting, [getattr(y, "dtype", type(y)) for y in outputs]
