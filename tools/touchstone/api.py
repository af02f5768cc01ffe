"""Touchstone from Python: `check`, `assert_correct`, `golden`, `explain`, `compare` and `hunt`.

docs/reference.md describes them. A keyword that has a `Flag` is also a flag of the command.

Whatever is slow to import, or needs a library that may be missing, is imported when it is used.
That also keeps it out of the keys of Bazel's tests, which only call `each_result`.
"""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, ParamSpec, TypeVar, Unpack

from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError, NothingToCompare, missing_extra
from touchstone.cases.verdict import Verdict
from touchstone.check import pool
from touchstone.keywords import (
    BACKEND,
    FORCE,
    TIMEOUT,
    AnyPath,
    Checking,
    Common,
    Drawing,
    Explaining,
    Flag,
    Hunting,
    Model,
    Tensors,
    duration,
    whole_number,
)
from touchstone.report.api_results import Comparison, Explanation, Golden, Hunt, Result, Results
from touchstone.request import UserRequest, listed, next_step, one_set
from touchstone.runtimes import backend as backend_files
from touchstone.verdicts.gap_update import Ledger
from touchstone.verdicts.result import Refusal, StaleGap

if TYPE_CHECKING:
    import onnx

    from touchstone.check.subjects import Subject
    from touchstone.verdicts import result

__all__ = [
    "Comparison",
    "Explanation",
    "Golden",
    "Hunt",
    "InputError",
    "NothingToCompare",
    "Refusal",
    "Result",
    "Results",
    "StaleGap",
    "Verdict",
    "assert_correct",
    "check",
    "close",
    "compare",
    "each_result",
    "explain",
    "golden",
    "hunt",
]

P = ParamSpec("P")
T = TypeVar("T")

_GIVE_VALUES = "Give --inputs and --expected, or --from-backend NAME."
_NOTHING_TO_COMPARE = (
    "There is nothing to compare with. Give --inputs and --expected, or check the folder that "
    "`touchstone golden MODEL --out DIR --from-backend NAME` writes."
)


def _public(verb: Callable[P, T]) -> Callable[P, T]:
    """Raises each error that the caller can fix as an InputError, without our traceback."""

    @functools.wraps(verb)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True  # For pytest.
        try:
            return verb(*args, **kwargs)
        except InputError as error:
            raise error.with_traceback(None) from None
        except OSError as error:
            raise InputError(str(error)) from None
        except ModuleNotFoundError as error:
            if not (advice := missing_extra(error)):
                raise
            raise InputError(advice) from None

    return call


@_public
def check(model: Model, inputs: Tensors | None = None, **keywords: Unpack[Checking]) -> Results:
    """The result of each case on each backend.

    Raises:
        InputError: A file or an argument is wrong. If the oracle refuses a case that has no
            expected values, it is a NothingToCompare, whose `results` are those of the others.
    """
    outcomes = list(each_result(model, inputs, **keywords))
    problems = (str(each) for each in outcomes if isinstance(each, StaleGap))
    results = Results((each for each in outcomes if isinstance(each, Result)), problems)
    if refusals := [each for each in outcomes if isinstance(each, Refusal)]:
        raise nothing_to_compare(refusals, results)
    return results


@_public
def assert_correct(
    model: Model, inputs: Tensors | None = None, **keywords: Unpack[Checking]
) -> Results:
    """As `check`, but strict: raises AssertionError unless each result is proof, or a known gap."""
    __tracebackhide__ = True
    results = check(model, inputs, **keywords)
    wrong = [result for result in results if not result.expected or result.doubts]
    if wrong or results.problems:
        steps = [f"{result}\n    {next_step(result, model, inputs, keywords)}" for result in wrong]
        raise AssertionError("\n".join([*steps, *results.problems]))
    return results


