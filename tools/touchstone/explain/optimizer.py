"""Experiments with a backend's optimiser, through the switches that its description gives."""

import re
from collections.abc import Sequence
from typing import Any

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.explain.explanation import Explanation
from touchstone.explain.lab import Lab, Options
from touchstone.reduce import search
from touchstone.runtimes.description import Optimizer


def off(lab: Lab) -> Options | None:
    """The options that turn the optimiser off, if there are any and it is on."""
    if not (switches := lab.description.optimizer):
        return None
    own = lab.backend.options
    if switches.levels and _own_level(lab, switches) not in switches.levels:
        return None
    is_off = all(key in own and own[key] == value for key, value in switches.off.items())
    return None if is_off else switches.off


def cured_by(lab: Lab, case: Case, options: Options) -> bool:
    return lab.check(case, options).verdict is Verdict.PASS


def find_passes(lab: Lab, case: Case, found: Explanation) -> None:
    """For a case that passes with the optimiser off: where it starts to fail, and what cures it."""
    switches = lab.description.optimizer
    assert switches
    _work_around(found, switches, switches.off)
    if switches.levels:
        _find_level(lab, case, found, switches)
    if switches.passes_option:
        _find_passes(lab, case, found, switches)


def _find_level(lab: Lab, case: Case, found: Explanation, switches: Optimizer) -> None:
    own = _own_level(lab, switches)
    lab.tell("Looking for the lowest level that fails")
    found.level = str(own)
    for level in switches.levels[: switches.levels.index(own)]:
        if not cured_by(lab, case, lower := {switches.level_option: level}):
            found.level = str(level)
            return
        _work_around(found, switches, lower)


def _find_passes(lab: Lab, case: Case, found: Explanation, switches: Optimizer) -> None:
    def without(passes: Sequence[str]) -> Options:
        already = lab.backend.options.get(switches.passes_option) or ()
        return {switches.passes_option: [*already, *sorted(passes)]}

    def cures(passes: Sequence[str]) -> bool:
        return cured_by(lab, case, without(passes))

    names = lab.passes
    lab.tell(f"Trying {len(names)} passes and rewrite rules")
    for spared in (*switches.spare, None):
        suspects = [name for name in names if not (spared and re.search(spared, name))]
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
