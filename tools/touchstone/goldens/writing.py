"""Completes cases into goldens, and writes each as a folder."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from touchstone.cases.case import Case, Format, check_name
from touchstone.cases.errors import NoAnswer, NothingToCompare
from touchstone.cases.io import files, model_files, tensor_files
from touchstone.check.subjects import Subject
from touchstone.goldens import golden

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
                case = subject.complete(supply(draft) if supply else draft)
        except NoAnswer as refusal:
            raise NothingToCompare(f"case {draft.name}: {refusal.advice}\n{advice}") from refusal
        if in_subfolders:
            check_name(case.name)
        place = Path(case.name) if in_subfolders else Path()
        save(case, root / place)
        yield place, case


def save_npz(case: Case, destination: Path) -> None:
    """The first set is `input.npz` and `output.npz`, the next `input_1.npz`, and so on."""
    destination.mkdir(exist_ok=True)
    if case.original:  # The inputs are for the model that takes its noise.
        model_files.copy(case.models[Format.ONNX], destination / "lifted.onnx")
    for index, (inputs, answer) in enumerate(zip(case.input_sets, case.answers, strict=True)):
        suffix = f"_{index}.npz" if index else ".npz"
        tensor_files.write_npz(destination / f"input{suffix}", inputs)
        tensor_files.write_npz(destination / f"output{suffix}", answer.expected)
