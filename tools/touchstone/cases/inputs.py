"""Turns what a case says about its inputs into input sets."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from touchstone.cases import draws, signature
from touchstone.cases.case import Freedom, OpenSizes
from touchstone.cases.draws import Draw, Shape
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import files, protos
from touchstone.cases.signature import Port
from touchstone.cases.tabular.draws import Entries
from touchstone.numerics.values import Map, Value, Values

MAX_DRAWN_ELEMENTS = 2**28
MAX_INPUT_SETS = 1000

# By input name: a Draw, or the value itself, as an array or anything that makes one.
InputSpec = Mapping[str, Any]
# What a plain Draw means for some inputs, which may depend on the shapes of them all.
Defaults = Mapping[str, Draw] | Callable[[Mapping[str, Shape]], Mapping[str, Draw]]


@dataclasses.dataclass(frozen=True)
class InputPlan:
    """How to make a case's input sets.

    Attributes:
        specs: One spec for all sets, or one for each. An input that is not mentioned is drawn.
        dims: The size of each named dimension, for all sets or for each.
        sets: How many sets to make, where `specs` and `dims` do not say.
        first_axis: The size of a dynamic first axis that nothing sets. Models that claim a dynamic
            batch often work only at 1.
    """

    specs: Sequence[InputSpec] = ({},)
    dims: Mapping[str, int | Sequence[int]] = dataclasses.field(default_factory=dict)
    sets: int = 1
    seed: int = 0
    first_axis: int = 1

    def each(self) -> list[tuple[InputSpec, dict[str, int]]]:
        """The spec of each set, and its sizes."""
        dims = {name: [d] if isinstance(d, int) else list(d) for name, d in self.dims.items()}
        counts = {self.sets, len(self.specs), *map(len, dims.values())} - {1}
        if len(counts) > 1:
            raise InputError(f"the inputs ask for different numbers of sets: {sorted(counts)}")
        count = max(counts, default=1)
        if not 0 < count <= MAX_INPUT_SETS:
            raise InputError(f"a case has from 1 to {MAX_INPUT_SETS} input sets, not {count}")
        return [
            (self.specs[i % len(self.specs)], {name: d[i % len(d)] for name, d in dims.items()})
            for i in range(count)
        ]

    def make(
        self, ports: Sequence[Port], defaults: Defaults | None = None
    ) -> tuple[tuple[Values, ...], tuple[Note, ...]]:
        """The input sets, and a note on each size that had to be chosen."""
        shapes: list[Sequence[signature.Dimension] | None] = [port.shape for port in ports]
        shapes += [d.shape for spec in self.specs for d in spec.values() if isinstance(d, Draw)]
        names = {size for shape in shapes for size in shape or () if isinstance(size, str)}
        for name in self.dims.keys() - names:
            raise InputError(f"no input has a dimension named {name!r}")
        made = []
        chosen: dict[str, int] = {}
        for index, (spec, stated) in enumerate(self.each()):
            maker = _SetMaker((self.seed, index), names, stated, self.first_axis, defaults or {})
            made.append(maker.make(ports, spec))
            chosen |= maker.chosen
        notes = [Note(NoteKind.CHOSEN_INPUT, f"{name} = {size}") for name, size in chosen.items()]
        return tuple(made), tuple(notes)

    def freedom(self, ports: Sequence[Port], made: Values) -> Freedom:
        """What this plan leaves open, given the first set that it made."""
        given = {p.name: [spec.get(p.name, Draw()) for spec in self.specs] for p in ports}
        tensors = [port for port in ports if not port.entries]
        free = [p for p in tensors if all(type(each) is Draw for each in given[p.name])]
        is_sized = (
            len(free) < len(ports) or self.dims or any(d.shape for p in free for d in given[p.name])
        )

        def open_axes(port: Port) -> list[int]:
            sizes = zip(port.shape or (), getattr(made[port.name], "shape", ()), strict=False)
            return [i for i, (dim, size) in enumerate(sizes) if size == 1 and dim != 1]

        return Freedom({port.name: [] if is_sized else open_axes(port) for port in free})

    def open_sizes(self, ports: Sequence[Port], made: Sequence[Values]) -> dict[int, OpenSizes]:
        """The open sizes of each set in `made` for which this plan chose a size, by its index."""
        each = zip(self.each(), made, strict=False)
        found = (_open_sizes(ports, spec, stated, inputs) for (spec, stated), inputs in each)
        return {index: sizes for index, sizes in enumerate(found) if sizes and sizes.chosen}


def _open_sizes(
    ports: Sequence[Port], spec: InputSpec, stated: Mapping[str, int], made: Values
) -> OpenSizes | None:
    """None if an input has its author's own subclass of Draw, which a draft cannot store."""
    drawn, used, stated = {}, dict[str, int](), dict(stated)
    for port in (port for port in ports if isinstance(made.get(port.name), np.ndarray)):
        given, tensor = spec.get(port.name, Draw()), np.asarray(made[port.name])
        shape = given.shape if isinstance(given, Draw) else tensor.shape
        for declared, size in zip(port.shape or (), shape or (), strict=False):
            if isinstance(declared, str) and isinstance(size, int):
                stated.setdefault(declared, size)
        if not isinstance(given, Draw):
            continue
        if type(given) not in draws.LAWS.values():
            return None
        sizes_of_axes = enumerate(port.shape or () if shape is None else shape)
        names = [s if isinstance(s, int) else s or _axis_name(port, i) for i, s in sizes_of_axes]
        drawn[port.name] = dataclasses.replace(given, shape=names, dtype=None)
        used |= {n: size for n, size in zip(names, tensor.shape, strict=True) if isinstance(n, str)}
    known = {*used, *stated}
    chosen = {
        n: x for n, x in used.items() if n not in stated and not signature.is_formula(n, known)
    }
    return OpenSizes(drawn, stated, chosen)


