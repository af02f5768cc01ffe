"""Measures the derived tolerance beside three fixed ones: faults caught, and false alarms.

Takes folders of built cases, with or without goldens. Those over 10 MB are the pretrained models,
and the others are the small cases. Exits with 1 if a target is missed.
"""

import concurrent.futures
import dataclasses
import functools
import multiprocessing
import re
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.allowances import faults
from benchmarks.allowances.trials import DERIVED, RULES, Count, Trials, trials
from touchstone.cases import graphs
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer
from touchstone.cases.io import folder, model_files
from touchstone.numerics.refusals import Refused
from touchstone.numerics.runs import stepwise_run
from touchstone.numerics.values import Tensor, Values, is_float, leaves
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operations import hook_for

_SEED = flags.DEFINE_integer("seed", 2026, "Seeds the inputs and the faults.")
_INPUTS = flags.DEFINE_integer("pretrained_inputs", 4, "Inputs per pretrained model.", 1)
_FILTER = flags.DEFINE_string("filter", "", "Runs only the cases whose names match this pattern.")

SCALES = (0.001, 0.01, 0.1, 1, 10, 100)
SMALL = "small cases"
SMALL_BYTES = 10_000_000


@dataclasses.dataclass(frozen=True)
class GoldenCost:
    """The cost of computing one golden, in a process of its own."""

    seconds: float
    megabytes: float


def fresh_inputs(case: Case, rng: np.random.Generator, scale: float = 1) -> Values:
    """New tokens, and new floats in the range of the case's first input set before scaling."""

    def redraw(name: str, tensor: Tensor) -> Tensor:
        if is_float(tensor.dtype):
            shuffled = rng.permutation(tensor.ravel()).reshape(tensor.shape).astype(np.float64)
            return np.asarray(shuffled * rng.uniform(0.9, 1, tensor.shape) * scale, tensor.dtype)
        if name == "input_ids":
            return rng.integers(1000, 30000, tensor.shape, tensor.dtype)
        return tensor

    return {name: redraw(name, tensor) for name, tensor in leaves(case.input_sets[0])}


def oracle_for(case: Case) -> Callable[[Sequence[Values]], list[Answer]]:
    model = model_files.load(case.models[Format.ONNX])
    if Format.PT2 not in case.models:
        return functools.partial(onnx_answer, model)
    # Imported late, so that torch's memory is not counted against an ONNX golden.
    import torch

    from touchstone.cases.torch_programs import FlatProgram
    from touchstone.oracle.eager.answer import torch_answer

    module = FlatProgram(torch.export.load(case.models[Format.PT2]))
    return functools.partial(torch_answer, module, output_names=case.output_names, export=model)


def timed_answer(case: Case, inputs: Values) -> tuple[Answer, GoldenCost]:
    started = time.process_time()
    (answer,) = oracle_for(case)([inputs])
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
    return answer, GoldenCost(time.process_time() - started, int(peak) / 1024)


def with_answer(case: Case, inputs: Values, answer: Answer) -> Case:
    oracle = "torch" if Format.PT2 in case.models else "onnx"
    return dataclasses.replace(
        case, input_sets=(inputs,), answers=(answer,), oracle=oracle, tolerances=()
    )


def export_overflows(case: Case, inputs: Values, answer: Answer) -> bool:
    """Whether the export loses a finite value even when each of its nodes is correctly rounded.

    No tolerance has a part in this: `Log(Sigmoid(-200))` is -inf on any float32 backend.
    """
    model = model_files.load(case.models[Format.ONNX])
    used = {info.name: inputs[info.name] for info in graphs.real_inputs(model)}
    try:
        exported = dict(leaves(Evaluator(model).run(used, hook_for(stepwise_run))))
    except Refused:
        return False
    pairs = ((right, exported[label]) for label, right in leaves(answer.expected))
    return any((np.isfinite(right) & ~np.isfinite(given)).any() for right, given in pairs)


def try_small(case: Case, rng: np.random.Generator, results: Trials) -> None:
    oracle = oracle_for(case)
    types = {tensor.dtype.name for _, tensor in leaves(case.input_sets[0])}
    precision = "float16" if "float16" in types else "float32"
    for scale in SCALES if precision in types else (1,):
        inputs = fresh_inputs(case, rng, scale)
        try:
            (answer,) = oracle([inputs])
        except RuntimeError:
            if scale <= 1:
                raise
            results.left_out["torch rejects the scaled input"] += 1  # A probability above 1.
            continue
        label = f"{case.name} x {scale}"
        golden = with_answer(case, inputs, answer)
        before = results.alarms[SMALL].failed[DERIVED]
        baseline = results.healthy(golden, label, [SMALL, f"  {precision}"])
        alarms = results.alarms[SMALL].failed[DERIVED] - before
        if alarms and export_overflows(case, inputs, answer):
            results.true_alarms[label] = alarms
        if baseline and precision == "float32":  # The faults are below float16's last place.
            for name, fault in faults.SMALL.items():
                results.faulty(baseline, fault, rng, [SMALL, f"  {name}", f"  inputs x {scale}"])


