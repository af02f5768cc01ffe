"""One run of `explain`: an investigation within its time limit, the repro, and the answer."""

import dataclasses
import tempfile
import textwrap
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from touchstone.cases.case import Case
from touchstone.explain import deadline, repro, scripts
from touchstone.explain.backend_runner import BackendRunner
from touchstone.explain.explanation import Explanation, Repro
from touchstone.explain.investigation import Investigation
from touchstone.explain.reduction import Reduction, anonymize
from touchstone.verdicts import terminal

# However late the search ends, there is this long to write and try the repro.
_REPRO_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class ExplainSettings:
    """What `explain` is asked for.

    Attributes:
        out: Where the repro goes; by default, a new temporary folder.
        spent: How much of the time limit is already gone.
    """

    time_limit: float = 300
    out: Path | None = None
    anonymize: bool = False
    spent: float = 0


def explain(
    load: Callable[[], Case], runner: BackendRunner, settings: ExplainSettings
) -> Explanation:
    """Explains the case that `load` gives. The time that `load` takes counts toward the limit."""
    ends = time.monotonic() + settings.time_limit - settings.spent
    investigation = investigate(load, runner, settings.time_limit, spent=settings.spent)
    write_repro(investigation, settings, ends - time.monotonic())
    return investigation.found


def investigate(
    load: Callable[[], Case],
    runner: BackendRunner,
    time_limit: float,
    likely_passes: Sequence[str] = (),
    spent: float = 0,
) -> Investigation:
    found = Explanation()
    investigation = Investigation(runner, found, likely_passes)
    try:
        with deadline.after(time_limit - spent):
            investigation.run(load())
    except deadline.OutOfTime:
        found.out_of_time = True
        found.evidence.append(f"The search stopped at its limit of {time_limit:.3g} s.")
        if not found.result:
            found.evidence.append("To explain a hang, set the timeout well below that limit.")
        runner.restart()
    return investigation


def write_repro(
    investigation: Investigation, settings: ExplainSettings, seconds: float = 0
) -> None:
    found = investigation.found
    if not investigation.reduction:
        return
    try:
        with deadline.after(max(seconds, _REPRO_SECONDS)):
            found.repro = _write(investigation.reduction, found, settings)
            if found.repro and investigation.cause:
                inner = dataclasses.replace(settings, out=found.repro.path / repro.CAUSE)
                found.cause = _write(investigation.cause, found, inner)
    except deadline.OutOfTime:
        found.out_of_time = True
        found.evidence.append("There was no time to write and try the repro.")
    except repro.NotReproduced:
        found.evidence.append("The repro did not fail when run again: the fault comes and goes.")


def _write(reduction: Reduction, found: Explanation, settings: ExplainSettings) -> Repro | None:
    reduction.complete()
    if settings.anonymize:
        if not reduction.best.piece:
            found.evidence.append("No repro is written, since it would be the model itself.")
            return None
        reduction.runner.tell("Replacing names and weights")
        found.evidence.append(anonymize(reduction, reduction.best.piece))
    reduction.runner.tell("Writing the repro, and running it")
    out = settings.out or Path(tempfile.mkdtemp(prefix="repro-"))
    return repro.write(reduction, found, out.absolute())


def as_text(found: Explanation) -> str:
    """An explanation for a terminal."""
    rows = [("culprit", found.culprit), ("node", found.node), ("passes", ", ".join(found.passes))]
    rows.append(("level", found.level and f"fails from {found.level} up"))
    rows.append(("workaround", found.workaround_text))
    rows += [("evidence" if index == 0 else "", line) for index, line in enumerate(found.evidence)]
    rows += [("repro", _folder(found.repro)), ("cause", _folder(found.cause))]
    lines = [terminal.describe(found.result)] if found.result else []
    for label, value in rows:
        if value:
            lines.append(f"{label:<12}{textwrap.indent(str(value), ' ' * 12).lstrip()}")
    return terminal.printable("\n".join(lines))


def as_record(found: Explanation) -> dict[str, Any]:
    """An explanation as the fields of its JSON."""
    result = found.result
    return {
        "culprit": found.culprit,
        "op_type": found.node and found.node.op_type,
        "node": found.node and found.node.name,
        "passes": found.passes,
        "repro": found.repro and str(found.repro.path),
        "repro_nodes": found.repro and found.repro.nodes,
        "script_fails": found.repro and found.repro.script_fails,
        "cause": found.cause and str(found.cause.path),
        "level": found.level,
        "workaround": found.workaround,
        "precision": found.precision,
        "depends_on_cpu": found.depends_on_cpu,
        "evidence": found.evidence,
        "out_of_time": found.out_of_time,
        "case": result and result.case,
        "backend": result and result.backend,
        "cpu": result and result.cpu,
        "verdict": result and result.verdict,
        "message": result and result.message,
        "versions": result and result.versions,
    }


def _folder(written: Repro | None) -> str:
    if not written:
        return ""
    size = f"{written.nodes} node{'s' * (written.nodes != 1)}, " if written.nodes else ""
    script = f"{scripts.SCRIPT} {'fails too' if written.script_fails else 'did not fail so'}"
    return f"{written.path} ({size}{script}, {repro.REPORT})"
