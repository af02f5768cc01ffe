"""The check of a kernel: on the given call, and then on variations of it, the cheaper first."""

import contextlib
import dataclasses
import itertools
import math
import textwrap
import time
from collections.abc import Collection, Iterator
from typing import Any

from touchstone.authoring.kernel_case import KernelCase
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.torch_calls import INTERLEAVED, REPEATED
from touchstone.cases.verdict import Verdict
from touchstone.check.rejected_draws import Invalid
from touchstone.kernels import blind_spots, tensors, variations
from touchstone.kernels.bench import Bench, Judged, benches
from touchstone.kernels.dimensions import Dimension
from touchstone.kernels.search import Failed, Search, singly
from touchstone.kernels.variations import CALL, LAYOUTS, SIZES, VALUES, Variation, spelled
from touchstone.numerics.refusals import Refused
from touchstone.runtimes.process import RunFailed
from touchstone.verdicts.result import KernelCall, Refusal, Result

# Past the usual blocks of 4,096 and 1,024, and long enough for a narrow accumulator to show.
_LONG = (4099, 1031)
# So many sums are enough for the tests of their whole error.
_BESIDE_LONG = 16
_LONGEST_REASON = 200


def check(case: KernelCase, timeout: float) -> Result | Refusal:
    started, notes, calls = time.monotonic(), list[Note](), tuple[KernelCall, ...]()
    try:
        with contextlib.closing(benches(case, timeout)) as each_set:
            for bench in each_set:
                result = result_of(bench, first_failure(bench))
                notes += result.notes
                calls += result.calls
                if result.verdict is not Verdict.PASS:
                    break
    except RunFailed as error:
        result = Result(case.name, case.backend, error.verdict, error.message, log=error.log)
    except Refused as refusal:
        return Invalid(case.name, no_answer(refusal))
    seconds = time.monotonic() - started
    return dataclasses.replace(
        result, notes=tuple(dict.fromkeys(notes)), calls=calls, seconds=seconds
    )


def no_answer(refusal: Refused) -> str:
    return f"there is no right answer on its inputs: {refusal}"


def first_failure(bench: Bench) -> Judged:
    """Or else the given call's pass, with its notes. Raises Refused."""
    kinds, asked = variations.asked_for(bench.case.vary)
    if asked:
        variations.validate(asked, bench.trials.given.call, bench.trials.dimensions)
    first, search = bench.judge(bench.trials.given), Search(bench)

    def with_calls(judged: Judged, **changes: Any) -> Judged:
        calls = (first.as_call(), *search.calls)
        result = dataclasses.replace(judged.result, calls=calls, **changes)
        return dataclasses.replace(judged, result=result)

    if first.fails:
        return with_calls(first)
    notes = [*first.result.notes, *bench.notes]
    try:
        if asked:
            _try_asked(search, asked)
        _try_kinds(search, kinds)
        with contextlib.suppress(Refused):
            notes += blind_spots.notes(search, may_draw=VALUES in kinds)
    except Failed as failure:
        return with_calls(failure.judged)
    if search.declined:
        example = textwrap.shorten(search.declined[0], _LONGEST_REASON)
        detail = f"it raises on {len(search.declined)} of the variations, as {example}"
        notes.append(Note(NoteKind.DECLINED, detail))
    return with_calls(first, notes=tuple(notes))


def result_of(bench: Bench, judged: Judged) -> Result:
    """With what a user needs to go on from a failure."""
    if not judged.fails:
        return judged.result
    lines = [judged.result.message]
    if kept := bench.runner.traits.kept:
        lines.append(f"The kernel's {kept[0]} has other values than the reference's.")
    if judged.part and bench.judge_made(judged.trial, judged.trial.made).fails:
        lines.append("The reference fails too, when torch runs it in its own types.")
    lines.append(f"repeat: {bench.case.repeat(spelled(judged.trial.variation) or 'none')}")
    return dataclasses.replace(judged.result, message="\n".join(lines))


def _try_asked(search: Search, asked: Variation) -> None:
    try:
        search.passes(search.trials.make(asked))
    except Refused as error:
        raise InputError(f"there is no right answer with {spelled(asked)}: {error}") from error


def _try_kinds(search: Search, kinds: Collection[str]) -> None:
    bench = search.bench
    if SIZES in kinds:
        search.shrink()
    signed = bench.in_style(tensors.SIGNED, weights_too=True) if VALUES in kinds else {}
    search.tries({CALL: REPEATED, **signed})
    search.tries({CALL: INTERLEAVED})
    for kind in tensors.LAYOUTS if LAYOUTS in kinds else ():
        changes = bench.in_layout(kind)  # A compiler gets them at once, since it compiles each.
        for each in [changes] if bench.runner.traits.compiler else singly(changes):
            search.tries(each)
    if SIZES in kinds:
        for sizes in _short(search):
            search.tries(sizes)
        for dimension in bench.trials.dimensions:
            any(map(search.takes, _long(search, dimension)))
    if VALUES in kinds:
        search.tries(bench.in_style("small"))
        search.tries(bench.in_style("large"))
        # In turns, so that a product of two is far below zero too.
        turns = dict(zip(bench.in_style("lowered"), itertools.cycle(["lowered", "raised"])))
        search.tries(turns if search.made(turns) else bench.in_style("raised"))


def _short(search: Search) -> Iterator[Variation]:
    """Each dimension at 1, which hides faults along the others. Then all together, in turns."""
    found = search.trials.dimensions
    yield from ({each.key: each.nearest(1)} for each in found)
    for turn in range(4):
        sizes = {}
        for index, each in enumerate(found):
            power = 2 ** max(round(math.log2(int(search.base.get(each.key, each.size)))), 3)
            choices = (2, max(power - each.step, 1), 5 + 6 * (index % 2), power + 1)
            sizes[each.key] = each.nearest(choices[(turn + index) % 4])
        yield sizes


def _long(search: Search, dimension: Dimension) -> Iterator[Variation]:
    """The longest first. The other dimensions are short, and then as short as the kernel takes."""
    size, given = dimension.size, search.trials.given_sizes
    others = (each for each in search.trials.dimensions if each.size > _BESIDE_LONG)
    short = {each.key: each.nearest(_BESIDE_LONG) for each in others}
    shortest = {key: n for key, n in search.smallest.items() if n < given[key]}
    odd = sorted({*_LONG, 4 * size + 1, 2 * size + 1}, reverse=True)
    for length in (*odd, _LONG[0] // size * size, 4 * size, 2 * size):
        for rest in (short, shortest) if length > size else ():
            yield {**rest, dimension.key: dimension.nearest(length)}
