"""Counts false alarms on generated graphs: each gets its whole golden, and two engines.

It lists every failure that no optimiser accounts for, grouped by who fails and at which operator.
Where both engines fail, or torch alone, the fault is most likely ours.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence

from absl import app, flags

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.explain.backend_runner import BackendRunner
from touchstone.hunt import knobs
from touchstone.hunt.graphs import growing
from touchstone.hunt.graphs.source import Graphs
from touchstone.hunt.knobs import InvalidChoices
from touchstone.hunt.triage import FailedTrial, Triage
from touchstone.hunt.trials import Trial
from touchstone.numerics.refusals import Refused
from touchstone.runtimes import backend

_COUNT = flags.DEFINE_integer("count", 50_000, "How many graphs to judge.")
_SEED = flags.DEFINE_integer("seed", 0, "The hunt whose graphs they are.")

_ENGINES = ("onnxruntime", "torch")
_EXAMPLES = 3
_CLEAR = 4  # An error of fewer times its allowance is listed as narrow.


def main(argv: Sequence[str]) -> None:
    source, totals = Graphs(), collections.Counter[str]()
    groups: dict[str, list[str]] = collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        runners = [
            stack.enter_context(BackendRunner(backend.resolve(name), 60)) for name in _ENGINES
        ]
        for runner in runners:
            runner.reuses_fork = True
        triages = [Triage(runner, source, lambda other: None) for runner in runners]
        for trial, golden in itertools.islice(_goldens(source), _COUNT.value):
            failures = {}
            for name, triage in zip(_ENGINES, triages, strict=True):
                outcome, failure = _outcome(triage, trial, golden)
                totals[f"{name}: {outcome}"] += 1
                if failure:
                    failures[name] = failure, _place(triage, failure)
            if failures:
                key = "; ".join(f"{name} at {place}" for name, (_, place) in failures.items())
                message = next(iter(failures.values()))[0].result.message.partition("\n")[0]
                groups[key].append(f"{message[-150:]} ({trial.recipe})")
    for key, examples in sorted(groups.items()):
        print(f"{len(examples)} {key}", *examples[:_EXAMPLES], sep="\n    ")
    for key, count in sorted(totals.items()):
        print(f"{key} {count:,}")


def _place(triage: Triage, failure: FailedTrial) -> str:
    """A mismatch that no operator gives alone goes by its pattern, or else by all its operators."""
    trial, result = failure.trial, failure.result
    if result.verdict is not Verdict.MISMATCH:
        return failure.gist
    is_random = trial.recipe.subject == growing.RANDOM
    whole = " ".join(trial.draft.operators) if is_random else trial.recipe.subject
    is_clear = any(not x.errors or x.errors.excess.max() >= _CLEAR for x in result.differences)
    narrowly = "" if is_clear else ", narrowly"
    return (triage.wrong_operator(failure) or whole) + narrowly


def _goldens(source: Graphs) -> Iterator[tuple[Trial, Case]]:
    for plan in knobs.steer(source.plan, _SEED.value):
        with contextlib.suppress(InvalidChoices, Refused):
            trial = source.make(plan.choices)
            yield trial, trial.complete()


def _outcome(triage: Triage, trial: Trial, golden: Case) -> tuple[str, FailedTrial | None]:
    result = triage.runner.check(golden)
    if result.verdict is Verdict.PASS:
        return "pass", None
    failure = FailedTrial.of(trial, result)
    if triage.is_declined(failure):
        return "unsupported", None
    switches = triage.runner.description.optimizer
    if switches and triage.runner.check(golden, switches.off).verdict is Verdict.PASS:
        return "fails only with its optimiser", None
    return "fails", failure


if __name__ == "__main__":
    app.run(main)