def try_pretrained(case: Case, rng: np.random.Generator, results: Trials) -> GoldenCost:
    costs = []
    for index in range(_INPUTS.value):
        inputs = fresh_inputs(case, rng)
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            answer, cost = pool.submit(timed_answer, case, inputs).result()
        costs.append(cost)
        label = f"{case.name}, input {index}"
        baseline = results.healthy(with_answer(case, inputs, answer), label, [case.name])
        if baseline and is_encoder(case.name):
            for name, fault in faults.ENCODER.items():
                results.faulty(baseline, fault, rng, [f"{case.name}: {name}"])
    return GoldenCost(max(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def is_encoder(name: str) -> bool:
    return "minilm" in name.lower()


def targets(results: Trials, costs: Mapping[str, GoldenCost]) -> Iterator[tuple[str, bool]]:
    if SMALL in results.alarms:
        yield "at least 97% of small faults caught", results.catches[SMALL].share() >= 0.97
        runs, true = results.alarms[SMALL], sum(results.true_alarms.values())
        false, healthy = runs.failed[DERIVED] - true, runs.judged[DERIVED] - true
        yield f"false alarms on at most 0.5% ({false} of {healthy})", false <= 0.005 * healthy
    for name, cost in costs.items():
        yield f"{name}: no false alarm", results.alarms[name].share() == 0
        if is_encoder(name):
            yield f"{name}: under 10 s and 1 GB", cost.seconds < 10 and cost.megabytes < 1000
        if is_encoder(name) and "int8" not in name:
            for fault in faults.REQUIRED:
                yield (
                    f"{name}: {fault} always caught",
                    results.catches[f"{name}: {fault}"].share() == 1,
                )


def table(title: str, rows: Mapping[str, Count]) -> str:
    def cell(count: Count, rule: str) -> str:
        if not count.judged[rule]:
            return "-"
        return f"{count.failed[rule]}/{count.judged[rule]} {count.share(rule):6.1%}"

    # A stable sort keeps each model's rows together, and puts the scales after the kinds of fault.
    titles = sorted(rows, key=lambda row: (row != SMALL, row[0] != " ", row.startswith("  inputs")))
    lines = [
        [title, *RULES],
        *([row, *(cell(rows[row], rule) for rule in RULES)] for row in titles),
    ]
    return "\n".join(f"{first:<40}" + "".join(f"{c:>19}" for c in cells) for first, *cells in lines)


def main(argv: Sequence[str]) -> int:
    try:
        paths = [path for root in argv[1:] for path in folder.find(Path(root))]
        cases = {path: folder.read(path, draft=True) for path in paths}
    except InputError as error:
        raise app.UsageError(str(error), exitcode=2) from error
    cases = {path: case for path, case in cases.items() if re.search(_FILTER.value, case.name)}
    if not cases:
        raise app.UsageError("no cases: give folders of built cases", exitcode=2)

    costs = {}
    with trials() as results:
        for path, case in cases.items():
            rng = np.random.default_rng([_SEED.value, zlib.crc32(case.name.encode())])
            if Format.ONNX not in case.models or Format.ONNX in case.gaps:
                results.left_out["the case has no right export"] += 1
            elif case.dropout:  # Its expected values are for its own inputs only.
                results.healthy(case, case.name, [SMALL, "  float32"])
            elif sum(file.stat().st_size for file in path.iterdir()) > SMALL_BYTES:
                costs[case.name] = try_pretrained(case, rng, results)
            else:
                try_small(case, rng, results)

    print(table("Alarms on healthy runs", results.alarms), end="\n\n")
    print(table("Faults caught", results.catches), end="\n\n")
    for alarm in dict.fromkeys(results.derived_alarms):
        print(f"Alarm on {alarm}")
    for label, count in results.true_alarms.items():
        print(f"Not false, as the export of {label} overflows on any backend: {count}")
    for reason, count in results.left_out.items():
        print(f"Left out, as {reason}: {count}")
    for name, cost in costs.items():
        print(f"Golden of {name}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
    verdicts = dict(targets(results, costs))
    for target, met in verdicts.items():
        print(f"{'Met' if met else 'MISSED'}: {target}")
    return 0 if verdicts and all(verdicts.values()) else 1


if __name__ == "__main__":
    app.run(main)
