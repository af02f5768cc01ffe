"""The choices that make a trial, recorded so that it can be made again, or made simpler.

Every choice is a knob with a name, whose first option is the plainest. So a trial is told by the
few knobs that are turned, and to shrink it is to turn them back.

A plan says which knobs a seed turns. `steer` chooses among plans, and never looks at results, so a
range of seeds gives the same trials everywhere.
"""

import dataclasses
import random
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

DATA = "data"  # The knob that seeds the elements of tensors.
DATA_SEEDS = range(1 << 16)

_RARELY = 0.04

RIVALS = 4
SEEDS_PER_HUNT = 1 << 40

_SLOTS = 1 << 22  # A table of fixed size, so that a long hunt takes no more memory.
_MOST_COUNTED = 255


class InvalidChoices(Exception):
    """These choices make no valid trial."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that a trial is made from.

    Attributes:
        subject: A pattern, or the case whose inputs are searched.
        turned: By knob, the index of its option.
    """

    subject: str
    turned: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def keeping(self, knobs: Collection[str]) -> "Recipe":
        return Recipe(self.subject, {k: at for k, at in self.turned.items() if k in knobs})


class Knobs:
    """Answers each choice from a recipe.

    Args:
        chance: Turns the knobs that are neither in the recipe nor `settled`.

    Attributes:
        met: How many options each knob had.
        rare: The knobs that chance seldom turns.
        chosen: The option of each turned knob.
    """

    def __init__(
        self, recipe: Recipe, chance: random.Random | None = None, settled: Collection[str] = ()
    ) -> None:
        self.met: dict[str, int] = {}
        self.rare: set[str] = set()
        self.chosen: dict[str, object] = {}
        self._subject, self._turned = recipe.subject, dict(recipe.turned)
        self._chance, self._settled = chance, settled

    @property
    def recipe(self) -> Recipe:
        """The recipe that makes the same choices again, with nothing left to chance."""
        return Recipe(self._subject, {name: self._turned[name] for name in self.chosen})

    def pick(self, name: str, options: Sequence[T], *, rare: bool = False) -> T:
        if not options:
            raise InvalidChoices(f"{name} has no option")
        if name not in self.met:
            self.met[name] = len(options)
            if rare:
                self.rare.add(name)
            is_open = name not in self._turned and name not in self._settled
            if is_open and self._chance and (not rare or self._chance.random() < _RARELY):
                self._turned[name] = self._chance.randrange(len(options))
        if index := self._turned.get(name, 0) % len(options):
            self.chosen[name] = options[index]
        return options[index]


@dataclasses.dataclass(frozen=True)
class Plan:
    """A trial before it is made. `features` name what it would try."""

    choices: Knobs
    features: Sequence[str]


def steer(plan: Callable[[int], Plan], hunt_seed: int) -> Iterator[Plan]:
    """Of each few rival seeds, the plan with most that is untried. No two hunts share a seed."""
    tried = bytearray(_SLOTS)

    def slots(each: Plan) -> list[int]:
        return [zlib.crc32(feature.encode()) % _SLOTS for feature in each.features]

    def novelty(each: Plan) -> float:
        return sum(1 / (1 + tried[slot]) for slot in slots(each)) / max(len(each.features), 1)

    for seed in range(hunt_seed * SEEDS_PER_HUNT, (hunt_seed + 1) * SEEDS_PER_HUNT, RIVALS):
        best = max(map(plan, range(seed, seed + RIVALS)), key=novelty)
        for slot in slots(best):
            tried[slot] = min(tried[slot] + 1, _MOST_COUNTED)
        yield best
