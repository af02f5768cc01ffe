"""A variation is a set of changes to the given call, which a user can read and type.

`x.shape[1]=129,x.layout=sliced,weight.values=large,call=repeated` is one.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from touchstone.cases import inputs
from touchstone.cases.errors import InputError
from touchstone.cases.torch_calls import INTERLEAVED, OUTPUT, REPEATED, STATE, Call, upstream_of
from touchstone.kernels import dimensions, tensors
from touchstone.kernels.dimensions import Dimension, Shapes

Variation = Mapping[str, int | str]

VALUES, SIZES, LAYOUTS = KINDS = ("values", "sizes", "layouts")
CALL, SEED, WEIGHTS = "call", "seed", f"{STATE}values"
MOST_ELEMENTS = 2**31
_RANGE = re.compile(r"-?\d+\.?\d*:-?\d+\.?\d*")


def spelled(variation: Variation) -> str:
    return ",".join(f"{key}={value}" for key, value in variation.items())


def asked_for(vary: str | Sequence[str] | None) -> tuple[set[str], Variation]:
    """The kinds of variation that `vary` names, and the one variation that it may spell out."""
    if vary is None:
        return {*KINDS}, {}
    texts = [vary] if isinstance(vary, str) or not isinstance(vary, Sequence | set) else vary
    words = [word.strip() for text in texts for word in str(text).split(",")]
    for word in words:
        if word not in (*KINDS, "none") and "=" not in word:
            raise InputError(f"vary takes {', '.join(KINDS)} or none, not {word!r}")
    changes = (word.rpartition("=") for word in words if "=" in word)
    return {*KINDS} & {*words}, {k: int(v) if v.isdecimal() else v for k, _, v in changes}


def sizes_in(variation: Variation) -> dict[str, int]:
    return {key: int(size) for key, size in variation.items() if key.endswith("]")}


def forward_only(call: Call) -> Call:
    passed = {name: x for name, x in call.tensors.items() if not is_upstream(name)}
    return dataclasses.replace(call, tensors=passed, differentiated=())


def is_upstream(name: str) -> bool:
    return name.startswith(upstream_of(OUTPUT))


def arguments(call: Call) -> dict[str, torch.Tensor]:
    """The tensors that a caller passes."""
    return {n: x for n, x in call.tensors.items() if not (n.startswith(STATE) or is_upstream(n))}


def shapes_of(call: Call) -> Shapes:
    return {name: tuple(x.shape) for name, x in arguments(call).items()}


def validate(variation: Variation, given: Call, found: Sequence[Dimension]) -> None:
    """Raises InputError for a change that `given` cannot have."""

    def is_style(value: int | str) -> bool:
        return value in tensors.STYLES or bool(_RANGE.fullmatch(str(value)))

    floats = (name for name, x in arguments(given).items() if tensors.may_change(x, tensors.SIGNED))
    passed = (name for name in given.tensors if not name.startswith(STATE))
    tests: dict[str, Callable[[int | str], bool]] = {
        **{each.key: lambda n: isinstance(n, int) and n > 0 for each in found},
        **{f"{name}.layout": tensors.LAYOUTS.__contains__ for name in passed},
        **{f"{name}.values": is_style for name in floats},
        WEIGHTS: is_style,
        CALL: (REPEATED, INTERLEAVED).__contains__,
        SEED: lambda n: isinstance(n, int),
    }
    for key, value in variation.items():
        if key not in tests:
            raise InputError(f"{key} cannot be varied; these can: {', '.join(tests)}")
        if not tests[key](value):
            raise InputError(f"{key} cannot be {value}; docs/kernels.md lists the variations")
    if elements(given, found, variation) > MOST_ELEMENTS:
        raise InputError(f"{spelled(variation)} has over {MOST_ELEMENTS:,} elements")


def elements(given: Call, found: Sequence[Dimension], variation: Variation) -> int:
    return sum(int(np.prod(x, dtype=object)) for x in _shapes(given, found, variation).values())


def at_shapes(given: Call, shapes: Shapes, seed: Sequence[int] | None) -> Call:
    """The call without its upstream gradients, at other sizes. With no seed, no float is drawn."""
    old = shapes_of(given)
    sizes = [pair for name in old for pair in zip(old[name], shapes[name], strict=True)]
    sizes += [
        (n, n) for name, x in given.tensors.items() if name.startswith(STATE) for n in x.shape
    ]
    values = {name: x for name, x in given.tensors.items() if not is_upstream(name)}
    layouts = dict(given.layouts)
    for name, shape in shapes.items() if shapes != old else ():
        x, rng = values[name], inputs.stream(seed or [], name)
        new = tensors.stretched(x, shape) if seed is None else tensors.resized(x, shape, rng)
        values[name] = tensors.in_range(x, new, sizes, rng)
        if name in layouts and shape != old[name]:  # It keeps the order of its axes in memory.
            strides = layouts[name][0]
            order = sorted(range(x.ndim), key=lambda axis: -strides[axis] or -np.inf)
            layouts[name] = tensors.in_order(shape, order), 0
    return dataclasses.replace(given, tensors=values, layouts=layouts)


def applied(
    given: Call, found: Sequence[Dimension], variation: Variation, seed: Sequence[int]
) -> Call:
    """The call with the variation's sizes and values, and with no upstream gradients yet."""
    call = at_shapes(given, _shapes(given, found, variation), seed)
    values = dict(call.tensors)
    for name, x in call.tensors.items():
        is_weight = name.startswith(STATE) and isinstance(x, torch.nn.Parameter)
        style = variation.get(WEIGHTS if is_weight else f"{name}.values")
        if style and tensors.may_change(x, style):
            values[name] = tensors.styled(x, str(style), inputs.stream([*seed, 1], name))
    return with_layouts(dataclasses.replace(call, tensors=values), variation)


def with_layouts(call: Call, variation: Variation) -> Call:
    layouts = dict(call.layouts)
    for name, x in call.tensors.items():
        # The gradient of a sum is broadcast along every axis.
        kind, axes = variation.get(f"{name}.layout"), x.ndim if is_upstream(name) else 1
        if kind and (layout := tensors.layout(str(kind), x.shape, axes)):
            layouts[name] = layout
    return dataclasses.replace(call, layouts=layouts)


def with_history(call: Call, history: str, other: Call) -> Call:
    return dataclasses.replace(call, history=history, other=arguments(other))


def _shapes(given: Call, found: Sequence[Dimension], variation: Variation) -> Shapes:
    chosen = (each.at(int(variation[each.key])) for each in found if each.key in variation)
    return dimensions.resized(shapes_of(given), {k: n for x in chosen for k, n in x.items()})
