"""Experiments with onnxruntime's optimiser: its levels, transformers and rewrite rules."""

import re
from collections.abc import Sequence

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.verdict import Verdict
from touchstone.explain.explanation import Explanation
from touchstone.explain.lab import Lab, Options, control
from touchstone.reduce import search
from touchstone.verdicts.result import Result

OFF: Options = {"optimization_level": "disable"}

_LEVELS = ("disable", "basic", "extended", "layout", "all")
_ALL_RULES = re.compile(r"RuleBasedTransformer")
# To turn these off often cures a fusion's fault, only because its pattern no longer forms.
_TIDYING = re.compile(r"Eliminat|^Constant|RuleBasedTransformer")


def applies(lab: Lab, result: Result) -> bool:
    return "onnxruntime" in result.versions and _own_level(lab) in _LEVELS[1:]


def cured_by(lab: Lab, case: Case, options: Options) -> bool:
    return lab.check(case, options).verdict is Verdict.PASS


def find_passes(lab: Lab, case: Case, found: Explanation) -> None:
    """For a case that passes with the optimiser off: where it starts to fail, and what cures it."""
    lab.tell("Looking for the lowest level that fails")
    found.level, found.workaround = _own_level(lab), OFF
    for level in _LEVELS[1 : _LEVELS.index(found.level)]:
        if not cured_by(lab, case, {"optimization_level": level}):
            found.level = level
            break
        found.workaround = {"optimization_level": level}

    def without(passes: Sequence[str]) -> Options:
        already = lab.backend.options.get("disabled_optimizers") or ()
        return {"disabled_optimizers": [*already, *sorted(passes)]}

    def cures(passes: Sequence[str]) -> bool:
        return cured_by(lab, case, without(passes))

    names = _names(lab)
    lab.tell(f"Trying {len(names)} passes and rewrite rules")
    for spared in (_TIDYING, _ALL_RULES, None):
        suspects = [name for name in names if not (spared and spared.search(name))]
        if suspects and cures(suspects):
            found.passes = tuple(sorted(search.minimize(suspects, cures)))
            found.workaround = without(found.passes)
            if len(found.passes) > 1:
                found.evidence.append("With any one of those passes left on, it still fails.")
            return
    found.evidence.append(f"To turn off all {len(names)} passes that have names does not cure it.")


def _own_level(lab: Lab) -> str:
    return str(lab.backend.options.get("optimization_level", "all"))


def _names(lab: Lab) -> list[str]:
    """Likelier culprits first: a rule is narrow, and a late pass builds on the early ones."""
    listed = lab.outputs(control(), {"list_optimizers": True})
    rules, transformers = (np.asarray(listed.get(key, [])) for key in ("rules", "transformers"))
    return [*rules.tolist(), *reversed(transformers.tolist())]
