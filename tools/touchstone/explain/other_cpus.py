"""Finds whether a fault depends on the CPU, and whether narrower weights cure it."""

import contextlib
import re

import numpy as np

from touchstone.cases.verdict import Verdict
from touchstone.explain.backend_runner import BackendRunner
from touchstone.explain.explanation import Explanation
from touchstone.explain.reduction import FailingCase, Reduction
from touchstone.numerics.refusals import Refused
from touchstone.reduce.onnx_piece import OnnxPiece
from touchstone.runtimes import cpus
from touchstone.runtimes.backend import ENGINES, Backend

_PLAINEST = cpus.X86[0]  # It has none of the features by which engines choose their kernels.
_PRODUCT = re.compile("MatMul|Gemm|Conv|LSTM|Attention")
_SATURATES = (
    "It passes with its int8 weights halved to 7 bits. x86-64 CPUs with AVX2 but no VNNI add pairs "
    "of 8-bit products in 16 bits, which saturate: quantise with reduce_range=True."
)


def examine(reduction: Reduction, found: Explanation) -> None:
    """Adds to `found` what the smallest failure does on other CPUs that need no download."""
    runner, failure = reduction.runner, reduction.best
    own = runner.backend.cpu
    if not (own or _is_quick_to_emulate(runner)) or failure.result.verdict is Verdict.TIMEOUT:
        return
    alike = []
    for backend in _others(runner):
        runner.tell(f"Trying it on {_name(backend.cpu)}")
        with BackendRunner(backend, runner.timeout) as other:
            other.adapts = runner.adapts
            result = other.check(failure.case)
        if result.verdict is Verdict.PASS:
            because = f"it fails on {_name(own)}, and passes on {_name(backend.cpu)}"
            found.evidence.append(f"The fault depends on the CPU: {because}.")
            found.depends_on_cpu = True
            break
        if reduction.symptom.shown_by(result):
            alike.append(_name(backend.cpu))
    if alike and not found.depends_on_cpu:
        found.evidence.append(f"It fails in the same way on {' and on '.join(alike)}.")
        found.depends_on_cpu = False
    elif own not in cpus.ARM and _is_cured_by_7_bits(failure, runner):
        found.evidence.append(_SATURATES)


def _is_quick_to_emulate(runner: BackendRunner) -> bool:
    """Whether it is worth a user's wait, unasked. An emulated torch takes long to start."""
    engine = ENGINES.get(runner.backend.name)
    if not engine or not runner.backend.starts_python or runner.reuses_fork:
        return False
    return bool(engine.packages) and "torch" not in engine.packages


def _others(runner: BackendRunner) -> list[Backend]:
    backend = runner.backend
    if backend.cpu and not backend.native:  # Its own command emulates, as under Bazel.
        return []
    others = [backend.native] if backend.native else []
    if backend.cpu in ("", *cpus.X86[1:]) and not runner.reuses_fork:
        others.append(cpus.emulated(backend.native or backend, _PLAINEST))
    return [each for each in others if not each.unavailable]


def _name(cpu: str) -> str:
    return f"an emulated {cpu}" if cpu else "this machine's own CPU"


def _is_cured_by_7_bits(failure: FailingCase, runner: BackendRunner) -> bool:
    piece = failure.piece
    if failure.result.verdict is not Verdict.MISMATCH or not isinstance(piece, OnnxPiece):
        return False
    weights = {name: x for name, x in piece.tensors().items() if x.dtype == np.int8}
    is_wide = any(
        x.ndim > 1 and np.abs(x.astype(int)).max(initial=0) > 64 for x in weights.values()
    )
    if is_wide and any(_PRODUCT.search(node.op_type) for node in piece.nodes):
        halved = piece.with_tensors({name: np.asarray(x >> 1) for name, x in weights.items()})
        with contextlib.suppress(Refused):
            case = halved.complete(halved.draft(runner.new_folder()))
            return runner.judge(case).verdict is Verdict.PASS
    return False
