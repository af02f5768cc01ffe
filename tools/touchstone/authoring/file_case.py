"""A case from a model file and plain options, as a command line or a BUILD file gives them."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from touchstone.authoring import onnx_case
from touchstone.authoring.declaration import Options
from touchstone.authoring.onnx_case import OnnxCase
from touchstone.cases import signature
from touchstone.cases.decoding import decoder
from touchstone.cases.draws import Draw, Uniform
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputSpec
from touchstone.cases.io import files, model_files, tensor_files
from touchstone.cases.signature import Port


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """Each sequence holds the values of a repeated flag.

    Attributes:
        inputs: `FILE`, `NAME=FILE`, or a set in memory, which may hold Draws.
        expected: The same.
        shapes: `INPUT=1x16`, or `DIMENSION=16`. A name given several sizes has one in each set.
        ranges: `INPUT=LOW:HIGH`.
    """

    inputs: Sequence[tensor_files.Source] = ()
    expected: Sequence[tensor_files.Source] = ()
    shapes: Sequence[str] = ()
    ranges: Sequence[str] = ()
    seed: int = 0
    sets: int = 1
    weak: str = ""
    steps: int = 0

    @property
    def are_only_steps(self) -> bool:
        """Whether only `steps` is set, so that a source's case can keep its own inputs."""
        given = (self.inputs, self.expected, self.shapes, self.ranges)
        return bool(self.steps) and not any(given) and (self.seed, self.sets) == (0, 1)

    def interpret(
        self, inputs: Sequence[Port], outputs: Sequence[Port], stored: InputSpec | None = None
    ) -> tuple[Sequence[InputSpec], Options]:
        """The inputs and options of a declaration. `stored` are the model's own inputs, if any."""
        shapes, dims = self._shapes(inputs)
        options = Options(seed=self.seed, sets=self.sets, dims=dims, weak=self.weak)
        if self.steps:
            options["steps"] = self.steps
        specs: Sequence[InputSpec]
        if self.inputs:
            if self.ranges:
                raise InputError("a range is for drawn inputs, but the inputs are given")
            shaped = [
                dataclasses.replace(p, shape=shapes.get(p.name, [p.shape])[0]) for p in inputs
            ]
            if self.steps:  # A decoder needs only a prompt, from which its other inputs follow.
                shaped = list(map(_optional_unless_tokens, shaped))
            drawn = [each for each in self.inputs if isinstance(each, Mapping)]
            has_draws = any(isinstance(value, Draw) for each in drawn for value in each.values())
            specs = drawn if has_draws else tensor_files.read_sets(self.inputs, shaped, "input")
        elif stored is not None and not (self.shapes or self.ranges or self.sets > 1):
            specs = [stored]
        elif self.expected and signature.required(inputs):
            raise InputError("expected values need the inputs that they are for; give those too")
        else:
            counts = {len(each) for each in shapes.values()} - {1}
            if len(counts) > 1:
                raise InputError(f"the shapes ask for different numbers of sets: {sorted(counts)}")
            specs = [
                self._draws(inputs, {name: each[i % len(each)] for name, each in shapes.items()})
                for i in range(max(counts, default=1))
            ]
        if self.expected:
            options["expected"] = tensor_files.read_sets(self.expected, outputs, "output")
        return specs, options

    def _shapes(self, ports: Sequence[Port]) -> tuple[dict[str, list[Any]], dict[str, list[int]]]:
        by_name = {port.name: port for port in ports}
        dimensions = {size for port in ports for size in port.shape or () if isinstance(size, str)}
        shapes: dict[str, list[Any]] = {}
        dims: dict[str, list[int]] = {}
        for flag in self.shapes:
            name, _, text = flag.rpartition("=")
            with files.blame(f"shape {flag!r}"):
                if not name or not re.fullmatch(r"([0-9]+([x,][0-9]+)*)?", text):
                    raise InputError("write it as NAME=1x16")
                shape = tuple(map(int, re.findall(r"[0-9]+", text)))
                if name in dimensions - by_name.keys() and shape:
                    dims.setdefault(name, []).extend(shape)
                    continue
                signature.check_names({name: shape}, ports, "input")
                if not by_name[name].fits_shape(shape):
                    raise InputError(f"the model declares {by_name[name]}")
                shapes.setdefault(name, []).append(shape)
        return shapes, dims

    def _draws(self, ports: Sequence[Port], shapes: Mapping[str, Sequence[int]]) -> InputSpec:
        draws = {name: Draw(shape=shape) for name, shape in shapes.items()}
        for name, (low, high) in map(parse_range, self.ranges):
            draws[name] = Uniform(low, high, shape=shapes.get(name))
        signature.check_names(draws, ports, "input")
        return draws


def parse_range(flag: str) -> tuple[str, tuple[float, float]]:
    name, _, text = flag.rpartition("=")
    try:
        low, high = map(float, text.split(":"))
    except ValueError as error:
        raise InputError(f"range {flag!r}: write it as NAME=LOW:HIGH") from error
    return name, (low, high)


def _optional_unless_tokens(port: Port) -> Port:
    return dataclasses.replace(port, has_default=port.has_default or decoder.follows(port.name))


def spelled(given: Mapping[str, Any] | Sequence[str], joint: str) -> list[str]:
    """Shapes or ranges as their flags. A list of tuples gives a flag for each."""
    if not isinstance(given, Mapping):
        return [given] if isinstance(given, str) else list(given)
    flags = []
    for name, value in given.items():
        is_several = isinstance(value, list) and all(isinstance(v, list | tuple) for v in value)
        for each in value if is_several and value else [value]:
            numbers = each if isinstance(each, list | tuple) else [each]
            flags.append(f"{name}={joint.join(map(str, numbers))}")
    return flags


def with_inputs(case: OnnxCase, options: FileOptions) -> OnnxCase:
    """A source's case with other inputs, and without the values and gap stated for its own."""
    if isinstance(case.source, Path):
        model = model_files.outline(case.source)
    else:
        model = onnx_case.to_model(case.source, case.opset)
    specs, interpreted = options.interpret(signature.all_inputs(model), signature.outputs(model))
    kept = case.lasting_options()
    if options.expected:
        kept.pop("known", None)
    return dataclasses.replace(case, specs=specs, options=kept | interpreted, gap=None)


def declare(name: str, path: Path, options: FileOptions) -> OnnxCase:
    model = model_files.outline(path)
    with files.blame(path):
        inputs, outputs = signature.all_inputs(model), signature.outputs(model)
    specs, interpreted = options.interpret(inputs, outputs)
    return OnnxCase(name, str(path), interpreted, path, None, specs, None)
