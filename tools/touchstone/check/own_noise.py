"""Judges a random model as it was written, on the noise that the backend draws for it.

No golden holds those outputs. But the backend has just been judged on the lifted model, so its
runs of that on other noise show what the model's outputs are like.
"""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from touchstone.cases import lifting, random_nodes, rewriting
from touchstone.cases.case import Case, Format, Scratch
from touchstone.cases.golden import Answer
from touchstone.cases.io import model_files
from touchstone.check import running
from touchstone.numerics.values import Values, describe, is_identical, leaves
from touchstone.runtimes.process import Process
from touchstone.verdicts import inconclusive, samples
from touchstone.verdicts.outputs import Difference

# So many runs clear most right backends. Only `samples.RUNS` of them can fail one.
_FIRST_RUNS = 6
_PREFIX = "with its own noise, "


def as_written(case: Case) -> Case:
    """A lifted case's original, with no answers."""
    assert case.original
    scratch = Scratch()  # An engine may go by a file's name.
    model_files.copy(case.original, path := scratch.path / Format.ONNX.file_name)
    fed = {info.name for info in model_files.outline(case.original).graph.input}
    input_sets = tuple({n: x for n, x in each.items() if n in fed} for each in case.input_sets)
    return dataclasses.replace(
        case,
        models={Format.ONNX: path},
        input_sets=input_sets,
        answers=(),
        original=None,
        scratch=scratch,
    )


def with_fixed_sizes(model: onnx.ModelProto, inputs: Values) -> onnx.ModelProto:
    """Changes `model` to take only the shapes of `inputs`, so that its noise has known shapes."""
    for info in model.graph.input:
        if isinstance(x := inputs.get(info.name), np.ndarray) and info.type.HasField("tensor_type"):
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, x.shape))
    return model


def differences(case: Case, original: Case, process: Process) -> Iterator[Difference]:
    """For a lifted case and its `as_written` form. Raises RunFailed."""
    ran = running.run(original, process)
    each_set = zip(rewriting.single_sets(original), case.answers, ran.output_sets, strict=True)
    sizes = [[describe(x) for x in each.values()] for each in original.input_sets]
    for index, (single, answer, actual) in enumerate(each_set):
        if wrong := list(_wrong_types(index, answer, actual)):
            yield from wrong
            continue
        sample = functools.partial(_wrong_samples, index, single, answer, process)
        is_first_of_its_size = sizes.index(sizes[index]) == index
        if (is_first_of_its_size or _looks_unlike(answer, actual)) and sample(_FIRST_RUNS):
            yield from sample(samples.RUNS)
    for index, name in ran.overwritten:
        yield Difference(index, "", f"{_PREFIX}the backend overwrote its input {name!r}")


def _wrong_types(index: int, answer: Answer, actual: Values) -> Iterator[Difference]:
    """Other noise may give an output other values and another shape, but no other type."""
    if actual.keys() != answer.expected.keys():
        yield Difference(index, "", f"{_PREFIX}the outputs are {list(actual)}")
    given = dict(leaves(actual))
    for label, due in leaves(answer.expected):
        if (dtype := given.get(label, due).dtype) != due.dtype:
            yield Difference(index, label, f"with its own noise it is {dtype}, not {due.dtype}")


def _looks_unlike(answer: Answer, actual: Values) -> bool:
    given = dict(leaves(actual))
    return any(
        describe(given.get(label)) != describe(y) or inconclusive.is_lost(given[label], y).any()
        for label, y in leaves(answer.expected)
    )


def _wrong_samples(
    index: int, single: Case, answer: Answer, process: Process, runs: int
) -> list[Difference]:
    """At most one for each output."""
    own, is_one_session = running.repeat(single, process, runs)
    model = model_files.load_graph(single.models[Format.ONNX])
    is_fresh = is_one_session and _owes_fresh_draws(model, own)
    lifted, reuses_noise = _on_our_noise(single, model, process, runs)
    found = []
    for name, expected in answer.expected.items():
        theirs, ours = ([each.get(name) for each in sample] for sample in (own, lifted))
        errors = (answer.allowances.get(label) for label, _ in leaves({name: expected}))
        error = 2 * max(
            (x.error.max(initial=0) for x in errors if x and x.error is not None), default=0
        )
        faults = [*samples.of_any_draws(theirs, ours)]
        if is_fresh:
            faults += samples.of_fresh_draws(theirs, ours, error)
        if is_fresh and not reuses_noise:
            faults += samples.of_moments(theirs, ours, error)
        found += [Difference(index, name, _PREFIX + fault) for fault in faults[:1]]
    return found


def _owes_fresh_draws(model: onnx.ModelProto, own: Sequence[Values]) -> bool:
    """ONNX does not say whether a node with a seed starts again at each run. Engines differ."""
    nodes = random_nodes.find(random_nodes.inlined(model))
    seeded = ["seed" in each.attributes for each in nodes]
    return not any(seeded) or (all(seeded) and not is_identical(own[0], own[1]))


def _on_our_noise(
    single: Case, model: onnx.ModelProto, process: Process, runs: int
) -> tuple[Sequence[Values], bool]:
    """Outputs of the lifted model; and whether it reads noise from a pool, which may repeat."""
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        fixed = with_fixed_sizes(model, single.input_sets[0])
        case = rewriting.with_graph(single, fixed, Path(first))
        case = dataclasses.replace(case, input_sets=single.input_sets * runs)
        (part,) = lifting.rewrite(case, Path(second))
        noises = (x for n, x in part.case.input_sets[0].items() if n not in single.input_sets[0])
        with process.allowing(runs):
            outputs = running.run(part.case, process).output_sets
        return outputs, any(np.asarray(x).shape == (lifting.POOL,) for x in noises)
