"""The keywords that the verbs of `api` share.

A keyword is declared once, with its type and its `Flag`. The command line builds its parser from
those declarations, and passes each flag's value on under the keyword's name.
"""

import argparse
import dataclasses
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypedDict

from touchstone.runtimes import backend as backend_files
from touchstone.runtimes import cpus

if TYPE_CHECKING:
    import onnx
    import torch

    from touchstone.check.loop import Progress
    from touchstone.check.subjects import Choice

AnyPath: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = "AnyPath | onnx.ModelProto | Callable[..., Any] | torch.export.ExportedProgram"
# A file; a dict of arrays or tensors; a tuple in the model's order; or a list of those, a set each.
Tensors: TypeAlias = AnyPath | Mapping[str, Any] | tuple[Any, ...] | list[Any]

TIMEOUT = 600.0
MOST_JOBS = 256
NATIVE = "native"


@dataclasses.dataclass(frozen=True)
class Flag:
    """How a keyword is given on the command line. It goes in the keyword's `Annotated` type.

    A flag that is not given is not passed, so the keyword's own default applies.

    Attributes:
        metavar: What stands for the value in the help. With neither this nor `choices`, the flag
            takes no value, and passes True.
        parse: Turns the flag's text into a value.
        name: The flag's name, if it is not the keyword's with hyphens for underscores.
        repeats_into: For a flag that may be repeated, the type that collects its values.
        group: Flags that have the same group exclude each other.
        has_opposite: Whether `--no-` before its name passes False.
    """

    help: str
    metavar: str | None = None
    parse: Callable[[str], Any] | None = None
    name: str = ""
    repeats_into: type | None = None
    choices: tuple[str, ...] | None = None
    required: bool = False
    group: str = ""
    has_opposite: bool = False


def flag_of(annotation: object) -> Flag | None:
    return next((x for x in getattr(annotation, "__metadata__", ()) if isinstance(x, Flag)), None)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, zero or more")
    return int(text)


