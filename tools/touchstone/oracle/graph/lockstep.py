"""Takes several runs through one graph together, so that each weight is read once and dropped.

The leader runs a stretch of nodes, and the followers then run it too, while the leader is on the
next. Runs share nothing that they change, so neither the number of cores nor the length of a
stretch shows in their results. A small model is one stretch, and starts no thread.
"""

import concurrent.futures
import contextvars
import dataclasses
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from touchstone.cases import progress
from touchstone.numerics.faults import Place
from touchstone.oracle.graph.prepared import Frame, Node, PreparedGraph, constant
from touchstone.oracle.graph.steps import Hook
from touchstone.oracle.graph.types import Typed

# All in elements. A stretch ends once it has read and made this many.
_STRETCH = 2**19
# Weights that are no more than this in all are kept for the next run.
_KEPT = 2**25
# An integer tensor no larger may be a shape, which all runs are likely to agree on.
_SHAPE = 8
# Once glibc has freed a block of this many bytes, it reuses smaller ones. Until then it gives each
# back to Linux, and page faults take a fifth of the time.
_REUSED = 31 << 20


class Follower(NamedTuple):
    """Until the main graph's node that holds `start`, it takes the leader's values as they are."""

    hook: Hook | None
    start: Place = ()


class Weights:
    """Reads a graph's weights."""

    def __init__(self, graph: PreparedGraph) -> None:
        self._stored = graph.weights
        self._kept: dict[str, Typed] = {}
        self._keeps = sum(math.prod(each.dims) for each in graph.weights.values()) <= _KEPT

    def missing(self, node: Node, frame: Frame) -> dict[str, Typed]:
        """Those that `node` is the first to read."""
        names = (name for name in node.reads if name in self._stored and name not in frame.values)
        read = {name: self._kept.get(name) or constant(name, self._stored[name]) for name in names}
        self._kept |= read if self._keeps else {}
        return read


@dataclasses.dataclass(frozen=True)
class _Led:
    """What the leader did at one node. `computed` is from before its hook."""

    node: Node
    weights: Mapping[str, Typed]
    inputs: list[Typed]
    computed: list[Typed]
    outputs: list[Typed]


class Lane:
    """One run on its way."""

    def __init__(
        self, graph: PreparedGraph, arguments: Mapping[str, Typed], follower: Follower
    ) -> None:
        self.graph = graph
        self.frame = graph.start(arguments, Frame({}, follower.hook, depth=0))
        self.error: Exception | None = None
        self._start = follower.start[:1]

    def lead(self, weights: Weights, *, is_followed: bool) -> Iterator[list[_Led]]:
        """Runs one stretch at a time. With nobody to follow, it keeps no value for them."""
        stretch, size = [], 0
        for node in self.graph.nodes:
            led = self._lead(node, weights.missing(node, self.frame))
            size += sum(getattr(x.value, "size", 0) for x in (*led.weights.values(), *led.outputs))
            stretch.append(led := led if is_followed else _Led(node, {}, [], [], []))
            # Else every follower would hold its own copy of that weight until the next stretch.
            if size >= _STRETCH and not node.makes_weights:
                yield stretch
                stretch, size = [], 0
        yield stretch

    def _lead(self, node: Node, weights: Mapping[str, Typed]) -> _Led:
        self.frame.values.update(weights)
        inputs = node.read(self.frame)
        computed = node.compute(inputs, self.frame)
        node.write(outputs := node.hooked(inputs, computed, self.frame), self.frame)
        return _Led(node, weights, inputs, computed, outputs)

    def follow(self, stretch: Sequence[_Led]) -> None:
        try:
            for led in () if self.error else stretch:
                self.frame.values.update(led.weights)
                self._start = () if led.node.place == self._start else self._start
                led.node.write(led.outputs if self._start else self._outputs(led), self.frame)
        except Exception as error:
            self.error = error
            self.frame.values.clear()

    def _outputs(self, led: _Led) -> list[Typed]:
        inputs = led.node.read(self.frame)
        if led.node.is_plain and all(map(operator.is_, inputs, led.inputs)):
            computed = led.computed
        else:
            computed = [*map(_shared, led.node.compute(inputs, self.frame), led.computed)]
        return led.node.hooked(inputs, computed, self.frame)


def run(
    leader: Lane, followers: Sequence[Lane], weights: Weights, on_stretch: Callable[[], None]
) -> None:
    """Takes every lane to the graph's end. What stops the leader is raised.

    Args:
        on_stretch: Called, while no lane runs, between one stretch of the leader's and the next.
            The followers have by then left the stretch before those.
    """
    nodes, stretches = len(leader.graph.nodes), leader.lead(weights, is_followed=bool(followers))
    stretch: list[_Led] | None = next(stretches)
    assert stretch is not None
    progress.expect(1 + len(followers))
    if len(stretch) == nodes:
        for lane in followers:
            lane.follow(stretch)
        progress.advance(1 + len(followers))
        return
    np.empty(_REUSED, np.uint8)
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        while stretch is not None:
            on_stretch()
            ahead = pool.submit(contextvars.copy_context().run, lambda: next(stretches, None))
            behind = [
                pool.submit(contextvars.copy_context().run, lane.follow, stretch)
                for lane in followers
            ]
            for job in behind:
                job.result()
            progress.advance((1 + len(followers)) * len(stretch) / nodes)
            stretch = ahead.result()


def _shared(own: Typed, leaders: Typed) -> Typed:
    """The leader's value if both are one shape, so that what follows is not done again."""
    a, b = own.value, leaders.value
    if isinstance(a, np.ndarray) and a.dtype == np.int64 and a.size <= _SHAPE:
        return leaders if own.type == leaders.type and np.array_equal(a, b) else own
    return own