def each_result(
    model: Model,
    inputs: Tensors | None = None,
    *,
    keep_warm: bool = True,
    as_suite: bool = False,
    **keywords: Unpack[Checking],
) -> Iterator[Result | Refusal | StaleGap]:
    """Yields the results of `check` one at a time, with its refusals and stale gaps.

    Args:
        keep_warm: Whether the runtimes keep running, ready for the next call.
        as_suite: For Bazel, whose `model` is a folder of goldens: a runtime may be slow to start,
            and a backend of programs passes over the cases that are not from torch.
    """
    request = UserRequest(model, inputs, keywords, Checking)
    backends, actual = request.backends(), keywords.get("actual")
    cpu = backends[0].cpu if backends else ""
    ledger = Ledger(keywords.get("gaps"), cpu, update=bool(keywords.get("update_gaps")))
    lease = functools.partial(pool.lease, timeout=request.timeout, keep=keep_warm, patient=as_suite)
    with contextlib.ExitStack() as stack:
        worker_sets = [
            [stack.enter_context(lease(each)) for each in backends] for _ in range(request.jobs)
        ]
        from touchstone.check import loop

        needs_onnx = any(each.format is Format.ONNX for each in backends)
        cases = request.load(stack, needs_onnx=needs_onnx, only_one=actual is not None)
        if actual is None:
            of_kernel = functools.partial(_check_kernel, request.timeout)
            each = loop.Loop(worker_sets, ledger.gaps, of_kernel, request.progress, as_suite)
            outcomes = each.run(cases)
        else:
            outcomes = loop.check(cases, listed(actual), ledger.gaps, request.progress)
        for outcome in stack.enter_context(contextlib.closing(outcomes)):
            if not isinstance(outcome, Refusal):
                ledger.add(outcome)
            yield outcome if isinstance(outcome, Refusal) else Result.of(outcome)
    yield from ledger.close(request.absent(ledger.gaps))


def _check_kernel(timeout: float, subject: "Subject") -> "result.Result | Refusal":
    from touchstone.kernels import check

    assert subject.kernel
    return check.check(subject.kernel, timeout)


@_public
def golden(
    model: Model,
    inputs: Tensors | None = None,
    *,
    out: Annotated[AnyPath, Flag("the folder to write", "DIR", Path)],
    format: Annotated[
        Literal["onnx", "npz"],
        Flag(
            "ONNX's test-data layout (the default), or an input and an output npz for each set",
            choices=("onnx", "npz"),
        ),
    ] = "onnx",
    from_backend: Annotated[
        AnyPath | None, Flag("take expected values from this backend", "NAME")
    ] = None,
    force: Annotated[bool, FORCE] = False,
    **keywords: Unpack[Common],
) -> list[Golden]:
    """Writes each case's inputs and right outputs to `out`, whole or not at all."""
    from touchstone.cases.io import publish
    from touchstone.goldens import backend_values, writing
    from touchstone.goldens.golden import save

    request = UserRequest(model, inputs, keywords, Common)
    if format not in ("onnx", "npz"):
        raise InputError(f"the format is onnx or npz, not {format!r}")
    if from_backend and keywords.get("expected") is not None:
        raise InputError("give --expected or --from-backend, not both")
    with contextlib.ExitStack() as stack:
        supply = None
        if from_backend:
            lease = pool.lease(request.backend(from_backend), request.timeout, keep=False)
            supply = functools.partial(backend_values.supply, process=stack.enter_context(lease))
        heads = publish.CASE if format == "onnx" else publish.NPZ
        cases = request.load(stack, more_sets=format == "onnx")
        written = writing.write_all(
            (each for each in cases if not each.kernel),
            stack.enter_context(publish.staging(Path(out), heads, force=force)),
            _GIVE_VALUES,
            supply=supply,
            save=save if format == "onnx" else writing.save_npz,
            in_subfolders=request.has_several_cases,
            progress=request.progress,
        )
        if not (goldens := [Golden.of(case, Path(out) / place) for place, case in written]):
            raise InputError("there are only kernels, which have no stored golden")
        return goldens