def finite_number(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number, zero or more")
    return float(text)


def duration(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above zero")
    return float(text)


def _key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        return key, value


def _two_names(text: str) -> tuple[str, str]:
    first, equals, second = text.partition("=")
    if not (first and equals and second):
        raise argparse.ArgumentTypeError(f"{text!r} is not OUTPUT=INPUT")
    return first, second


FORCE = Flag("also replace files that Touchstone did not write, or that have changed since")
BACKEND = Flag(
    f"a backend's file, or one of {', '.join(backend_files.ENGINES)} "
    f"(default {backend_files.DEFAULT})",
    "NAME",
)
_CPU = Flag(
    f"run the backend on an emulated CPU: {', '.join(cpus.NAMES)}; or {NATIVE}, the default",
    "NAME",
    repeats_into=list,
)
_OPTIONS = Flag(
    "an option of the backend; a value is JSON if it parses, and otherwise text",
    "KEY=VALUE",
    _key_and_value,
    name="option",
    repeats_into=dict,
)
_PYTHON = Flag(
    "run the backend in this interpreter's environment, which need not have Touchstone", "PATH"
)
_FALLBACK_HELP = "the {} error allowed where none can be derived, as the oracle refuses the model"


class Drawing(TypedDict, total=False):
    """The keywords of every verb. None stands for a keyword's default.

    Attributes:
        shapes: By input or by named dimension. A list of several gives an input set for each.
        ranges: By input, the low end and the high end to draw from.
        progress: Is called with a line of text for each long step. It gives a context manager,
            which is entered for as long as the step takes.
    """

    shapes: Annotated[
        Mapping[str, Any] | Sequence[str] | None,
        Flag(
            "an input's shape or a dimension's size; repeat it for more sets",
            "NAME=1x16",
            name="shape",
            repeats_into=list,
        ),
    ]
    ranges: Annotated[
        Mapping[str, tuple[float, float]] | Sequence[str] | None,
        Flag(
            "draw an input from LOW up to, but not including, HIGH",
            "NAME=LOW:HIGH",
            name="range",
            repeats_into=list,
        ),
    ]
    seed: Annotated[int | None, Flag("for what is drawn (default 0)", "N", whole_number)]
    sets: Annotated[int | None, Flag("input sets to draw (default 1)", "N", whole_number)]
    steps: Annotated[
        int | None,
        Flag(
            "for a decoder with a cache: follow each input set with N decoding steps",
            "N",
            whole_number,
        ),
    ]
    cases: Annotated[
        "str | Sequence[str] | Choice | None",
        Flag("which cases, where MODEL has several", "GLOB", name="case", repeats_into=list),
    ]
    progress: "Progress | None"


class Kernels(TypedDict, total=False):
    """The keywords for a kernel. docs/kernels.md describes them."""

    kernel: Annotated[
        Callable[..., Any] | AnyPath | None,
        Flag("a kernel to check in place of backends; MODEL is its reference", "FILE[:NAME]"),
    ]
    gradients: Annotated[
        bool | None,
        Flag("judge a kernel's gradients (default: if an input requires one)", has_opposite=True),
    ]
    vary: Annotated[
        str | Sequence[str] | None,
        Flag("which of values, sizes and layouts a kernel is also tried on, or none", "WHAT,..."),
    ]


class Common(Drawing, total=False):
    """The keywords of the verbs that compare a backend's outputs with expected values."""

    expected: Annotated[
        Tensors | None,
        Flag(
            "expected values, in place of the oracle's, in the formats of --inputs",
            "FILE",
            repeats_into=list,
        ),
    ]
    masks: Annotated[
        Mapping[str, str] | None,
        Flag(
            "do not judge an output where an input, such as attention_mask, is 0",
            "OUTPUT=INPUT",
            _two_names,
            name="mask",
            repeats_into=dict,
        ),
    ]
    rtol: Annotated[float | None, Flag(_FALLBACK_HELP.format("relative"), "X", finite_number)]
    atol: Annotated[float | None, Flag(_FALLBACK_HELP.format("absolute"), "X", finite_number)]
    options: Annotated[Mapping[str, Any] | None, _OPTIONS]
    python: Annotated[AnyPath | None, _PYTHON]
    timeout: Annotated[
        float | None,
        Flag(
            "how long a backend may take to start, and over one case (default 600)",
            "SECONDS",
            duration,
        ),
    ]


class Explaining(Common, Kernels, total=False):
    """The keywords of `explain`."""

    cpu: Annotated[str | Sequence[str] | None, _CPU]


class Hunting(Drawing, Kernels, total=False):
    """The keywords of `hunt`."""

    cpu: Annotated[str | Sequence[str] | None, _CPU]
    options: Annotated[Mapping[str, Any] | None, _OPTIONS]
    python: Annotated[AnyPath | None, _PYTHON]
    timeout: Annotated[
        float | None,
        Flag(
            "how long a trial may take (default 10 for a graph, 60 for the export of a torch "
            "operator, and otherwise 600; a compiler gets more)",
            "SECONDS",
            duration,
        ),
    ]
    jobs: Annotated[
        int | None,
        Flag("how many processes try generated graphs (default: one a core)", "N", whole_number),
    ]


class Checking(Explaining, total=False):
    """The keywords of `check`."""

    backends: Annotated[
        AnyPath | Sequence[AnyPath] | None,
        dataclasses.replace(BACKEND, name="backend", repeats_into=list),
    ]
    actual: Annotated[
        Tensors | None,
        Flag(
            "judge these outputs, from anywhere, in the formats of --inputs; no backend runs",
            "FILE",
            repeats_into=list,
        ),
    ]
    gaps: Annotated[AnyPath | None, Flag("the backend's known gaps", "FILE", Path)]
    update_gaps: Annotated[bool, Flag("bring that file in line with the results")]
    jobs: Annotated[int | None, Flag("how many cases run at once (default 1)", "N", whole_number)]
