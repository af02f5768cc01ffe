"""The second check of a quantised model: the oracle follows the backend's own integers.

It may not overrule the golden: the model must be the one that gives the golden's own values.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from touchstone.cases import rewriting
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import Rewritten
from touchstone.cases.values import Values
from touchstone.check import rewritten, second_run
from touchstone.check.rewritten import Run
from touchstone.oracle.graph.errors import Refused
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts import outputs
from touchstone.verdicts.outputs import Difference

_REPLAYED = Note(NoteKind.REPLAYED, "the oracle followed the integers of this backend's quantisers")
# Parts of the names of operators that may quantise.
_QUANTISING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")


def follow(
    case: Case, output_sets: Sequence[Values], backend: Backend, run: Callable[[Case], Run]
) -> tuple[Case, list[Difference]]:
    """The case with the answers and notes of a replay, where one counts; and any illegal rounding.

    Args:
        output_sets: What the backend gave for the case as it is.
        run: Runs another case on the same backend.
    """
    second = None
    if _may_quantise(case) and second_run.may_replay(case, backend):
        with contextlib.suppress(RunFailed):  # That is another model, so no verdict on the case.
            second = rewritten.run(case, _expose, run)
    if not second:
        return case, []
    from touchstone.check import weak_golden
    from touchstone.oracle.replay import IllegalRounding, gives, replay

    model = model_files.outline(case.models[Format.ONNX])
    answers, illegal, replayed = list(case.answers), [], 0
    for index, (actual, exposed) in enumerate(zip(output_sets, second.output_sets, strict=True)):
        if not second_run.is_same(actual, exposed):
            continue
        try:
            if gives(model, case.input_sets[index], case.answers[index]):
                answers[index] = replay(model, case.input_sets[index], exposed)
                replayed += 1
        except IllegalRounding as error:
            illegal.append(Difference(index, "", str(error)))
        except Refused:
            continue

    followed = dataclasses.replace(case, answers=tuple(answers))
    is_weak = any(note.kind is NoteKind.WEAK_GOLDEN for note in case.notes)
    if is_weak and replayed == len(answers):  # The golden's looseness no longer bears on a pass.
        followed = weak_golden.measured(followed)
    before, after = (len(outputs.compare(c, output_sets, backend.name)) for c in (case, followed))
    if illegal or before != after or {*followed.notes} != {*case.notes}:
        followed = dataclasses.replace(followed, notes=(*followed.notes, _REPLAYED))
    return followed, illegal


def _may_quantise(case: Case) -> bool:
    is_coarse = any(note.kind is NoteKind.LOWER_PRECISION for note in case.notes)
    return is_coarse or any(word in name for name in case.operators for word in _QUANTISING)


def _expose(case: Case, folder: Path) -> Iterator[Rewritten]:
    """The rewrite that makes the quantisers' integers outputs too."""
    from touchstone.oracle.replay import expose  # Most tests are spared importing the oracle.

    if model := expose(model_files.load_graph(case.models[Format.ONNX])):
        names = tuple(info.name for info in model.graph.output)
        exposed = rewriting.with_graph(case, model, folder)
        yield Rewritten(case, dataclasses.replace(exposed, output_names=names))
