"""Experiments with a backend's optimiser, through the switches that its description gives."""

import hashlib
import pickle
import re
from collections.abc import Sequence
from typing import Any

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.explain.explanation import Explanation
from touchstone.explain.lab import Lab, Options
from touchstone.reduce import search
from touchstone.runtimes.description import Optimizer
from touchstone.runtimes.process import RunFailed


def off(lab: Lab) -> Options | None:
    """The options that turn the optimiser off, if there are any and it is on."""
    if not (switches := lab.description.optimizer):
        return None
    own = lab.backend.options
    if switches.levels and _own_level(lab, switches) not in switches.levels:
        return None
    laid_over = {**switches.off, **own} if switches.is_off_by_default else own
    return None if all(laid_over.get(k, ()) == v for k, v in switches.off.items()) else switches.off


def has_full_switch(lab: Lab) -> bool:
    """Whether nodes that fail only together can be tried with no fusion."""
    switches = lab.description.optimizer
    return switches is not None and not switches.is_partial


def cured_by(lab: Lab, case: Case, options: Options) -> bool:
    return lab.check(case, options).verdict is Verdict.PASS


def find_passes(lab: Lab, case: Case, found: Explanation, likely: Sequence[str] = ()) -> None:
    """Records the lowest failing level and the passes to turn off.

    The case must be one that passes with the optimiser off.
    """
    switches = lab.description.optimizer
    assert switches
    _work_around(found, switches, switches.off)
    if switches.levels:
        _find_level(lab, case, found, switches)
    if switches.passes_option:
        _find_passes(lab, case, found, switches, likely)


def _find_level(lab: Lab, case: Case, found: Explanation, switches: Optimizer) -> None:
    own = _own_level(lab, switches)
    lab.tell("Looking for the lowest level that fails")
    found.level = str(own)
    for level in switches.levels[: switches.levels.index(own)]:
        if not cured_by(lab, case, lower := {switches.level_option: level}):
            found.level = str(level)
            return
        _work_around(found, switches, lower)


def _find_passes(
    lab: Lab, case: Case, found: Explanation, switches: Optimizer, likely: Sequence[str]
) -> None:
    def without(passes: Sequence[str]) -> Options:
        already = lab.backend.options.get(switches.passes_option) or ()
        return {switches.passes_option: [*already, *sorted(passes)]}

    judged: dict[bytes, bool] = {}

    def cures(passes: Sequence[str]) -> bool:
        """Verdicts are kept by outputs, since most runs give the same few and judging is slow."""
        try:
            outputs = hashlib.sha256(pickle.dumps(lab.run(case, without(passes)))).digest()
        except RunFailed:
            return False
        if outputs not in judged:
            judged[outputs] = cured_by(lab, case, without(passes))
        return judged[outputs]

    names = lab.passes
    lab.tell(f"Trying {len(names)} passes and rewrite rules")
    groups = ([n for n in names if not re.search(spared, n)] for spared in switches.spare)
    for suspects in (likely, *groups, names):
        if suspects and cures(suspects):
            found.passes = tuple(sorted(search.minimize(suspects, cures)))
            _work_around(found, switches, without(found.passes))
            if len(found.passes) > 1:
                found.evidence.append("With any one of those passes left on, it still fails.")
            return
    found.evidence.append(f"To turn off all {len(names)} passes that have names does not cure it.")


def _own_level(lab: Lab, switches: Optimizer) -> Any:
    return lab.backend.options.get(switches.level_option, switches.levels[-1])


def _work_around(found: Explanation, switches: Optimizer, options: Options) -> None:
    found.workaround, found.workaround_text = options, switches.spell(options)
