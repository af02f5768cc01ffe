"""The names, types and shapes of a torch module's inputs and outputs.

A module declares none of these, so they come from what it is given and what it returns.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from touchstone.authoring.declaration import Options
from touchstone.cases.case import Freedom
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputPlan, InputSpec
from touchstone.cases.signature import Port
from touchstone.numerics.values import Values, is_float


def inputs_of(specs: Sequence[InputSpec], as_declared: Sequence[Port]) -> list[Port]:
    """A port for each input. An axis is dynamic if it is named, or differs between sets."""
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
    """Lets the float inputs be redrawn, but not the integers, whose range only the module knows."""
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


def draw_like(own: Any, draw: Draw) -> Draw:
    """A draw from the flags, with the type and shape of the source's input where it has none."""
    port = _port("", own)
    base = own if isinstance(own, Draw) and type(draw) is Draw else draw
    shape = [
        size
        for size in (port.shape if draw.shape is None else draw.shape) or ()
        if size is not None
    ]
    return dataclasses.replace(base, shape=shape, dtype=port.dtype)


def chosen_output_names(
    result: Any, input_names: Collection[str], options: Options, prefers_keys: bool
) -> list[str]:
    """The keys of a dict result as the outputs' names, or nothing if the outputs stay numbered.

    The keys are used if the options name outputs by them, or name none and `prefers_keys`.
    """
    stated = options.get("expected", options.get("known", {}))
    if callable(stated):
        return []
    each_set = [stated] if isinstance(stated, Mapping) else stated
    named = {name for each in each_set for name in each}
    named |= {each.output for each in options.get("tolerances", ()) if each.output}
    found = output_keys(result, input_names)
    return found if (named <= {*found} if named else prefers_keys) else []


def output_keys(result: Any, input_names: Collection[str]) -> list[str]:
    """Names for the tensors of a result that is a dict, such as `logits` or `boxes.0`; or none."""
    if not isinstance(result, Mapping):
        return []
    paths = [path for path, leaf in pytree.tree_leaves_with_path(result) if leaf is not None]
    names = [".".join(map(_key, path)) for path in paths]
    return names if len({*names, *input_names, ""}) == len(names) + len(input_names) + 1 else []


def _key(step: Any) -> str:
    """A dict's key, a list's index or an attribute's name."""
    return str(*dataclasses.astuple(step))
