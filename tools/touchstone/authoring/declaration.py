"""A case as a source declares it, before its model is built. Every kind of case extends this."""

import dataclasses
import functools
import importlib.metadata
import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from touchstone.cases import inputs, masks, signature
from touchstone.cases.case import PENDING, SUPPLIED, Case, Dropout, Tolerance
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer, Note
from touchstone.cases.inputs import InputPlan, InputSpec
from touchstone.cases.signature import Port
from touchstone.numerics.values import Values

DEFAULT_OPSET = 20  # For the dynamo exporter.

# By output name: for the only input set, for each one, or as a function of the inputs.
Outputs = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Callable[..., Mapping[str, Any]]


class Options(TypedDict, total=False):
    """The keywords that every kind of case takes.

    Attributes:
        dims: The size of each named dimension. A list gives an input set for each size.
        sets: How many input sets to draw.
        steps: For a decoder with a cache: how many decoding steps follow each input set.
        seed: Seeds the inputs, and a torch module's weights. It defaults to a hash of the name.
        known: Right values of some outputs. The build fails if the oracle disagrees.
        expected: Values of all outputs, to use in place of the oracle's.
        tolerances: Fixed bounds, in place of the derived ones.
        prefer_oracle: Whether `expected` and `tolerances` give way to the oracle's values and
            allowances, if it agrees with them.
        dropout: For a random model: says that each element of `expected` may be dropped.
        masks: For an output, the input that is 0 where nobody reads that output, as at padding.
        weak: Why it is right that the golden can hardly fail.
        notes: Caveats to show beside every verdict.
        adapt: Whether a backend that does not run the model as it is written may be judged at an
            older opset, or with constant inputs. That tests its kernels, and not this file.
    """

    dims: Mapping[str, int | Sequence[int]]
    sets: int
    steps: int
    seed: int
    known: Outputs
    expected: Outputs
    tolerances: Sequence[Tolerance]
    prefer_oracle: bool
    dropout: Dropout
    masks: Mapping[str, str]
    weak: str
    notes: Sequence[Note]
    adapt: bool


@dataclasses.dataclass(frozen=True)
class Declaration:
    """One call in a source, which gives one case or several.

    Attributes:
        location: The call's file and line.
    """

    name: str
    location: str
    options: Options

    def __post_init__(self) -> None:
        for keyword in self.options.keys() - Options.__annotations__.keys():
            raise InputError(f"unknown keyword {keyword!r}")
        if "known" in self.options and "expected" in self.options:
            raise InputError("`known` checks the oracle and `expected` replaces it; give only one")
        if type(self.steps) is not int or not 0 <= self.steps < inputs.MAX_INPUT_SETS:
            raise InputError(f"steps must be from 0 to {inputs.MAX_INPUT_SETS - 1}")
        if self.steps and "expected" in self.options:
            raise InputError("expected values are for given inputs, but steps make their own")

    @property
    def steps(self) -> int:
        return self.options.get("steps", 0)

    @property
    def seed(self) -> int:
        return self.options.get("seed", zlib.crc32(self.name.encode()))

    def case_names(self) -> list[str]:
        return [self.name]

    def build(self, names: Sequence[str], root: Path) -> Iterator[Case]:
        """Writes the models of the named cases, each in its folder in `root`, and yields drafts."""
        raise NotImplementedError

    def lasting_options(self) -> Options:
        """The options that still hold if the case is given other inputs."""
        options = self.options.copy()
        if not callable(options.get("known")):
            options.pop("known", None)
        if not callable(options.get("expected")):
            options.pop("expected", None)
        options.pop("notes", None)
        return options

    def plan(self, specs: Sequence[InputSpec]) -> InputPlan:
        return InputPlan(
            specs, self.options.get("dims", {}), self.options.get("sets", 1), self.seed
        )

    def apply_options(self, case: Case, outputs: Sequence[Port], *libraries: str) -> Case:
        tolerances = tuple(self.options.get("tolerances", ()))
        signature.check_names({t.output: t for t in tolerances if t.output}, outputs, "output")
        return dataclasses.replace(
            masks.added(case, self.options.get("masks", {})),
            answers=self._answers(case.input_sets, outputs),
            oracle=SUPPLIED if "expected" in self.options else PENDING,
            seed=self.seed,
            steps=self.steps,
            libraries={name: _version(name) for name in ("numpy", "onnx", *libraries)},
            tolerances=tolerances,
            dropout=self.options.get("dropout"),
            notes=(*case.notes, *self.options.get("notes", ())),
            adapt=self.options.get("adapt", False),
            prefers_oracle=self.options.get("prefer_oracle", False),
            weak_reason=self.options.get("weak", ""),
        )

    def _answers(self, input_sets: Sequence[Values], ports: Sequence[Port]) -> tuple[Answer, ...]:
        stated = self.options.get("expected", self.options.get("known"))
        if stated is None:
            return ()
        if callable(stated):
            stated = [_call(stated, values) for values in input_sets]
        each = [stated] if isinstance(stated, Mapping) else stated
        if len(each) != len(input_sets):
            raise InputError(f"{len(input_sets)} input sets, but outputs for {len(each)}")
        answers = []
        for given in each:
            signature.check_names(given, ports, "output")
            values = {p.name: inputs.as_value(given[p.name], p) for p in ports if p.name in given}
            wanted = [p for p in ports if p.name in given or "expected" in self.options]
            answers.append(Answer(signature.bind(values, wanted, "output")))
        return tuple(answers)


def _call(function: Callable[..., Mapping[str, Any]], inputs: Values) -> Mapping[str, Any]:
    """Passes the inputs by name if the function's parameters have their names, else in order."""
    if inspect.signature(function).parameters.keys() == inputs.keys():
        return function(**inputs)
    return function(*inputs.values())


_version = functools.cache(importlib.metadata.version)
