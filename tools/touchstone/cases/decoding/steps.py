"""Makes each decoding step's inputs from the inputs and outputs of the one before."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from touchstone.cases import inputs
from touchstone.cases.case import Case, Freedom
from touchstone.cases.decoding.decoder import (
    Decoder,
    InputRole,
    dimension,
    for_steps,
    token_counters,
)
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import files
from touchstone.numerics.values import Tensor, Values, describe

Run = Callable[[Values], Values]


def taken(draft: Case, found: Decoder | None, run: Run) -> Case:
    """The draft with its steps as input sets, each after the set that it goes on from.

    They are ordinary sets, so a backend gets the right cache at each step, and not its own.
    """
    decoder, count = for_steps(found), draft.steps
    if len(draft.input_sets) * (count + 1) > inputs.MAX_INPUT_SETS:
        raise InputError(f"with its steps, a case has at most {inputs.MAX_INPUT_SETS} input sets")
    input_sets, notes = list[Values](), list(draft.notes)
    for first in draft.input_sets:
        start = len(input_sets)
        input_sets += [first, *_steps(decoder, first, count, run)]
        which = f"sets {start + 1} to {start + count} are decoding steps"
        which = which if count > 1 else f"set {start + 1} is a decoding step"
        notes.append(Note(NoteKind.CHOSEN_INPUT, f"input {which} after set {start}"))
    return dataclasses.replace(
        draft,
        input_sets=tuple(input_sets),
        answers=tuple(a for first in draft.answers for a in (first, *[Answer({})] * count)),
        notes=tuple(notes),
        steps=0,
        freedom=Freedom(),
    )


def _steps(decoder: Decoder, first: Values, count: int, run: Run) -> Iterator[Values]:
    current = first
    for step in range(count):
        outputs = run(current)
        with files.blame(f"decoding step {step + 1}"):
            current = _following(decoder, first, current, outputs, step)
            _check_shapes(decoder, current)
        yield current


def _check_shapes(decoder: Decoder, values: Values) -> None:
    for port in decoder.inputs:
        if isinstance(x := values[port.name], np.ndarray) and not port.fits_shape(x.shape):
            raise InputError(f"input {port.name!r} would be {describe(x)}, but it must be {port}")


def _following(
    decoder: Decoder,
    first: Mapping[str, Any],
    before: Mapping[str, Any],
    outputs: Mapping[str, Any],
    step: int,
) -> Values:
    fixed = dimension(decoder.tokens, 1)
    new = fixed if isinstance(fixed, int) else 1
    so_far = _visible(decoder, before)
    visible = np.pad(so_far, [(0, 0), (0, new)], constant_values=True)
    width = visible.shape[1]
    if decoder.is_buffered:
        width = _held(decoder, before)
        if visible.shape[1] > width:
            raise InputError(f"the cache is full, at {width} tokens")
    following = dict(before)
    for name, value in token_counters(decoder, visible, new, width).items():
        following[name] = value.astype(before[name].dtype)  # A module has a float16 variant.

    for port in decoder.beside_tokens():  # With no scores to go by, the prompt comes round again.
        following[port.name] = first[port.name].take(range(step, step + new), 1, mode="wrap")
    tokens = following[decoder.tokens.name]
    if decoder.logits and tokens.ndim == 2 and tokens.dtype.kind in "iu":
        tokens[:] = _greedy(outputs[decoder.logits], so_far)[:, None]

    if positions := decoder.playing(InputRole.POSITIONS):  # The user's may be offset.
        old, fresh = before[positions.name], following[positions.name]
        if old.ndim > 1 and old.shape[-1] == before[decoder.tokens.name].shape[1]:
            fresh += old.max(-1, keepdims=True) + 1 - fresh[..., :1]

    flag = decoder.playing(InputRole.USES_CACHE)
    was_prefill = flag is not None and not before[flag.name].any()
    for slot in decoder.slots:  # After its prefill, a merged decoder returns a dummy cross cache.
        if slot.present and (was_prefill or not slot.is_cross):
            following[slot.port.name] = outputs[slot.present.name]
    return following


def _greedy(logits: Tensor, visible: Tensor) -> Tensor:
    """Each row's likeliest token, after its last that is no padding."""
    scores = logits.reshape(len(visible), -1, logits.shape[-1]).astype(np.float64)
    back = np.minimum(visible[:, ::-1].argmax(1), scores.shape[1] - 1)
    return np.asarray(scores[np.arange(len(scores)), -1 - back].argmax(-1))


def _visible(decoder: Decoder, values: Mapping[str, Any]) -> Tensor:
    """For each row, which tokens in the cache and in `values` are no padding."""
    batch, new = values[decoder.tokens.name].shape[:2]
    port = decoder.playing(InputRole.MASK)
    mask = values[port.name] if port and values[port.name].ndim == 2 else None
    if not decoder.is_buffered:
        total = _held(decoder, values) + new if mask is None else mask.shape[1]
    elif port := decoder.playing(InputRole.PLACES) or decoder.playing(InputRole.PAST_LENGTH):
        total = int(values[port.name].min()) + new
    elif mask is not None:
        total = mask.shape[1] - int(mask.any(0)[::-1].argmax())
    elif port := decoder.playing(InputRole.LAST_PLACE) or decoder.playing(InputRole.POSITIONS):
        total = int(values[port.name].max()) + 1
    else:
        raise InputError("the cache has a fixed size, but no input says how full it is")
    return np.ones((batch, total), bool) if mask is None else mask[:, :total].astype(bool)


def _held(decoder: Decoder, values: Mapping[str, Any]) -> int:
    return max((values[slot.port.name].shape[slot.axis] for slot in decoder.growing), default=0)
