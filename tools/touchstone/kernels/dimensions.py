"""Finds which axes of a call's tensors can change their size, and which must change together.

A function declares nothing, so the reference is asked: it is given some axes at twice their size.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

Shapes = Mapping[str, tuple[int, ...]]
# A tensor's name, and a position in its shape.
Axis = tuple[str, int]

_MOST_PROBES = 300
_MOST_TOGETHER = 5  # Of more axes than this, only all of one size are tried together.
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclasses.dataclass(frozen=True)
class Dimension:
    """Axes whose sizes keep their ratios.

    Attributes:
        sizes: Of each axis, as given. The first is the smallest, and stands for them all.
        step: The reference takes only multiples of this.
    """

    sizes: Mapping[Axis, int]
    step: int = 1

    @property
    def key(self) -> str:
        name, axis = next(iter(self.sizes))
        return f"{name}.shape[{axis}]"

    @property
    def size(self) -> int:
        return next(iter(self.sizes.values()))

    def nearest(self, size: int) -> int:
        return -(-size // self.step) * self.step

    def at(self, size: int) -> dict[Axis, int]:
        return {axis: given * size // self.size for axis, given in self.sizes.items()}


def resized(shapes: Shapes, sizes: Mapping[Axis, int]) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(sizes.get((name, axis), size) for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }


def find(shapes: Shapes, takes: Callable[[Shapes], bool]) -> list[Dimension]:
    """`takes` says whether the reference runs on tensors of those shapes."""
    size_of = {(name, axis): n for name, shape in shapes.items() for axis, n in enumerate(shape)}
    probes = itertools.count()

    def doubles(axes: Sequence[Axis]) -> bool:
        return takes(resized(shapes, {axis: 2 * size_of[axis] for axis in axes}))

    def smallest_sets(units: list[list[Axis]]) -> Iterator[list[Axis]]:
        for chosen in _candidates(units, size_of):
            is_open = all(unit in units for unit in chosen)
            if is_open and next(probes) < _MOST_PROBES and doubles(axes := _joined(chosen)):
                units[:] = [unit for unit in units if unit not in chosen]
                yield axes

    found = []
    for axes in smallest_sets(_alike(shapes)):
        # Square matrices would stay square, and so hide a kernel that mixes their axes up.
        is_square = len({name for name, _ in axes}) < len(axes)
        parts = list(smallest_sets([[axis] for axis in axes])) if is_square else []
        found += parts if len(_joined(parts)) == len(axes) else [axes]

    order = list(size_of)

    def rank(axis: Axis) -> tuple[int, int]:
        return size_of[axis], order.index(axis)

    found.sort(key=lambda axes: min(map(order.index, axes)))
    sizes = ({axis: size_of[axis] for axis in sorted(x, key=rank)} for x in found)
    return [_with_step(Dimension(each), shapes, takes) for each in sizes]


def _with_step(dimension: Dimension, shapes: Shapes, takes: Callable[[Shapes], bool]) -> Dimension:
    """Tries an odd multiple of each step, a little above the given size."""
    unit = dimension.size // math.gcd(*dimension.sizes.values())
    steps = (unit * each for each in _STEPS if dimension.size % (unit * each) == 0)
    sizes = ((step, step * ((dimension.size // step + 1) | 1)) for step in steps)
    taken = (step for step, size in sizes if takes(resized(shapes, dimension.at(size))))
    return Dimension(dimension.sizes, next(taken, unit))


def _alike(shapes: Shapes) -> list[list[Axis]]:
    """Axes in the same place and of the same size, as those of a query and a key are.

    A kernel may well assume that they agree. An axis of 1 is for broadcasting, unless it is first.
    """
    groups: dict[tuple[int, int, int], list[Axis]] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if size > 1 or (size == 1 and axis == 0):
                groups.setdefault((len(shape) * (size > 1), axis, size), []).append((name, axis))
    return list(groups.values())


def _candidates(
    units: Sequence[list[Axis]], size_of: Mapping[Axis, int]
) -> Iterator[tuple[list[Axis], ...]]:
    """Sets of units, the smaller first: those of one size, and then those still left of several."""
    by_size: dict[int, list[list[Axis]]] = {}
    for unit in units:
        by_size.setdefault(size_of[unit[0]], []).append(unit)
    for same in by_size.values():
        for count in sorted({*range(1, min(len(same), _MOST_TOGETHER)), len(same)}):
            yield from itertools.combinations(same, count)
    left = ([x for x in same if x in units] for size, same in by_size.items() if size > 1)
    groups = list(filter(None, left))
    for count in (2, 3):
        for chosen in itertools.combinations(groups, count):
            yield tuple(itertools.chain(*chosen))


def _joined(units: Sequence[Sequence[Axis]]) -> list[Axis]:
    return [axis for unit in units for axis in unit]
