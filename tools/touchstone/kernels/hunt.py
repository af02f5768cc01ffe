"""Tries a kernel on random variations until its time is up, and explains each new failure."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from touchstone.authoring.kernel_case import KernelCase
from touchstone.cases.errors import InputError, NothingToCompare
from touchstone.cases.torch_calls import INTERLEAVED, REPEATED
from touchstone.explain import session
from touchstone.goldens.input_space import FLOAT_RANGES
from touchstone.hunt import folder
from touchstone.hunt.outcome import Cause, Finding, Outcome
from touchstone.hunt.session import HuntSettings
from touchstone.kernels import check, tensors, variations
from touchstone.kernels.bench import Bench, Judged, benches
from touchstone.kernels.explain import Inquiry
from touchstone.kernels.search import Failed, Search
from touchstone.kernels.variations import CALL, LAYOUTS, SEED, SIZES, VALUES, Variation
from touchstone.numerics.refusals import Refused
from touchstone.runtimes.process import RunFailed

_GIVE_UP = 300
_SECONDS_TO_EXPLAIN, _OVERTIME = 120, 15
_STYLES = (*tensors.STYLES, *(f"{low}:{high}" for low, high in FLOAT_RANGES))


def hunt(
    case: KernelCase,
    timeout: float,
    settings: HuntSettings,
    outcome: Outcome,
    watch: Callable[[], None],
) -> None:
    """However it ends, `outcome` and the folder hold what it found. It varies the first set."""
    outcome.seed, outcome.noun, outcome.known = settings.seed, "call", [*settings.known]
    try:
        with contextlib.closing(benches(case, timeout)) as each_set:
            _search(next(each_set), settings, outcome, watch)
    except RunFailed as error:
        raise InputError(f"{case.backend} cannot run: {error}") from error
    except Refused as refusal:
        raise NothingToCompare(f"{case.name}: {check.no_answer(refusal)}") from refusal
    except KeyboardInterrupt:
        outcome.interrupted = True
        raise
    finally:
        folder.write(settings.out, outcome)


def _search(
    bench: Bench, settings: HuntSettings, outcome: Outcome, watch: Callable[[], None]
) -> None:
    started, length, unjudged = time.monotonic(), settings.length, 0
    outcome.versions = bench.runner.versions
    search = Search(bench)
    for judged in _judged(search, np.random.default_rng(settings.seed)):
        outcome.refused += judged is None
        unjudged = 0 if judged and not judged.is_declined else unjudged + 1
        if judged:
            outcome.tried += 1
            outcome.unsupported += judged.is_declined
            if judged.fails:
                left = max(started + length.seconds - time.monotonic(), 0)
                _add(bench, judged, settings, outcome, min(_SECONDS_TO_EXPLAIN, left + _OVERTIME))
        outcome.seconds = round(time.monotonic() - started, 3)
        watch()
        if unjudged >= _GIVE_UP:
            outcome.gave_up = f"{_GIVE_UP} calls in a row could not be judged"
        if outcome.gave_up or outcome.tried >= length.count or outcome.seconds >= length.seconds:
            return


def _judged(search: Search, rng: np.random.Generator) -> Iterator[Judged | None]:
    """The given call, and then others without end. None stands for one with no right answer."""
    bench, (kinds, _) = search.bench, variations.asked_for(search.bench.case.vary)
    yield bench.judge(bench.trials.given)
    try:
        if SIZES in kinds:
            search.shrink()
    except Failed as failure:
        yield failure.judged
    while True:
        judged = None
        if trial := search.made(_drawn(bench, sorted(kinds), rng)):
            with contextlib.suppress(Refused):
                judged = bench.judge(trial)
        yield judged


def _drawn(bench: Bench, kinds: Sequence[str], rng: np.random.Generator) -> Variation:
    changes: dict[str, int | str] = {SEED: int(rng.integers(2**31))}
    for dimension in bench.trials.dimensions if SIZES in kinds else ():
        power = 2 ** int(rng.triangular(0, 2, 13))
        near = max(power + int(rng.integers(-1, 2)), 1)
        size = rng.choice([near, int(rng.integers(1, 2 * power + 1)), dimension.size])
        changes[dimension.key] = dimension.nearest(int(size))
    possible = itertools.chain(
        *(bench.in_layout(kind).items() for kind in tensors.LAYOUTS if LAYOUTS in kinds),
        *(bench.in_style(s, weights_too=True).items() for s in _STYLES if VALUES in kinds),
        [(CALL, REPEATED), (CALL, INTERLEAVED)],
    )
    by_key: dict[str, list[str]] = {}
    for key, value in possible:
        by_key.setdefault(key, []).append(value)
    share = min(1.5 / len(by_key), 1 / 2)
    return changes | {k: str(rng.choice(x)) for k, x in by_key.items() if rng.random() < share}


def _add(
    bench: Bench, failure: Judged, settings: HuntSettings, outcome: Outcome, seconds: float
) -> None:
    """Failures have one cause if they need changes to the same things."""
    inquiry = Inquiry(bench, failure, lambda step: None)
    for group in (*outcome.known, *outcome.findings):
        for known in group.causes:
            is_alike = (known.verdict, known.subject) == (failure.result.verdict, bench.case.name)
            if is_alike and inquiry.needs_only({*known.traits, SEED}):
                group.count += 1
                return
    inquiry.drop_changes()
    best = inquiry.best
    needed = tuple(sorted(key for key in best.trial.variation if key != SEED))
    cause = Cause(best.result.verdict, "", None, "", bench.case.name, {}, needed, ())
    place = folder.place(
        settings.out, len(outcome.findings) + 1, f"{bench.case.name} {cause.verdict}"
    )
    found = Inquiry(bench, best, lambda step: None).conclude(
        session.ExplainSettings(seconds, place)
    )
    outcome.findings.append(
        Finding(name=place.name, count=1, causes=[cause], **session.as_record(found))
    )
    folder.write(settings.out, outcome)