@_public
def explain(
    model: Model,
    inputs: Tensors | None = None,
    *,
    backend: Annotated[AnyPath, BACKEND] = backend_files.DEFAULT,
    case: str | None = None,
    out: Annotated[AnyPath | None, Flag("where to write the repro", "DIR", Path)] = None,
    force: Annotated[bool, FORCE] = False,
    anonymize: Annotated[bool, Flag("replace weights and names, if the fault survives")] = False,
    time_limit: Annotated[
        float,
        Flag("give the best answer so far after this long (default 300)", "SECONDS", duration),
    ] = 300,
    tell: Callable[[str], None] = lambda step: None,
    **keywords: Unpack[Explaining],
) -> Explanation:
    """Finds who is at fault when a backend fails one case, and writes a repro to `out`.

    Args:
        tell: Is called with the name of each step of the search, as the step starts.
    """
    from touchstone.check import loop
    from touchstone.explain import repro, session
    from touchstone.explain.backend_runner import BackendRunner
    from touchstone.explain.explanation import Culprit
    from touchstone.goldens import global_generators

    request = UserRequest(
        model, inputs, {**keywords, "cases": case or keywords.get("cases")}, Explaining
    )
    if out:
        repro.check_destination(Path(out), request.path or Path(os.devnull), force=force)

    @contextlib.contextmanager
    def as_step(step: str) -> Iterator[None]:
        tell(step)
        yield

    chosen, refusals = request.backend(backend, as_step), list[Refusal]()
    with contextlib.ExitStack() as stack:
        started = time.monotonic()
        tell("Loading the case and its expected values")
        (subject,) = request.load(stack, needs_onnx=chosen.format is Format.ONNX, only_one=True)

        def load() -> Case:
            whole, refusal = loop.completed(subject, request.progress)
            if refusal:
                refusals.append(refusal)
                _rule_out_drawn_inputs(whole, refusal, chosen, request.timeout)
            if whole.is_from_torch:  # Parts of the module will be run and exported too.
                stack.enter_context(global_generators.IsolatedGenerators().block())
            return whole

        # The repro and that of its cause reach `out` together, or not at all.
        staged = stack.enter_context(repro.staging(Path(out), force=force)) if out else None
        settings = session.ExplainSettings(
            time_limit, staged, anonymize, time.monotonic() - started
        )
        if subject.kernel:
            from touchstone.kernels import explain

            found = explain.explain(subject.kernel, request.timeout, settings, tell)
        else:
            runner = stack.enter_context(BackendRunner(chosen, request.timeout, tell))
            found = session.explain(load, runner, settings)
    passed = found.result is not None and found.result.verdict is Verdict.PASS
    if refusals and passed:
        raise nothing_to_compare(refusals)
    found.evidence[:0] = map(str, refusals)
    if out and found.repro:
        found.repro = dataclasses.replace(found.repro, path=Path(out).absolute())
    if out and found.cause:
        found.cause = dataclasses.replace(found.cause, path=Path(out).absolute() / repro.CAUSE)
    is_known = found.result is not None and found.result.is_known_gap
    ok = found.culprit is Culprit.NONE if passed else is_known
    return Explanation(**session.as_record(found), ok=ok, text=session.as_text(found))


def _rule_out_drawn_inputs(
    case: Case, refusal: Refusal, backend: backend_files.Backend, timeout: float
) -> None:
    """Raises InputError if the drawn inputs, and not the backend, may be what is wrong."""
    from touchstone.check import rejected_draws, subjects

    if isinstance(
        refusal, rejected_draws.BadDraw | rejected_draws.Invalid
    ) or subjects.advice_on_inputs(case):
        with pool.lease(backend, timeout, keep=False) as process:
            if isinstance(outcome := rejected_draws.outcome(case, refusal, process), Refusal):
                raise nothing_to_compare([outcome])


@_public
def compare(
    original: Model,
    converted: "AnyPath | onnx.ModelProto",
    inputs: Tensors | Iterator[Tensors] | None = None,
    *,
    min_snr: Annotated[
        float | None,
        Flag("exit with 1 if any output's signal-to-noise ratio is lower", "DB", float),
    ] = None,
    min_cosine: Annotated[
        float | None,
        Flag("exit with 1 if any output's cosine with the original's is lower", "X", float),
    ] = None,
    html: Annotated[AnyPath | None, Flag("write a page on the layers", "FILE", Path)] = None,
    out: Annotated[
        AnyPath | None, Flag("where to write a small pair that is still different", "DIR", Path)
    ] = None,
    force: Annotated[bool, FORCE] = False,
    **keywords: Unpack[Drawing],
) -> Comparison:
    """Whether a converted model is still the original. Both run on the oracle.

    Args:
        inputs: Also a folder of sets, or an iterator of them. They are read one at a time.
    """
    from touchstone.cases.io import tensor_files
    from touchstone.conversions import repro, session
    from touchstone.conversions.judge import Thresholds
    from touchstone.report import page, report_files

    thresholds = Thresholds(min_snr, min_cosine)
    sources = map(one_set, inputs) if isinstance(inputs, Iterator) else listed(inputs)
    batches = tensor_files.split_sources(sources)
    if (first := next(batches, None)) is None and inputs is not None:
        raise InputError("no input set is given")
    request = UserRequest(original, first, keywords, Drawing)
    report_files.check([Path(html)] if html else [], force=force)
    with contextlib.ExitStack() as stack:
        model = session.load_converted(converted, stack)
        (subject,) = request.load(stack, only_one=True)
        if (sizes := session.fixed_sizes(subject.draft, model)) and not keywords.get("shapes"):
            request = UserRequest(original, first, {**keywords, "shapes": sizes}, Drawing)
            (subject,) = request.load(stack, only_one=True)
        subject = session.keeping_fixed_axes(subject, model)
        if out:
            repro.check_destination(Path(out), [original, converted], force=force)
        staged = stack.enter_context(repro.staging(Path(out), force=force)) if out else None
        settings = session.CompareSettings(thresholds, bool(html), staged, request.progress)
        found = session.CompareSession(subject, model, settings).run(batches)
        named = dataclasses.replace(
            found,
            original=_name(original, "the original"),
            converted=_name(converted, "the converted model"),
            repro=os.fspath(out) if out and staged and any(staged.iterdir()) else None,
        )
    if html:
        report_files.write({Path(html): page.render_comparison(named)}, force=force)
    return Comparison(**vars(named))