def _axis_name(port: Port, axis: int) -> str:
    return f"axis {axis} of {port.name}"


def stream(seed: Sequence[int], name: str) -> np.random.Generator:
    """A generator for one input, so that changing an input leaves the others as they were."""
    return np.random.default_rng([*seed, zlib.crc32(name.encode())])


def as_value(given: Any, port: Port) -> Value:
    """A value from a case's source. Plain Python numbers take the type that the model declares."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        return _as_map(given, port)
    if port.kind is not protos.Kind.TENSOR and isinstance(given, list | tuple):
        return [as_value(item, Port(port.name, entries=port.entries)) for item in given]
    if hasattr(given, "detach"):  # Whoever has a tensor of torch's has torch.
        from touchstone.cases import torch_tensors

        return torch_tensors.to_numpy(given.cpu())
    if hasattr(given, "__array__") or port.dtype is None:
        return protos.normalize(np.asarray(given))
    return protos.normalize(np.array(given, dtype=port.dtype))


def _as_map(given: Mapping[Any, Any], port: Port) -> Map:
    """A map with the port's types. Its keys may be text, as they are in JSON."""
    if not port.entries:
        raise InputError(f"a map is given for {port.name!r}, which is {port}")
    key_type, value_type = port.entries
    keys = [str(key) if key_type.kind == "O" else int(str(key)) for key in given]
    plain = protos.normalize(np.array([*given.values()]))
    is_exact = plain.dtype.kind in {"f": "fiu", "i": "iu"}.get(value_type.kind, "O")
    if given and not (is_exact and plain.shape == (len(set(keys)),)):
        raise InputError(f"{port.name!r} is {port}, which these keys or values do not fit")
    return dict(zip(keys, plain.astype(value_type), strict=True))


@dataclasses.dataclass
class _SetMaker:
    seed: tuple[int, int]
    dimensions: Collection[str]
    sizes: dict[str, int]
    first_axis: int
    defaults: Defaults
    chosen: dict[str, int] = dataclasses.field(default_factory=dict)

    def make(self, ports: Sequence[Port], spec: InputSpec) -> Values:
        signature.check_names(spec, ports, "input")
        given = {port.name: spec.get(port.name, Draw()) for port in ports}
        for port in ports:
            if not isinstance(given[port.name], Draw):
                given[port.name] = as_value(given[port.name], port)
            self._learn_sizes(port, getattr(given[port.name], "shape", None))
        drawn = [port for port in ports if isinstance(given[port.name], Draw)]
        shapes = {name: x.shape for name, x in given.items() if isinstance(x, np.ndarray)}
        for port in (port for port in drawn if not port.entries):
            with files.blame(f"input {port.name!r}"):
                shapes[port.name] = self._shape(port, given[port.name])
        defaults = self.defaults(shapes) if drawn and callable(self.defaults) else self.defaults
        for port in drawn:
            draw = given[port.name]
            dtype = np.dtype(port.dtype if draw.dtype is None else draw.dtype)
            if type(draw) is Draw and isinstance(defaults, Mapping):
                draw = defaults.get(port.name, draw)
            with files.blame(f"input {port.name!r}"):
                rng = stream(self.seed, port.name)
                if not port.entries:
                    given[port.name] = draw.sample(rng, shapes[port.name], dtype)
                elif isinstance(draw, Entries):
                    given[port.name] = draw.sample_map(rng, port.entries[1])
                else:
                    raise InputError("cannot be drawn, since its keys are not known; give it")
        return signature.bind(given, ports, "input")

    def _learn_sizes(self, port: Port, shape: Sequence[int | str] | None) -> None:
        """A size given for one input holds for the others that share its name."""
        for name, size in zip(port.shape or (), shape or (), strict=False):
            if isinstance(name, str) and isinstance(size, int):
                self.sizes.setdefault(name, size)

    def _shape(self, port: Port, draw: Draw) -> Shape:
        declared = port.shape if draw.shape is None else draw.shape
        if declared is None or (port.dtype is None and draw.dtype is None):
            raise InputError("cannot be drawn, being no tensor of known rank and type; give it")
        shape = tuple(self._size(port, size, axis) for axis, size in enumerate(declared))
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_DRAWN_ELEMENTS:
            raise InputError(f"cannot draw {list(shape)}: the limit is {MAX_DRAWN_ELEMENTS} values")
        return shape

    def _size(self, port: Port, size: signature.Dimension, axis: int) -> int:
        if isinstance(size, int):
            return size
        name = size or _axis_name(port, axis)
        if name in self.sizes:
            return self.sizes[name]
        result = signature.evaluate_formula(
            name, self.dimensions, lambda part: self._size(port, part, axis)
        )
        if result is None:  # Most image models take a side of 32.
            result = self.sizes[name] = self.chosen[name] = 32 if axis else self.first_axis
        return result
