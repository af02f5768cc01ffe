"""Plans the input sets that a decoder starts from, so that all its inputs agree."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from touchstone.cases import inputs
from touchstone.cases.decoding.decoder import Decoder, InputRole, dimension, token_counters
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.inputs import InputPlan, InputSpec
from touchstone.cases.signature import Port
from touchstone.numerics.values import Tensor

PROMPT = 16


def planned(
    decoder: Decoder, plan: InputPlan, steps: int = 0, prompt: int = PROMPT
) -> tuple[InputPlan, tuple[Note, ...]]:
    """`plan` with all that it leaves open settled, and a note on each choice.

    Each set is a prefill, unless the plan or the model says otherwise. Where nothing else would
    test the cache, one more set is a step on a drawn one.
    """
    given = (spec.get(port.name, Draw()) for spec in plan.specs for port in decoder.inputs)
    if not any(isinstance(each, Draw) for each in given):
        return plan, ()
    sets = [_StatedSet(decoder, spec, sizes, steps, prompt) for spec, sizes in plan.each()]
    moments = [each.token_counts() for each in sets]
    chosen = [each.is_chosen for each in sets]
    if not steps and not any(past for past, _ in moments) and sets[-1].leaves_cache_open:
        moments.append(sets[-1].after(moments[-1][1]))
        sets.append(sets[-1])
        chosen.append(True)
    specs = [each.spec(*moment) for each, moment in zip(sets, moments, strict=True)]
    dims = {name: [each.sizes[name] for each in sets] for name in plan.dims}
    notes = tuple(
        Note(NoteKind.CHOSEN_INPUT, f"input set {index * (steps + 1)} {_told(*moment)}")
        for index, moment in enumerate(moments)
        if chosen[index]
    )
    return dataclasses.replace(plan, specs=specs, dims=dims, sets=1), notes


def _told(past: int, new: int) -> str:
    tokens = f"{new} token{'s' * (new != 1)}"
    return f"is {tokens} after a cache of {past}" if past else f"is a prefill of {tokens}"


@dataclasses.dataclass(frozen=True)
class _StatedSet:
    """What the user and the model state of one input set."""

    decoder: Decoder
    given: InputSpec
    sizes: Mapping[str, int]
    steps: int
    prompt: int

    @property
    def is_chosen(self) -> bool:
        return self._new is None or (self._past is None and not self._can_prefill)

    @property
    def leaves_cache_open(self) -> bool:
        is_drawn = all(isinstance(each, Draw) for each in self.given.values())
        has_room = (
            not self.decoder.is_buffered or sum(self.after(self.token_counts()[1])) <= self._room
        )
        is_shaped = any(getattr(self.given.get(name), "shape", None) for name in self.decoder.roles)
        return is_drawn and has_room and self._past is None and not is_shaped

    def token_counts(self) -> tuple[int, int]:
        """How many tokens are in the cache, and how many are new."""
        prompt = self.prompt
        if self.decoder.is_buffered and self._held:
            prompt = max(min(prompt, self._held - max(self.steps, 1) - 1), 1)
        if self._past is not None:
            return self._past, self._new or (1 if self._past else prompt)
        return (0, self._new or prompt) if self._can_prefill else (prompt, self._new or 1)

    def after(self, prefill: int) -> tuple[int, int]:
        fixed = dimension(self.decoder.tokens, 1)
        return prefill, fixed if isinstance(fixed, int) else 1

    def spec(self, past: int, new: int) -> InputSpec:
        decoder, spec = self.decoder, dict(self.given)
        batch = self._stated(decoder.tokens, 0) or self._cache_batch or 1
        held, width = past, past + new
        if decoder.is_buffered:
            held = width = self._room
        if past < 0 or not 0 < batch * width <= inputs.MAX_DRAWN_ELEMENTS:
            raise InputError(f"cannot draw {batch} rows of {new} tokens after a cache of {past}")

        def resize(port: Port, sizes: Mapping[int, int | None]) -> None:
            draw = spec.get(port.name, Draw())
            if isinstance(draw, Draw):
                shape: list[Any] = list(draw.shape or port.shape or ())
                for axis, size in sizes.items():
                    if size is not None and not isinstance(dimension(port, axis), int):
                        shape[axis] = size
                spec[port.name] = dataclasses.replace(draw, shape=shape)

        for port in decoder.beside_tokens():
            resize(port, {0: batch, 1: new})
        for port in self._of_encoder:
            resize(port, {0: batch, 1: self._source_length})
        for slot in decoder.slots:
            sizes = {-1: decoder.head_size if slot.axis else None}
            if len(slot.port.shape or ()) > 3 or dimension(slot.port, 0) == self._batch_name:
                sizes[slot.batch_axis] = batch  # With fewer axes, the first may count heads too.
            if slot.axis:
                sizes[slot.axis] = self._source_length if slot.is_cross else held
            resize(slot.port, sizes)
        for name, value in token_counters(
            decoder, self._visible(batch, past, new), new, width
        ).items():
            draw = spec.get(name, Draw())
            if type(draw) is Draw:
                spec[name] = self._as_shaped(name, draw, value)
            elif isinstance(draw, Draw):
                spec[name] = dataclasses.replace(draw, shape=value.shape)
        return spec

    def _as_shaped(self, name: str, draw: Draw, value: Tensor) -> Tensor:
        asked = Port(name, shape=None if draw.shape is None else tuple(draw.shape))
        if not asked.fits_shape(value.shape):
            raise InputError(
                f"input {name!r} cannot be {list(asked.shape or ())}: the tokens and the cache "
                f"ask for {list(value.shape)}"
            )
        return value

    def _visible(self, batch: int, past: int, new: int) -> Tensor:
        """Which tokens are no padding. Only a cache gets any, so each token has one to see."""
        mask = self.decoder.playing(InputRole.MASK)
        given = self.given.get(mask.name, Draw()) if mask else None
        if not isinstance(given, Draw | None) and np.shape(given) == (batch, past + new):
            return np.asarray(given).astype(bool)
        visible = np.ones((batch, past + new), bool)
        if type(given) is Draw and not (self.decoder.counts_mask or self.decoder.is_buffered):
            visible[0, : past // 4] = False
        return visible

    def _stated(self, port: Port, axis: int | None) -> int | None:
        given = self.given.get(port.name, Draw())
        shape = given.shape if isinstance(given, Draw) else np.shape(given)
        size = dimension(port if shape is None else Port(port.name, shape=tuple(shape)), axis)
        is_lazy = axis != 0 and port != self.decoder.tokens  # One name for every length.
        if isinstance(size, str) and not (is_lazy and size == dimension(self.decoder.tokens, 1)):
            return self.sizes.get(size)
        return size if isinstance(size, int) else None

    def _first_stated(self, axes: Mapping[Port, int | None]) -> int | None:
        return next(
            (n for p, axis in axes.items() if (n := self._stated(p, axis)) is not None), None
        )

    @property
    def _batch_name(self) -> int | str | None:
        return dimension(self.decoder.tokens, 0)

    @property
    def _cache_batch(self) -> int | None:
        return self._first_stated({slot.port: slot.batch_axis for slot in self.decoder.slots})

    @property
    def _width(self) -> int | None:
        mask = self.decoder.playing(InputRole.MASK)
        return self._stated(mask, -1) if mask else None

    @property
    def _held(self) -> int | None:
        return self._first_stated({slot.port: slot.axis for slot in self.decoder.growing})

    @property
    def _room(self) -> int:
        """The size of a cache that is a buffer."""
        return self._held or self._width or (self._new or self.prompt) + self.prompt + self.steps

    @property
    def _new(self) -> int | None:
        if (new := self._stated(self.decoder.tokens, 1)) == 0:
            raise InputError(f"input {self.decoder.tokens.name!r} needs at least one token")
        if new or not self._width or self.decoder.is_buffered:
            return new
        if self._held is not None:
            return self._width - self._held
        return self._width if self._can_prefill else 1

    @property
    def _past(self) -> int | None:
        if self.decoder.is_buffered:
            return None
        if self._held is None and self._width and self._new:
            return self._width - self._new
        return self._held

    @property
    def _can_prefill(self) -> bool:
        """False if the model takes one token at a time, or its encoder's cache from elsewhere."""
        decoder = self.decoder
        needs_cross = any(slot.is_cross for slot in decoder.slots)
        is_merged = decoder.playing(InputRole.USES_CACHE) is not None
        return dimension(decoder.tokens, 1) != 1 and (is_merged or not needs_cross)

    @property
    def _of_encoder(self) -> list[Port]:
        """The encoder's tokens, states and mask."""
        cache = {slot.port.name for slot in self.decoder.slots}
        ports = (p for p in self.decoder.inputs if self.decoder.is_encoders(p))
        return [p for p in ports if p.name not in cache and len(p.shape or ()) >= 2]

    @property
    def _source_length(self) -> int:
        cross = {slot.port: slot.axis for slot in self.decoder.slots if slot.is_cross}
        return self._first_stated({**dict.fromkeys(self._of_encoder, 1), **cross}) or PROMPT
