"""Takes several runs through one graph together, so that each weight is read once and dropped.

The nodes are divided into stretches. One run, the leader, goes through a stretch, and the other
runs then follow it while the leader is on the next. Runs share nothing that they change, so neither
the number of cores nor the length of a stretch affects their results. A small model is one stretch,
and starts no thread.
"""

import concurrent.futures
import contextvars
import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from touchstone.cases import cores, progress
from touchstone.numerics.faults import Place
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.prepared import Frame, PreparedGraph, PreparedNode, read_initializer
from touchstone.oracle.graph.protos import Typed
from touchstone.oracle.graph.steps import Hook

# A stretch ends once its weights and outputs have this many elements.
_STRETCH = 2**19
# If a model's weights have at most this many elements, they are kept for the next run.
_KEPT = 2**25
# Two tensors are compared whole only if they agree in a sample of about this many elements.
_SAMPLE = 64
# Once glibc has freed a block of this many bytes, it reuses smaller ones. Until then it gives each
# back to Linux, and page faults take a fifth of the time.
_HEAP_THRESHOLD_BYTES = 31 << 20


class Follower(NamedTuple):
    """A run beside the leader, with a hook of its own.

    It copies the leader's values until it reaches the main graph's node that holds `start`. Of the
    nodes that have no inner ones, its hook is shown only those that it `acts_on`.
    """

    hook: Hook | None
    start: Place = ()
    acts_on: Callable[[PreparedNode], bool] = lambda node: True


class WeightReader:
    """Reads a graph's weights when a node needs them, and keeps them if they are small."""

    def __init__(self, graph: PreparedGraph) -> None:
        self._stored = graph.weights
        self._kept: dict[str, Typed] = {}
        self._keeps = sum(math.prod(each.dims) for each in graph.weights.values()) <= _KEPT

    def missing(self, node: PreparedNode, frame: Frame) -> dict[str, Typed]:
        """The weights that `node` reads and that `frame` does not hold yet."""
        names = (name for name in node.reads if name in self._stored and name not in frame.values)
        read = {
            name: self._kept.get(name) or read_initializer(name, self._stored[name])
            for name in names
        }
        self._kept |= read if self._keeps else {}
        return read


@dataclasses.dataclass(frozen=True)
class _LeaderResult:
    """The leader's values at one node. `computed` are the outputs before the hook changed them."""

    node: PreparedNode
    weights: Mapping[str, Typed]
    inputs: list[Typed]
    computed: list[Typed]
    outputs: list[Typed]


class LockstepRun:
    """The state of one run, which is the leader or a follower."""

    def __init__(
        self, graph: PreparedGraph, arguments: Mapping[str, Typed], follower: Follower
    ) -> None:
        self.graph = graph
        self.frame = graph.start(arguments, Frame({}, follower.hook, depth=0))
        self.error: Exception | None = None
        self._start, self._has_started = follower.start[:1], not follower.start
        self._acts_on = follower.acts_on

    def lead(self, weights: WeightReader, *, is_followed: bool) -> Iterator[list[_LeaderResult]]:
        """Runs the graph, and yields each stretch. Its values are kept only if it `is_followed`."""
        stretch, size = [], 0
        for node in self.graph.nodes:
            led = self._lead(node, weights.missing(node, self.frame))
            size += sum(getattr(x.value, "size", 0) for x in (*led.weights.values(), *led.outputs))
            stretch.append(led := led if is_followed else _LeaderResult(node, {}, [], [], []))
            # A stretch never ends on a computed weight, or each follower would hold a copy of that
            # weight until the next stretch.
            if size >= _STRETCH and not node.makes_weights:
                yield stretch
                stretch, size = [], 0
        yield stretch

    def _lead(self, node: PreparedNode, weights: Mapping[str, Typed]) -> _LeaderResult:
        self.frame.values.update(weights)
        inputs = node.read(self.frame)
        computed = node.compute(inputs, self.frame)
        node.write(outputs := node.hooked(inputs, computed, self.frame), self.frame)
        return _LeaderResult(node, weights, inputs, computed, outputs)

    def follow(self, stretch: Sequence[_LeaderResult]) -> None:
        try:
            for led in () if self.error else stretch:
                self.frame.values.update(led.weights)
                self._has_started |= led.node.place == self._start
                led.node.write(self._outputs(led) if self._has_started else led.outputs, self.frame)
        except Exception as error:
            self.error = error
            self.frame.values.clear()

    def _outputs(self, led: _LeaderResult) -> list[Typed]:
        inputs = led.node.read(self.frame)
        if led.node.is_plain and all(map(operator.is_, inputs, led.inputs)):
            computed = led.computed
        else:
            computed = led.node.compute(inputs, self.frame)
        if self._acts_on(led.node) or not led.node.is_plain:
            computed = led.node.hooked(inputs, computed, self.frame)
        return [*map(_shared, computed, led.outputs)]


def run(
    leader: LockstepRun,
    followers: Sequence[LockstepRun],
    weights: WeightReader,
    on_stretch: Callable[[], None],
) -> None:
    """Takes every run to the graph's end. Only an error of the leader's is raised.

    Args:
        on_stretch: Called after each stretch of the leader's, while no thread is at work. The
            followers have by then finished the stretch before that one.
    """
    nodes, stretches = len(leader.graph.nodes), leader.lead(weights, is_followed=bool(followers))
    stretch: list[_LeaderResult] | None = next(stretches)
    assert stretch is not None
    progress.expect(1 + len(followers))
    if len(stretch) == nodes:
        for follower in followers:
            follower.follow(stretch)
        progress.advance(1 + len(followers))
        return
    np.empty(_HEAP_THRESHOLD_BYTES, np.uint8)
    with concurrent.futures.ThreadPoolExecutor(cores.usable()) as pool:
        while stretch is not None:
            on_stretch()
            ahead = pool.submit(contextvars.copy_context().run, lambda: next(stretches, None))
            behind = [
                pool.submit(contextvars.copy_context().run, follower.follow, stretch)
                for follower in followers
            ]
            for job in behind:
                job.result()
            progress.advance((1 + len(followers)) * len(stretch) / nodes)
            stretch = ahead.result()


def _shared(own: Typed, leaders: Typed) -> Typed:
    """The leader's own object if both values are the same tensor, bit for bit.

    A later node that sees the very objects that the leader read takes the leader's result. So runs
    share their shapes, and a run whose difference has been rounded away does no more arithmetic.
    """
    a, b = own.value, leaders.value
    if a is b or not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return own
    if a.shape != b.shape or (a.size > _SAMPLE and _sample(a) != _sample(b)):
        return own
    return leaders if a.tobytes() == b.tobytes() and own.type == leaders.type else own


def _sample(tensor: Tensor) -> bytes:
    return np.asarray(tensor.flat[:: tensor.size // _SAMPLE | 1]).tobytes()
