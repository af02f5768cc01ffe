"""Leaves out the elements of an output that nobody reads, such as those at padded tokens."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from touchstone.cases import signature
from touchstone.cases.case import Case
from touchstone.cases.decoding import decoder
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.signature import Port
from touchstone.numerics.values import Tensor


def added(case: Case, masks: Mapping[str, str]) -> Case:
    """The case with those masks too: for each output, the name of an input."""
    if not (isinstance(masks, Mapping) and all(isinstance(x, str) for x in masks.values())):
        raise InputError('masks go by name, such as {"logits": "attention_mask"}')
    signature.check_names(masks, [*map(Port, case.output_names)], "output")
    inputs = [*map(Port, case.input_sets[0])]
    signature.check_names(dict.fromkeys(masks.values()), inputs, "input")
    return dataclasses.replace(case, masks={**case.masks, **masks})


def masked_outputs(case: Case) -> list[str]:
    """A part of a model may have lost an output that has a mask, or the mask itself."""
    outputs, inputs = case.answers[0].expected, case.input_sets[0]
    return [output for output, name in case.masks.items() if output in outputs and name in inputs]


def read_elements(case: Case, input_set: int, output: str) -> Tensor:
    """Where the output's mask is not 0. The mask's axes are the output's first ones.

    A decoder's mask also covers the tokens in its cache, so of a longer last axis the end counts.
    """
    name = case.masks[output]
    mask, y = case.input_sets[input_set][name], case.answers[input_set].expected[output]
    if not (isinstance(mask, np.ndarray) and isinstance(y, np.ndarray)):
        raise InputError(f"the mask {name!r} and the output {output!r} must both be tensors")
    if 1 < mask.ndim <= y.ndim and any(map(decoder.is_cache, case.input_sets[input_set])):
        mask = mask[..., -y.shape[mask.ndim - 1] :]
    if mask.shape != y.shape[: mask.ndim]:
        raise InputError(
            f"the mask {name!r} has the shape {list(mask.shape)}, "
            f"which is not how the shape of {output!r} starts: {list(y.shape)}"
        )
    return np.broadcast_to((mask != 0).reshape(mask.shape + (1,) * (y.ndim - mask.ndim)), y.shape)


def notes(case: Case) -> Iterator[Note]:
    """Says how much each mask leaves out. If that is all of an output, a pass is no proof."""
    for output in masked_outputs(case):
        read = [read_elements(case, index, output) for index in range(len(case.answers))]
        total, kept = sum(each.size for each in read), sum(map(np.count_nonzero, read))
        yield Note(
            NoteKind.LEFT_OUT if kept else NoteKind.WEAK_GOLDEN,
            f"{total - kept} of the {total} elements of {output!r} are not judged, "
            f"since {case.masks[output]!r} is 0 there",
        )
