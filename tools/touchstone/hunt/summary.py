"""A hunt, for a terminal."""

from touchstone.cases.verdict import Verdict
from touchstone.hunt.outcome import Finding, Outcome
from touchstone.verdicts import terminal

_LONGEST_MESSAGE = 200


def status(outcome: Outcome) -> str:
    rate = outcome.tried / outcome.seconds if outcome.seconds else 0
    count = len(outcome.findings)
    parts = [
        f"{_many(outcome.tried, outcome.noun)} in {outcome.seconds:.0f} s",
        f"{rate:,.0f} a second" if rate >= 10 else f"{rate:.2g} a second",
        _many(count, "new finding") if count else "no new findings",
    ]
    met = sum(bool(each.count) for each in outcome.known)
    return ", ".join(parts + [f"{met} known"] * bool(met))


def blame(finding: Finding) -> str:
    if finding.verdict is Verdict.INCONCLUSIVE:
        return "unstable model"
    return f"{finding.culprit} {', '.join(finding.passes) or finding.op_type or ''}".strip()


def headline(finding: Finding) -> str:
    nodes = f" ({_many(finding.repro_nodes, 'node')})" * bool(finding.repro_nodes)
    return f"{finding.verdict.upper():<11} {blame(finding)}{nodes}"


def trigger(finding: Finding) -> str:
    cause = finding.causes[0]
    return f"{cause.subject}, with {', '.join(cause.traits) or 'nothing changed'}"


def remarks(outcome: Outcome) -> list[str]:
    noun, further = outcome.noun, f"further {outcome.noun}"
    operators = _many(len(outcome.not_exported), "torch operator")
    counted = (
        (outcome.unsupported, noun, f"had something that {outcome.backend} does not support"),
        (outcome.inconclusive, noun, "gave an inconclusive result, which shows no fault"),
        (outcome.refused, further, "had no answer on the oracle"),
        (sum(outcome.not_exported.values()), further, f"did not export, of {operators}"),
        (outcome.unconfirmed, "failure", "did not come again in a fresh process"),
    )
    lines = [f"{_many(count, what)} {words}." for count, what, words in counted if count]
    if outcome.untried:
        lines.append(f"Nothing was judged of {', '.join(outcome.untried)}.")
    passes = f" and {_many(len(outcome.passes), 'pass', 'es')}" * bool(outcome.passes)
    if outcome.operators:
        lines.append(f"It reached {_many(len(outcome.operators), 'operator')}{passes}.")
    if outcome.gave_up:
        lines.append(f"It gave up early: {_first_line(outcome.gave_up)}")
    return lines + ["It was interrupted."] * outcome.interrupted


def text(outcome: Outcome) -> str:
    lines = []
    for finding in outcome.findings:
        cut = _first_line(finding.message)
        seen = f"seen {_many(finding.count, 'time')}: {trigger(finding)}"
        lines += [headline(finding), *(f"    {each}" for each in (cut, seen, finding.repro))]
    for loss in outcome.lossy:
        lines += [
            f"{'LOSSY':<11} on purpose, in {loss.count}: {loss.reason}",
            f"    {loss.spelled}",
        ]
    lines += [f"{status(outcome)}.", " ".join(remarks(outcome))]
    return terminal.printable("\n".join(lines))


def _first_line(message: str) -> str:
    line = message.strip().partition("\n")[0]
    return line[:_LONGEST_MESSAGE] + "..." * (len(line) > _LONGEST_MESSAGE)


def _many(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"
