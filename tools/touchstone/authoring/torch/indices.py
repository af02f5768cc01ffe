"""Draws integers that a torch module takes as indices or labels, by trying which it runs on."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from touchstone.cases.draws import Draw, Shape
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.inputs import InputPlan, InputSpec
from touchstone.cases.signature import Port
from touchstone.cases.torch_programs import state_restored
from touchstone.cases.torch_tensors import from_numpy
from touchstone.numerics.values import Tensor, Values

_PLAIN_RANGE = range(20)  # The integers that a plain Draw gives.
_LARGER_SIZE = 4  # An axis of this size leaves room for indices to differ.
_OVERWRITING = ("scatter", "index_copy", "index_put", "put")


def draw(
    plan: InputPlan, ports: Sequence[Port], make: Callable[[], torch.nn.Module]
) -> tuple[tuple[Values, ...], tuple[Note, ...]]:
    """As `plan.make`, but a plain Draw of integers that the module rejects is drawn again."""
    input_sets, notes = plan.make(ports)
    specs = [plan.specs[index % len(plan.specs)] for index in range(len(input_sets))]
    free = list(map(_plain_integers, specs, input_sets))
    if not any(free):
        return input_sets, notes
    runner = ModuleRunner(make())
    mended, stuck = list[Values](), False
    for index, (inputs, names) in enumerate(zip(input_sets, free, strict=True)):
        redrawn = _redrawn(runner, inputs, names, (plan.seed, index))
        stuck |= not all(tensor.any() for tensor in redrawn.values())
        mended.append({**inputs, **redrawn})
    sizes = dict.fromkeys(size for port in ports for size in port.shape or ())
    cramped = [size for size in sizes if isinstance(size, str) and _chosen(size, 1) in notes]
    if not (stuck and cramped):
        return tuple(mended), notes
    # Only index 0 fits a size of 1, and nobody asked for that size.
    roomy = dataclasses.replace(plan, dims={**plan.dims, **dict.fromkeys(cramped, _LARGER_SIZE)})
    larger, other_notes = draw(roomy, ports, make)
    if not all(map(runner.runs, larger)):
        return tuple(mended), notes
    return larger, (*(_chosen(name, _LARGER_SIZE) for name in cramped), *other_notes)


def _chosen(dimension: str, size: int) -> Note:
    return Note(NoteKind.CHOSEN_INPUT, f"{dimension} = {size}")


def _plain_integers(spec: InputSpec, inputs: Values) -> dict[str, Tensor]:
    return {
        name: x
        for name, x in inputs.items()
        if type(spec.get(name, Draw())) is Draw
        and isinstance(x, np.ndarray)
        and x.dtype.kind in "iu"
        and x.size
    }


def _redrawn(
    runner: "ModuleRunner", inputs: Values, free: Mapping[str, Tensor], seed: tuple[int, int]
) -> dict[str, Tensor]:
    """New values for those of the `free` inputs that need them, if any make the module run."""
    if not free or runner.runs(inputs):
        return {}
    # While one input is tried, the others hold 0, as an index can, or 1, as a length can.
    constants = (inputs | {n: np.full_like(x, fill) for n, x in free.items()} for fill in (0, 1))
    if not (safe := next(filter(runner.runs, constants), None)):
        return {}
    pick = _distinct if runner.overwrites(safe) else _spread

    def fits(name: str, x: Tensor) -> bool:
        return runner.runs(safe | {name: x})

    def sample(name: str, values: Sequence[int]) -> Tensor:
        rng = np.random.default_rng([*seed, zlib.crc32(name.encode())])
        drawn = np.array(values, free[name].dtype)[pick(rng, len(values), free[name].shape), ...]
        options = (drawn, *_in_order(drawn))
        return next((x for x in options if x.any() and fits(name, x)), drawn)

    # Inputs that each fit may still not fit together, as when they are added.
    rejected = [name for name, x in free.items() if not fits(name, x)] or list(free)
    valid = {n: [v for v in _PLAIN_RANGE if fits(n, np.full_like(free[n], v))] for n in rejected}
    while all(valid.values()):
        redrawn = {name: sample(name, values) for name, values in valid.items()}
        if runner.runs(inputs | redrawn):
            return redrawn
        max(valid.values(), key=len).pop()
    return {}


def _spread(rng: np.random.Generator, count: int, shape: Shape) -> Tensor:
    """Numbers below `count`. However few there are, they reach both ends."""
    picks = np.asarray(rng.integers(count, size=shape))
    ends = rng.permutation(picks.size)[:2]
    picks.flat[ends] = [count - 1, 0][: len(ends)]
    return picks


def _distinct(rng: np.random.Generator, count: int, shape: Shape) -> Tensor:
    """Numbers below `count` that differ along each axis, as far as there are enough."""
    order = np.append(count - 1, rng.permutation(count - 1))
    return np.asarray(order[np.indices(shape).sum(0) % count])


def _in_order(drawn: Tensor) -> tuple[Tensor, Tensor]:
    """The draw in falling order, as packed lengths are; and offsets that rise from 0."""
    falling, rising = np.sort(drawn, None)[::-1], np.arange(drawn.size, dtype=drawn.dtype)
    return falling.reshape(drawn.shape), rising.reshape(drawn.shape)


class ModuleRunner:
    """Runs a module, and leaves its buffers as they were."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module

    def runs(self, inputs: Values) -> bool:
        arguments = [from_numpy(value) for value in inputs.values()]
        with torch.no_grad(), state_restored(self._module, parameters=False):
            try:
                self._module(*arguments)
            except Exception:
                return False
        return True

    def overwrites(self, inputs: Values) -> bool:
        """Whether the module writes at indices, where a repeated index has no defined result."""
        with _Calls() as calls:
            self.runs(inputs)
        return not calls.names.isdisjoint(_OVERWRITING)


class _Calls(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: set[str] = set()

    def __torch_dispatch__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        self.names.add(func.overloadpacket.__name__.rstrip("_"))
        return func(*args, **(kwargs or {}))
