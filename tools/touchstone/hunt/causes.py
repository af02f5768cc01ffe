"""Tells whether two failures have one cause, which is a guess. They do if they share these:

- In the optimiser: their passes; and an error's words, a wrong rank, or their knobs, where one's
  are among the other's. A random graph goes by its operators instead.
- In a kernel: the operator that is first wrong and its turned arguments, or else an error's words.
- Among torch's operators: the kind of failure; and their entry, an error's words, or the culprit.
- In a user's model: the culprit, the node and the kind of failure.
"""

import re
from collections.abc import Callable, Collection

from touchstone.cases.verdict import Verdict
from touchstone.hunt import knobs
from touchstone.hunt.graphs.growing import RANDOM, TAIL, TYPE
from touchstone.hunt.outcome import Cause
from touchstone.hunt.triage import RANKS, VALUES, FailedTrial

_SETTING = re.compile(r"^(opset|within|operand|tail)\b|input\.(shape|sizes|values)$")


def accounts_for(cause: Cause, failure: FailedTrial) -> bool:
    """Whether a failure that is not yet shrunk has all that the cause needs."""
    trial, verdict = failure.trial, failure.result.verdict
    if (verdict, failure.gist) != (cause.verdict, cause.gist):
        return False
    if verdict is Verdict.INCONCLUSIVE:
        return trial.recipe.subject == cause.subject
    if verdict is not Verdict.MISMATCH and {*cause.operators} <= {*trial.draft.operators}:
        return True
    needs = {item for item in cause.trigger.items() if item[0] != knobs.DATA}
    return trial.recipe.subject == cause.subject and needs <= trial.recipe.turned.items()


def are_alike(one: Cause, other: Cause) -> bool:
    if one.passes is None or other.passes is None:
        return one.passes == other.passes and _are_alike_in_kernels(one, other)
    if not _nested(one.passes, other.passes) or bool(one.passes) != bool(other.passes):
        return False
    if one.gist == other.gist and (one.verdict is not Verdict.MISMATCH or one.gist == RANKS):
        return True
    own, theirs = _defining_traits(one), _defining_traits(other)
    if (one.subject == other.subject or (own and theirs)) and _nested(own, theirs):
        return True
    is_by_chance = any(each.subject == RANDOM or TAIL in each.traits for each in (one, other))
    return is_by_chance and _nested(one.operators, other.operators)


def are_alike_in_a_model(one: Cause, other: Cause) -> bool:
    """A node that fails in one way is one cause, whichever inputs show it."""
    if (one.subject, one.gist, one.passes) != (other.subject, other.gist, other.passes):
        return False
    if one.blame and other.blame:
        return one.blame == other.blame
    return _nested(one.traits, other.traits)


def are_alike_in_programs(one: Cause, other: Cause) -> bool:
    """An operator that fails in one way is one cause, whichever entries and samples call it."""
    if (one.verdict, one.gist, one.passes) != (other.verdict, other.gist, other.passes):
        return False
    if one.verdict is Verdict.ERROR or one.subject == other.subject:
        return True
    return bool(one.blame) and one.blame == other.blame


def has_same_kernel(cause: Cause, failure: FailedTrial, operator: Callable[[], str]) -> bool:
    """Whether a failure has the cause's operator and arguments, and first goes wrong there."""
    if cause.operator not in failure.trial.draft.operators:
        return False
    needs = _arguments(cause.operator, cause.traits)
    return (
        needs <= _arguments(cause.operator, failure.trial.traits) and operator() == cause.operator
    )


def _are_alike_in_kernels(one: Cause, other: Cause) -> bool:
    if one.operator or other.operator:
        own, theirs = (_arguments(each.operator, each.traits) for each in (one, other))
        # Operators that share their arguments, as pools do, tend to share the code for them.
        is_shared = len(own & theirs) > 1 and one.gist == other.gist != VALUES
        return _nested(own, theirs) and (one.operator == other.operator or is_shared)
    if (one.verdict, one.gist) != (other.verdict, other.gist):
        return False
    if one.verdict is Verdict.ERROR:
        return True
    if one.subject == other.subject != RANDOM:
        return _nested(_defining_traits(one), _defining_traits(other))
    return _nested(one.operators, other.operators)


def _arguments(operator: str, traits: Collection[str]) -> set[str]:
    """Of those traits, the operator's own knobs, and the knob of the element type."""
    own = {trait.rpartition(".")[2] for trait in traits if operator in trait.split(".")[:-1]}
    return own | ({TYPE} & {*traits})


def _defining_traits(cause: Cause) -> set[str]:
    """The cause's traits, less those such as the opset or a shape, which seldom are the fault.

    If it has no other traits, they all count.
    """
    return {trait for trait in cause.traits if not _SETTING.search(trait)} or {*cause.traits}


def _nested(one: Collection[str], other: Collection[str]) -> bool:
    return {*one} <= {*other} or {*other} <= {*one}
