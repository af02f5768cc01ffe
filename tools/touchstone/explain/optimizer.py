"""Experiments with a backend's optimiser, through the switches that its description gives."""

import hashlib
import pickle
import re
from collections.abc import Sequence
from typing import Any

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.explain.backend_runner import BackendRunner, Options
from touchstone.explain.explanation import Explanation
from touchstone.reduce import search
from touchstone.runtimes.description import Optimizer
from touchstone.runtimes.process import RunFailed


def off(runner: BackendRunner) -> Options | None:
    """The options that turn the optimiser off, if there are any and it is on."""
    if not (switches := runner.description.optimizer):
        return None
    own = runner.backend.options
    if switches.levels and _own_level(runner, switches) not in switches.levels:
        return None
    laid_over = {**switches.off, **own} if switches.is_off_by_default else own
    return None if all(laid_over.get(k, ()) == v for k, v in switches.off.items()) else switches.off


def has_full_switch(runner: BackendRunner) -> bool:
    """Whether nodes that fail only together can be tried with no fusion."""
    switches = runner.description.optimizer
    return switches is not None and not switches.is_partial


def cured_by(runner: BackendRunner, case: Case, options: Options) -> bool:
    return runner.check(case, options).verdict is Verdict.PASS


def find_passes(
    runner: BackendRunner, case: Case, found: Explanation, likely: Sequence[str] = ()
) -> None:
    """Records the lowest failing level and the passes to turn off.

    The case must be one that passes with the optimiser off.
    """
    switches = runner.description.optimizer
    assert switches
    _work_around(found, switches, switches.off)
    if switches.levels:
        _find_level(runner, case, found, switches)
    if switches.passes_option:
        _find_passes(runner, case, found, switches, likely)


def _find_level(runner: BackendRunner, case: Case, found: Explanation, switches: Optimizer) -> None:
    own = _own_level(runner, switches)
    runner.tell("Looking for the lowest level that fails")
    found.level = str(own)
    for level in switches.levels[: switches.levels.index(own)]:
        if not cured_by(runner, case, lower := {switches.level_option: level}):
            found.level = str(level)
            return
        _work_around(found, switches, lower)


def _find_passes(
    runner: BackendRunner,
    case: Case,
    found: Explanation,
    switches: Optimizer,
    likely: Sequence[str],
) -> None:
    def without(passes: Sequence[str]) -> Options:
        already = runner.backend.options.get(switches.passes_option) or ()
        return {switches.passes_option: [*already, *sorted(passes)]}

    judged: dict[bytes, bool] = {}

    def cures(passes: Sequence[str]) -> bool:
        """Verdicts are kept by outputs, since most runs give the same few and judging is slow."""
        try:
            outputs = hashlib.sha256(pickle.dumps(runner.run(case, without(passes)))).digest()
        except RunFailed:
            return False
        if outputs not in judged:
            judged[outputs] = cured_by(runner, case, without(passes))
        return judged[outputs]

    names = runner.passes
    runner.tell(f"Trying {len(names)} passes and rewrite rules")
    groups = ([n for n in names if not re.search(spared, n)] for spared in switches.spare)
    for suspects in (likely, *groups, names):
        if suspects and cures(suspects):
            found.passes = tuple(sorted(search.minimize(suspects, cures)))
            _work_around(found, switches, without(found.passes))
            if len(found.passes) > 1:
                found.evidence.append("With any one of those passes left on, it still fails.")
            return
    found.evidence.append(f"To turn off all {len(names)} passes that have names does not cure it.")


def _own_level(runner: BackendRunner, switches: Optimizer) -> Any:
    return runner.backend.options.get(switches.level_option, switches.levels[-1])


def _work_around(found: Explanation, switches: Optimizer, options: Options) -> None:
    found.workaround, found.workaround_text = options, switches.spell(options)
