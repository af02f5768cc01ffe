"""Records which operator feeds which, as a torch module runs.

A value is known by its storage, so that views and writes in place need no rule of their own.
"""

import collections
import dataclasses
import weakref
from collections.abc import Iterable, Iterator, Sequence

import torch

from touchstone.numerics.faults import Place, Site
from touchstone.numerics.operation import Role
from touchstone.oracle.eager import kinds
from touchstone.oracle.eager.calls import Call

_ROLES = {"mul": Role.PRODUCT, "mm": Role.LINEAR, "bmm": Role.LINEAR}


@dataclasses.dataclass(eq=False)
class Content:
    """What a storage holds between two writes.

    Attributes:
        varies: Whether it depends on the values of the module's inputs.
        maker: The operator that computed it, if visitors are shown that one.
    """

    varies: bool
    sources: Sequence["Content"] = ()
    maker: Place | None = None


class Dataflow:
    """Of one run. `outputs` are known once the run is finished."""

    def __init__(self) -> None:
        self.outputs: list[Content] = []
        self._held: weakref.WeakKeyDictionary[torch.UntypedStorage, Content]
        self._held = weakref.WeakKeyDictionary()
        self._read_by_python: list[Content] = []
        self._latest: list[Content] = []
        self._visited: dict[Place, tuple[str, list[Content]]] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def start(self, inputs: Iterable[torch.Tensor]) -> None:
        self._held.update({x.untyped_storage(): Content(varies=True) for x in inputs})

    def add(self, call: Call, results: Sequence[torch.Tensor]) -> None:
        """With no `results`, the call gives a Python value, which may decide anything."""
        ignores_values = call.name in kinds.CONSTANTS | kinds.UNINITIALISED
        sources = [] if ignores_values else list(map(self._content, call.operands))
        self._latest = [Content(any(x.varies for x in sources), sources) for _ in results]
        self._held.update(zip((y.untyped_storage() for y in results), self._latest, strict=True))
        if not results:
            self._read_by_python += sources

    def mark_visited(self, call: Call) -> None:
        """Gives the latest call the key that a `KeyedRun` would, as its place."""
        place = (call.name, self._counts[call.name])
        self._counts[call.name] += 1
        self._visited[place] = (call.name, self._latest)
        for result in self._latest:
            result.maker = place

    def finish(self, outputs: Iterable[object]) -> None:
        from_python = Content(any(x.varies for x in self._read_by_python))
        self.outputs = [self._content(y) if torch.is_tensor(y) else from_python for y in outputs]

    def sites(self) -> Iterator[tuple[Place, Site]]:
        """The visited operators that depend on an input, and on which an output depends."""
        live, waiting = set[Content](), [*self.outputs, *self._read_by_python]
        while waiting:
            if (content := waiting.pop()) not in live:
                live.add(content)
                waiting += content.sources
        for place, (name, results) in self._visited.items():
            used = tuple(index for index, result in enumerate(results) if result in live)
            varying = {i: x.maker for i, x in enumerate(results[0].sources) if x.varies}
            if used and varying:
                label = f"{name} (call {int(place[1]) + 1} of {self._counts[name]})"
                is_last = any(result in self.outputs for result in results)
                yield place, Site(label, varying, used, is_last, False, _ROLES.get(name, Role.NONE))

    def _content(self, tensor: torch.Tensor) -> Content:
        return self._held.get(tensor.untyped_storage()) or Content(varies=False)
