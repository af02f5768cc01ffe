"""Writes a kernel's failure out, with a script that needs only torch and the user's own code."""

import contextlib
import dataclasses
import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from touchstone.authoring import definitions
from touchstone.cases import torch_calls
from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.explain import repro, session
from touchstone.explain.explanation import Explanation, Repro
from touchstone.explain.scripts import SCRIPT
from touchstone.kernels import runners
from touchstone.kernels.bench import Bench, Judged
from touchstone.runtimes import backend
from touchstone.runtimes.kernel import compiler_behind

_SECONDS = 300
_WRONG = "WRONG"
_SCRIPT = '''\
"""Calls the kernel on the smallest input that it fails. Exits with 1 while it is wrong."""

import sys
from pathlib import Path

import torch
from calls import Call, Callee, load, module_of, run_file

here, reference = Path(__file__).parent, None
{setup}
call = Call(**torch.load(here / "call.pt", weights_only=False))
right = torch.load(here / "right.pt")
module = module_of(kernel) or module_of(reference)
torch.set_deterministic_debug_mode({mode!r})  # With "warn", torch.empty gives NaN.
made = Callee(kernel, module, {places!r}, {kept!r}).observe(call)

wrong = [f"the kernel {{x}}" for x in made.effects if x not in right["may"]]
wrong += [f"only the reference {{x}}" for x in right["must"] if x not in made.effects]
for name, want in right["results"].items():
    got = made.results.get(name)
    if got is None or (got.shape, got.dtype) != (want["values"].shape[1:], want["dtype"]):
        wrong.append(f"{{name}} is missing, or has the wrong shape or type")
        continue
    # There is more than one right value where there is a near tie.
    got, values = got.to(want["values"].dtype), want["values"]
    is_same = (got == values) | (got.isnan() & values.isnan())
    off = ~(is_same | ((got - values).abs() <= want["allowed"])).any(0)
    if off.any():
        wrong.append(f"{{name}} has {{got[off][:4].tolist()}} for {{values[0][off][:4].tolist()}}")
    elif "weights" in want and ((got - values[0]) * want["weights"]).nansum() > want["limit"]:
        wrong.append(f"{{name}} is off as a whole, by more than rounding explains")
sys.exit("\\n".join([*wrong, "{wrong}"]) if wrong else 0)
'''
_UNKNOWN = 'raise SystemExit("Define `kernel` here. Yours has no name that can be imported.")'


def write(bench: Bench, failure: Judged, found: Explanation, out: Path) -> Repro:
    traits = bench.runner.traits
    with repro.staging(out) as staged:
        setup = bench.case.setup or _setup(bench, staged)
        with contextlib.suppress(InputError):
            runners.save(failure.trial.call, staged / "call.pt")
        torch.save(_right(bench, failure), staged / "right.pt")
        (staged / "calls.py").write_text(inspect.getsource(torch_calls), encoding="utf-8")
        mode = "default" if traits.compiler else "warn"
        script = _SCRIPT.format(
            setup=setup, mode=mode, places=dict(traits.places), kept=traits.kept, wrong=_WRONG
        )
        (staged / SCRIPT).write_text(script, encoding="utf-8")
        if setup == _UNKNOWN:
            found.evidence.append(f"The kernel is a local function, so define it in {SCRIPT}.")
        fails = setup != _UNKNOWN and _fails(
            staged / SCRIPT, failure.result.verdict, bench.case.python
        )
        text = session.as_text(dataclasses.replace(found, result=failure.result))
        report = f"# {bench.case.name}\n\nRun `python {SCRIPT}`.\n\n````\n{text}\n````\n"
        (staged / repro.REPORT).write_text(report, encoding="utf-8")
    return Repro(out, 0, fails)


def _right(bench: Bench, failure: Judged) -> dict[str, Any]:
    trial = failure.trial
    here, usually = {*trial.made.effects}, {*bench.trials.given.made.effects}
    breaches = {x.output: x.errors.breach for x in failure.result.differences if x.errors}
    answer, results = bench.whole(trial, trial.made).answer, {}
    for name, expected in answer.expected.items():
        allowance, y = answer.allowances[name], np.asarray(expected)
        is_excused = failure.result.verdict is Verdict.INCONCLUSIVE
        others = () if allowance.alternatives is None or is_excused else allowance.alternatives
        wide = complex if y.dtype.kind == "c" else float if allowance.error is not None else int
        results[name] = {
            "values": torch.as_tensor(np.stack([y, *others]).astype(wide)),
            "allowed": torch.as_tensor(0 if allowance.error is None else allowance.error),
            "dtype": trial.made.results[name].dtype,
        }
        if (breach := breaches.get(name)) and breach.weights.shape == y.shape:
            results[name] |= {
                "weights": torch.as_tensor(breach.weights),
                "limit": float(breach.limit),
            }
    return {"may": sorted(here | usually), "must": sorted(here & usually), "results": results}


def _setup(bench: Bench, staged: Path) -> str:
    """Python that finds a callable of this process again."""
    case, compiler = bench.case, bench.runner.traits.compiler
    kernel = torch_calls.uncompiled(case.kernel)
    module = None if torch_calls.module_of(kernel) else torch_calls.module_of(case.reference)
    try:
        pickled = pickle.dumps((kernel, module, _backend(case.kernel) if compiler else None))
    except (pickle.PicklingError, AttributeError, TypeError, RuntimeError):
        return _UNKNOWN
    (staged / "kernel.pickle").write_bytes(pickled)
    lines = [definitions.for_pickle(pickled), "import pickle"]
    lines.append('kernel, reference, backend = pickle.loads((here / "kernel.pickle").read_bytes())')
    return "\n".join([*lines, *["kernel = torch.compile(kernel, **backend)"] * bool(compiler)])


def _backend(compiled: Any) -> dict[str, Any]:
    """The keywords that `torch.compile` was given."""
    wrapper = compiler_behind(compiled)
    if hasattr(wrapper, "compiler_fn"):
        is_named = wrapper.compiler_name in torch.compiler.list_backends(())
        own = wrapper.compiler_name if is_named else wrapper.compiler_fn
        return {"backend": own, "dynamic": wrapper.dynamic, **wrapper.kwargs}
    return {"options": wrapper.config, "dynamic": wrapper.dynamic}


def _fails(script: Path, verdict: Verdict, python: str | None) -> bool:
    """Whether the script fails in the same way."""
    env = os.environ | ({} if python else backend.own_libraries())
    try:
        ran = subprocess.run(
            [python or sys.executable, "-B", script],
            env=env,
            capture_output=True,
            timeout=_SECONDS,
            stdin=subprocess.DEVNULL,
        )
    except subprocess.TimeoutExpired:
        return verdict is Verdict.TIMEOUT
    if verdict.has_differences:
        return _WRONG.encode() in ran.stderr.splitlines()
    return ran.returncode < 0 if verdict is Verdict.CRASH else b"calls.py" in ran.stderr