@_public
def hunt(
    model: "Model | None" = None,
    inputs: Tensors | None = None,
    *,
    out: Annotated[
        AnyPath,
        Flag("where to write hunt.json, and a repro for each finding", "DIR", Path, required=True),
    ],
    backend: Annotated[AnyPath, BACKEND] = backend_files.DEFAULT,
    seconds: Annotated[
        float | None, Flag("how long (default 60)", "N", duration, group="length")
    ] = None,
    count: Annotated[
        int | None,
        Flag(
            "how many trials, for a hunt that comes out the same each time",
            "N",
            whole_number,
            group="length",
        ),
    ] = None,
    torch_ops: Annotated[
        bool,
        Flag(
            "try torch's operator table in place of generated graphs, as a .pt2 backend always "
            "does; --case chooses operators"
        ),
    ] = False,
    known: Annotated[
        AnyPath | Sequence[AnyPath] | None,
        Flag(
            "an earlier hunt's folder or file, whose findings are not reported again",
            "DIR",
            Path,
            repeats_into=list,
        ),
    ] = None,
    force: Annotated[bool, FORCE] = False,
    watch: Callable[[Hunt], None] = lambda so_far: None,
    **keywords: Unpack[Hunting],
) -> Hunt:
    """Searches for faults: with generated graphs, torch's operators, or other inputs for `model`.

    `out` holds what has been found at every moment, so a KeyboardInterrupt loses nothing.

    Args:
        watch: Is called with the hunt so far, after each trial.
    """
    from touchstone.explain.backend_runner import BackendRunner
    from touchstone.hunt import folder, session, sources, stored
    from touchstone.hunt.workers import Workers
    from touchstone.runtimes.process import PATIENT_START

    # The seed goes to the search, and not to the cases, whose own inputs are where it starts.
    request = UserRequest(
        os.devnull if model is None else model, inputs, {**keywords, "seed": None}, Hunting
    )
    earlier = [Path(each) for each in listed(known)]
    length = session.Length.of(count, seconds)
    settings = session.HuntSettings(
        Path(out),
        keywords.get("seed") or 0,
        length,
        [each for path in earlier for each in stored.known(path)],
        workers=Workers(keywords.get("jobs") or length.usual_jobs, request.finder_of(backend)),
    )
    chosen = request.backend(backend)
    if torch_ops and model is not None:
        raise InputError("hunt in a model or in torch's operators, not both")
    timeout = keywords.get("timeout") or TIMEOUT
    with contextlib.ExitStack() as stack:
        cases = [] if model is None else list(request.load(stack))
        if kernels := [each.kernel for each in cases if each.kernel]:
            from touchstone.kernels import hunt

            if cases[1:]:
                raise InputError("a kernel is hunted alone; choose one case with --case")
            found = Hunt(backend=kernels[0].backend)
            folder.clear(Path(out), [*earlier, *filter(None, [request.path])], force=force)
            hunt.hunt(kernels[0], timeout, settings, found, lambda: watch(found))
            return found
        runner = stack.enter_context(BackendRunner(chosen, timeout, start_timeout=PATIENT_START))
        if model is None:
            runner.adapts = True
            asked = {**keywords, "inputs": inputs}
            source = sources.without_a_model(chosen, asked, stack, torch_ops=torch_ops)
        else:
            source = sources.of_cases(iter(cases), chosen, keywords, stack)
        if not keywords.get("timeout"):
            settings = dataclasses.replace(settings, timeout=sources.timeout(source, chosen))
        found = Hunt(backend=chosen.name, versions=session.greet(runner))
        folder.clear(Path(out), [*earlier, *filter(None, [request.path])], force=force)
        session.HuntSession(runner, source, settings, found).run(lambda: watch(found))
    return found


def _name(model: object, otherwise: str) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else otherwise


def close() -> None:
    """Ends the warm runtimes, so that the next call starts its backend afresh."""
    pool.close()


def nothing_to_compare(refusals: Sequence[Refusal], results: Sequence[Result] = ()) -> InputError:
    from touchstone.check.rejected_draws import BadDraw, Invalid

    is_explained = all(isinstance(each, BadDraw | Invalid) for each in refusals)
    advice = [] if is_explained else [_NOTHING_TO_COMPARE]
    return NothingToCompare("\n".join([*map(str, refusals), *advice]), results)
