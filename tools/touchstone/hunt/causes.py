"""Tells whether two failures have one cause. docs/hunt.md gives the reasoning."""

from touchstone.cases.verdict import Verdict
from touchstone.explain.explanation import Explanation
from touchstone.hunt import knobs
from touchstone.hunt.outcome import Cause, Finding
from touchstone.hunt.triage import Failure


def accounts_for(cause: Cause, failure: Failure) -> bool:
    """Whether a failure that is not yet shrunk has all that the cause needs."""
    trial, verdict = failure.trial, failure.result.verdict
    if (verdict, failure.gist) != (cause.verdict, cause.gist):
        return False
    if verdict is not Verdict.MISMATCH and {*cause.operators} <= {*trial.draft.operators}:
        return True
    needs = {item for item in cause.trigger.items() if item[0] != knobs.DATA}
    return trial.recipe.subject == cause.subject and needs <= trial.recipe.turned.items()


def are_alike(one: Cause, other: Cause) -> bool:
    if (one.passes, one.operator) != (other.passes, other.operator):
        return False
    if one.verdict is Verdict.ERROR is other.verdict:
        return one.gist == other.gist
    if (one.verdict, one.gist) != (other.verdict, other.gist):
        return False
    if one.subject == other.subject:
        return _nested(one.traits, other.traits)
    return _nested(one.operators, other.operators)


def blame_the_same(finding: Finding, found: Explanation, cause: Cause) -> bool:
    """Within one model, a node that fails in one way is one cause, whichever inputs show it."""
    first = finding.causes[0]
    own = (finding.culprit, finding.passes, finding.node, first.subject, first.gist)
    node = found.node and found.node.name
    return own == (found.culprit, found.passes, node, cause.subject, cause.gist)


def _nested(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    return {*one} <= {*other} or {*other} <= {*one}
