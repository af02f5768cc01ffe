"""A torch module declares nothing of its inputs, so their ports come from what it is given."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from touchstone.cases.case import Freedom
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputPlan, InputSpec
from touchstone.cases.signature import Port
from touchstone.numerics.values import Values, is_float


def of(specs: Sequence[InputSpec], as_declared: Sequence[Port]) -> list[Port]:
    """An axis is dynamic if it has a name, or if the input sets differ in its size."""
    declared = {port.name: port.shape or () for port in as_declared}
    ports, names = [], dict[tuple[Any, ...], str]()
    for name, given in specs[0].items():
        port = _port(name, given)
        others = [spec[name] for spec in specs[1:] if name in spec]
        shapes = [port.shape or (), *(_shape(other) or port.shape or () for other in others)]
        shape = list(shapes[0])
        for axis, sizes in enumerate(zip(*shapes, strict=False)):
            stated = (*declared.get(name, ())[axis:], None)[0]
            if isinstance(stated, str) and len(declared[name]) == len(shape):
                shape[axis] = stated
            elif len(set(sizes)) > 1 and isinstance(sizes[0], int):
                shape[axis] = names.setdefault(sizes, f"size_{len(names)}")
        ports.append(dataclasses.replace(port, shape=tuple(shape)))
    return ports


def float_freedom(plan: InputPlan, ports: Sequence[Port], made: Sequence[Values]) -> Freedom:
    """Only the module knows which integers it takes, so those are not drawn from other ranges."""
    floats = {port.name for port in ports if port.dtype is not None and is_float(port.dtype)}
    free = {name: () for name in plan.freedom(ports, made[0]).inputs if name in floats}
    return Freedom(free, sizes=plan.open_sizes(ports, made))


def _port(name: str, given: Any) -> Port:
    if isinstance(given, Draw):
        if given.shape is None:
            raise InputError(f"input {name!r} needs a shape, such as `Normal(shape=[2, 3])`")
        dtype = np.float32 if given.dtype is None else given.dtype
        return Port(name, dtype=np.dtype(dtype), shape=tuple(given.shape))
    # As in torch, plain Python floats are float32.
    array = np.asarray(given if hasattr(given, "__array__") else torch.tensor(given))
    return Port(name, dtype=array.dtype.newbyteorder("="), shape=array.shape)


def _shape(given: Any) -> Sequence[int | str] | None:
    return given.shape if isinstance(given, Draw) else np.shape(given)


def like(own: Any, draw: Draw) -> Draw:
    """A draw from the flags, with the type and shape of the source's input where it has none."""
    port = _port("", own)
    base = own if isinstance(own, Draw) and type(draw) is Draw else draw
    shape = [
        size
        for size in (port.shape if draw.shape is None else draw.shape) or ()
        if size is not None
    ]
    return dataclasses.replace(base, shape=shape, dtype=port.dtype)
