"""One run of `explain`: an investigation within its time limit, the repro, and the answer."""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from touchstone.cases.case import Case
from touchstone.explain import deadline, repro
from touchstone.explain.explanation import Explanation, Repro
from touchstone.explain.investigation import Investigation
from touchstone.explain.lab import Lab
from touchstone.explain.reduction import Reduction, anonymize

# However late the search ends, there is this long to write and try the repro.
_REPRO_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Settings:
    """`out` is where the repro goes; by default, a new temporary folder."""

    time_limit: float = 300
    out: Path | None = None
    anonymize: bool = False


def explain(load: Callable[[], Case], lab: Lab, settings: Settings) -> Explanation:
    """Explains the case that `load` gives. The time that `load` takes counts toward the limit."""
    ends = time.monotonic() + settings.time_limit
    investigation = investigate(load, lab, settings.time_limit)
    write_repro(investigation, settings, ends - time.monotonic())
    return investigation.found


def investigate(
    load: Callable[[], Case], lab: Lab, time_limit: float, likely_passes: Sequence[str] = ()
) -> Investigation:
    found = Explanation()
    investigation = Investigation(lab, found, likely_passes)
    try:
        with deadline.after(time_limit):
            investigation.run(load())
    except deadline.OutOfTime:
        found.out_of_time = True
        found.evidence.append(f"The search stopped at its limit of {time_limit:.3g} s.")
        if not found.result:
            found.evidence.append("To explain a hang, set the timeout well below that limit.")
        lab.restart()
    return investigation


def write_repro(investigation: Investigation, settings: Settings, seconds: float = 0) -> None:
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


def _write(reduction: Reduction, found: Explanation, settings: Settings) -> Repro | None:
    reduction.complete()
    if settings.anonymize:
        if not reduction.best.piece:
            found.evidence.append("No repro is written, since it would be the model itself.")
            return None
        reduction.lab.tell("Replacing names and weights")
        found.evidence.append(anonymize(reduction, reduction.best.piece))
    reduction.lab.tell("Writing the repro, and running it")
    out = settings.out or Path(tempfile.mkdtemp(prefix="repro-"))
    return repro.write(reduction, found, out.absolute())
