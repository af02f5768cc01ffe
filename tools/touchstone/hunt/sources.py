"""What a hunt is asked for, as a source of trials. Raises InputError."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

from touchstone.authoring import file_case
from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.check.subjects import Subject
from touchstone.goldens import global_generators
from touchstone.hunt.graphs.source import Graphs
from touchstone.hunt.inputs import Inputs
from touchstone.hunt.trials import Source
from touchstone.runtimes.backend import Backend

_GRAPH_SECONDS = 10.0  # An engine takes milliseconds over a generated graph.
_EXPORT_SECONDS = 60.0  # A repro's script must also load torch, and export.


def without_a_model(
    backend: Backend, keywords: Mapping[str, Any], stack: contextlib.ExitStack, *, torch_ops: bool
) -> Source:
    """Generated graphs, or torch's operators, which are all there is for a backend of programs."""
    for name in ("inputs", "shapes", "ranges", "sets", "steps"):
        if keywords.get(name):
            raise InputError(f"{name} are for a model's inputs, but no model is given")
    globs = keywords.get("cases") or []
    if backend.format is Format.ONNX and not torch_ops:
        if globs:
            raise InputError("cases are a model's or torch's operators, but no model is given")
        return Graphs()
    stack.enter_context(global_generators.IsolatedGenerators().block())
    from touchstone.hunt.torch_ops.source import TorchOps  # torch is optional.

    return TorchOps(backend.format, [globs] if isinstance(globs, str) else globs)


def timeout(source: Source, backend: Backend) -> float:
    """After how long a trial counts as a hang, if that is sooner than for any other case."""
    if isinstance(source, Inputs) or backend.format is not Format.ONNX:
        return math.inf
    return _GRAPH_SECONDS if source.makes_graphs else _EXPORT_SECONDS


def of_cases(
    subjects: Iterable[Subject],
    backend: Backend,
    keywords: Mapping[str, Any],
    stack: contextlib.ExitStack,
) -> Source:
    given = list(subjects)
    if not (runnable := [each for each in given if backend.format in each.draft.models]):
        draft, kind = given[0].draft, backend.format
        why = draft.export_failures.get(kind, "it was not written in that form")
        raise InputError(f"{draft.name} has no {kind.file_name}: {why}")
    if any(each.draft.is_from_torch and not each.draft.oracle for each in runnable):
        stack.enter_context(
            global_generators.IsolatedGenerators().block()
        )  # Their pieces will be run and exported too.
    ranges, shapes = (file_case.spelled(keywords.get(k) or (), ":") for k in ("ranges", "shapes"))
    pinned = [flag.rpartition("=")[0] for flag in shapes]
    return Inputs(given, dict(map(file_case.parse_range, ranges)), pinned, backend.format)
