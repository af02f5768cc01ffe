"""The probe that has a backend give inner tensors too, judges them, and goes on from them.

Some goldens are loose, because one rounding inside the model moves every output. Given the
backend's own tensor at that place, the oracle can judge the rest sharply. `replays` has the ways.

Asking for inner tensors can switch off the very fusion that is at fault. So that run stands for the
plain one only where its outputs are the same, to the bit.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from touchstone.cases import rewriting
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import Rewritten
from touchstone.cases.verdict import Verdict
from touchstone.check import replays, running
from touchstone.check.evidence import Evidence
from touchstone.check.running import Run
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import is_identical
from touchstone.runtimes.process import Process, RunFailed


def probe(evidence: Evidence, process: Process) -> Evidence:
    """With the sharper golden of each replay that counts, and the faults that any has shown."""
    if _may_replay(evidence.case, process):
        for find in (replays.of_quantisers, replays.of_stages):
            with contextlib.suppress(Refused):  # The golden and its notes then stand.
                if replay := find(evidence, process.backend.name):
                    run = functools.partial(running.run, process=process)
                    evidence = replayed(replay, evidence, run)
    return evidence


def _may_replay(case: Case, process: Process) -> bool:
    """Only if the graph is what defines the answer: a wrong export must not vouch for itself."""
    backend = process.backend
    return (
        backend.format is Format.ONNX
        and not (case.is_from_torch or case.has_supplied_values)
        and all(answer.allowances for answer in case.answers)
        and not any(case.tolerance(name, backend.name) for name in case.output_names)
        # A replay holds inner tensors to the model's own types.
        and not process.description.precision_under(backend.options)
    )


def replayed(replay: replays.Replay, evidence: Evidence, run: Callable[[Case], Run]) -> Evidence:
    """`run` runs another case on the same backend. Raises Refused."""
    from touchstone.oracle.replay import reproduces_golden  # Most tests never import the oracle.

    case = evidence.case
    try:
        exposed = running.run_rewritten(case, functools.partial(_expose, replay), run)
    except RunFailed as failure:  # That is another model, so it is no verdict on the case.
        if failure.verdict is Verdict.UNSUPPORTED:
            return evidence
        cause = failure.message.strip().partition("\n")[0]
        detail = (
            f"there is no replay: with inner tensors as outputs, it is {failure.verdict}: {cause}"
        )
        return evidence.adding(notes=[Note(NoteKind.WEAK_GOLDEN, detail)])
    if not exposed:
        return evidence
    model = model_files.outline(case.models[Format.ONNX])
    each_set = zip(
        evidence.output_sets, exposed.output_sets, case.input_sets, case.answers, strict=True
    )
    may_vouch = [
        is_identical(plain, shown) and reproduces_golden(model, inputs, answer)
        for plain, shown, inputs, answer in each_set
    ]
    return replay.follow(model, exposed.output_sets, may_vouch)


def _expose(replay: replays.Replay, case: Case, folder: Path) -> Iterator[Rewritten]:
    if model := replay.expose(model_files.load_graph(case.models[Format.ONNX])):
        names = tuple(info.name for info in model.graph.output)
        exposed = rewriting.with_graph(case, model, folder)
        yield Rewritten(case, dataclasses.replace(exposed, output_names=names))
