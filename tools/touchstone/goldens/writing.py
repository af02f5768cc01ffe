"""Completes cases into goldens, and writes each as a folder."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from touchstone.cases.case import Case, Format, check_name
from touchstone.cases.decoding import decoder, steps
from touchstone.cases.errors import InputError, NothingToCompare
from touchstone.cases.io import files, model_files, tensor_files
from touchstone.check.subjects import Subject, advice_on_inputs, advice_on_refusal
from touchstone.goldens import golden, sizes
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Values

Save = Callable[[Case, Path], None]


def write_all(
    subjects: Iterable[Subject],
    root: Path,
    advice: str,
    *,
    supply: Callable[[Case], Case] | None = None,
    save: Save = golden.save,
    in_subfolders: bool = True,
    progress: Callable[[str], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> Iterator[tuple[Path, Case]]:
    """Each golden once it is written, with its place within `root`.

    Args:
        advice: What to do about a case that the oracle refuses.
        supply: Gives a draft its expected values, in place of the oracle.
    """
    for subject in subjects:
        draft = subject.draft
        try:
            with (
                progress(f"Computing the golden of {draft.name}"),
                files.blame(f"case {draft.name}"),
            ):
                case = subject.complete(_supplied(draft, supply) if supply else draft)
        except Refused as refusal:
            remedy = advice_on_refusal(draft, refusal) or advice
            raise NothingToCompare(f"case {draft.name}: {refusal.advice}\n{remedy}") from refusal
        if in_subfolders:
            check_name(case.name)
        place = Path(case.name) if in_subfolders else Path()
        save(case, root / place)
        yield place, case


def _supplied(draft: Case, supply: Callable[[Case], Case]) -> Case:
    """With no oracle, the steps too go on from the supplier's outputs."""
    draft = sizes.fitted_to_graph(draft)

    def run(inputs: Values) -> Values:
        return supply(dataclasses.replace(draft, input_sets=(inputs,))).answers[0].expected

    try:
        if not draft.steps:
            return supply(draft)
        if Format.ONNX not in draft.models:
            raise InputError("steps that go on from a backend's outputs need an ONNX model")
        found = decoder.of_model(model_files.outline(draft.models[Format.ONNX]))
        return supply(steps.taken(draft, found, run))
    except InputError as error:
        raise InputError(f"{error}\n{advice_on_inputs(draft)}".strip()) from error


def save_npz(case: Case, destination: Path) -> None:
    """The first set is `input.npz` and `output.npz`, the next `input_1.npz`, and so on."""
    destination.mkdir(exist_ok=True)
    if case.original:  # The inputs are for the model that takes its noise.
        model_files.copy(case.models[Format.ONNX], destination / "lifted.onnx")
    for index, (inputs, answer) in enumerate(zip(case.input_sets, case.answers, strict=True)):
        suffix = f"_{index}.npz" if index else ".npz"
        tensor_files.write_npz(destination / f"input{suffix}", inputs)
        tensor_files.write_npz(destination / f"output{suffix}", answer.expected)
