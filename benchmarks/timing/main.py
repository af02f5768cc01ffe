"""Measures each speed target as a ratio within this run. Exits with 1 if one is missed.

docs/figures.md has the method. It wants two idle cores, and 50 minutes.
"""

import collections
import json
import re
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import app, flags

from benchmarks.timing.checkout import MAIN_JOB, BazelRun, Checkout, checkout, empty_cache
from benchmarks.timing.large import large, pretrained
from benchmarks.timing.rows import (
    POLYGRAPHY,
    TOUCHSTONE,
    Row,
    in_turns,
    print_table,
    python,
    speedup,
)

_PARTS = ("cores", "caching", "exports", "node_cases", "check", "scale", "large", "pretrained")
_CHOSEN = flags.DEFINE_list("parts", list(_PARTS), "Which parts to run.")
flags.register_validator("parts", lambda parts: set(parts) <= set(_PARTS), f"choose from {_PARTS}")

_EXPORT_SAMPLE = 15  # A process for every model would take an hour, so take one in this many.
_FLAT_MEMORY = 1.25

_NEW_CASE = 'add("Wide", lambda: nn.Linear(20, 30), normal(BATCH, 20))\n'
_ONNX_RUNNER = """
import onnx.backend.test, onnxruntime.backend
cases = onnx.backend.test.BackendTest(onnxruntime.backend, __name__).include("_cpu$").test_cases
Node = cases["OnnxBackendNodeModelTest"]
for name in [name for name in vars(Node) if name.endswith("_cuda")]:
    delattr(Node, name)
"""
_WARM_CALLS = """
import statistics, timeit
from touchstone import api
print(statistics.median(timeit.repeat(lambda: api.assert_correct("model.onnx"), number=1)[1:]))
"""
_SYNTHETIC_SOURCE = """
from touchstone.authoring import Suite
suite = Suite()
for index in range({cases}):
    graph = "g (float[8] x) => (float[8] y) {{ y = Exp(x) }}"
    suite.onnx(f"{name}_{{index}}", graph, opset=20)
"""
_SYNTHETIC_BUILD = """
load("//tools:defs.bzl", "backend_test", "goldens", "onnx_models")
[(
    onnx_models(name = name + "_models", src = name + ".py"),
    goldens(name = name, models = name + "_models"),
    backend_test(name = name + "_test", backend = "//backends/onnxruntime", goldens = name,
                 timeout = "eternal"),
) for name in {names}]
"""


def share(work: str, run: BazelRun, cold: BazelRun, percent: int, seconds: int) -> Row:
    ratio = 100 * run.seconds / cold.seconds
    met = ratio <= percent or run.seconds <= seconds
    return Row(work, f"{run.seconds:.1f} s, {ratio:.1f}%", f"{percent}% or {seconds} s", met)


def only(work: str, run: BazelRun, allowed: str) -> Row:
    others = sorted(label for _, label in run.executed if not re.search(allowed, label))
    measured = f"{len(run.executed)} actions ran, {len(others)} of them others' {others[:3] or ''}"
    return Row(work, measured, "only its own", bool(run.executed) and not others)


def main_job(copy: Checkout) -> BazelRun:
    return copy.timed("test", "--config=ci", MAIN_JOB)


def cold_job(copy: Checkout) -> BazelRun:
    copy.install(MAIN_JOB)
    return main_job(copy)


def where_the_time_goes(cold: BazelRun) -> Iterator[Row]:
    kinds: dict[str, float] = collections.defaultdict(float)
    for (mnemonic, label), seconds in cold.executed.items():
        backend = re.search("(onnxruntime|torch|torch_export|conversion_check)$", label)
        kind = f"tests on {backend[0]}" if mnemonic == "TestRunner" and backend else mnemonic
        kinds[kind] += seconds
    for kind, seconds in sorted(kinds.items(), key=lambda item: -item[1]):
        yield Row(f"  {kind}", f"{100 * seconds / sum(kinds.values()):.0f}% of its actions' time")


def caching(copy: Checkout, cold: BazelRun, cache: str) -> Iterator[Row]:
    with checkout(cache) as fresh:
        yield share("A fresh checkout and a warm remote cache", cold_job(fresh), cold, 15, 20)
    copy.append("models/nn_linear.py", _NEW_CASE)
    edited = main_job(copy)
    yield share("A case added to one torch suite", edited, cold, 15, 20)
    yield only("  what reran", edited, ":nn_linear")
    copy.append("tools/touchstone/runtimes/torch_export/main.py", "# Edited.\n")
    yield only("torch_export's code changed", main_job(copy), "^//backends/torch:.*_torch_export$")
    locked = (copy.root / "third_party/locks/onnx.lock").read_text().splitlines(keepends=True)
    copy.append("third_party/locks/onnxruntime.lock", next(n for n in locked if "tomlkit" in n))
    on_onnxruntime = "^//backends/(onnxruntime:hunt|.*_onnxruntime|.*_conversion_check)$"
    yield only("onnxruntime's lock changed", main_job(copy), on_onnxruntime)


def exports(copy: Checkout) -> Iterator[Row]:
    sources = sorted(f"models/{p.name}" for p in copy.root.glob("models/nn_*.py"))
    sources.remove("models/nn_common.py")
    targets = [f"//models:{Path(path).stem}" for path in sources]
    copy.bazel("clean")
    copy.install(*targets)
    ours = copy.timed("build", *targets).seconds
    plain = ["-m", "benchmarks.timing.plain_export"]
    loop = json.loads(python(copy.root, *plain, *sources).printed.splitlines()[-1])
    yield speedup("Exporting the torch.nn cases, against a warm loop", ours, loop["seconds"], 2)
    sample = loop["cases"][::_EXPORT_SAMPLE]
    each = statistics.mean(
        python(copy.root, *plain, path, "--only", n).seconds for path, n in sample
    )
    yield speedup("  against a process per model", ours, each * len(loop["cases"]), 8)


def node_cases(copy: Checkout) -> Iterator[Row]:
    test = "//backends/onnxruntime:onnx_node_onnxruntime"
    copy.bazel("build", test)
    folder = copy.root.parent / "runner"
    folder.mkdir()
    (folder / "node_test.py").write_text(_ONNX_RUNNER)
    ours, theirs = in_turns(
        5,
        lambda: copy.timed("test", "--nocache_test_results", test).seconds,
        lambda: python(folder, "-m", "pytest", "-q", "--tb=no", status=1).seconds,
    )
    yield speedup("Node cases on onnxruntime, against pytest", ours, theirs, 1)


def check(copy: Checkout) -> Iterator[Row]:
    copy.bazel("build", "//models:first_onnx")
    folder = shutil.copytree(copy.root / "bazel-bin/models/first_onnx/two_conv", copy.root / "one")
    ours, theirs = in_turns(
        7,
        lambda: python(folder, *TOUCHSTONE, "check", "model.onnx").seconds,
        lambda: python(folder, *POLYGRAPHY, "run", "--onnxrt", "model.onnx").seconds,
    )
    yield speedup("`touchstone check`, against Polygraphy", ours, theirs, 1)
    warm = float(python(folder, "-c", _WARM_CALLS).printed)
    yield Row("A later `api.check` of that model", f"{1000 * warm:.0f} ms", "50 ms", warm < 0.05)


def scale(copy: Checkout) -> Iterator[Row]:
    def synthetic(suites: int, cases: int) -> BazelRun:
        package = Path(tempfile.mkdtemp(prefix="synthetic_", dir=copy.root))
        names = [f"suite_{index}" for index in range(suites)]
        for name in names:
            source = _SYNTHETIC_SOURCE.format(name=name, cases=cases // suites)
            (package / f"{name}.py").write_text(source)
        (package / "BUILD").write_text(_SYNTHETIC_BUILD.format(names=json.dumps(names)))
        return copy.timed("test", f"//{package.name}:all")

    synthetic(2, 2)  # So that neither size pays for starting the server and its workers.
    for work, sizes in {
        "25,000 cases against 2,500, in 10 suites": ((10, 2500), (10, 25000)),
        "300 suites against 30, of 2 cases each": ((30, 60), (300, 600)),
    }.items():
        # The small suite is so quick that the machine's drift skews it, so it runs twice.
        small, large, small_again = (synthetic(*size) for size in (*sizes, sizes[0]))
        base = statistics.mean([small.seconds, small_again.seconds])
        ratio = large.seconds / base
        measured = f"{large.seconds:.0f} s against {base:.0f} s: {ratio:.1f} times"
        yield Row(work, measured, "11 times", ratio <= 11)
        growth = {name: large.peaks_mb[name] / mb for name, mb in small.peaks_mb.items()}
        worst = max(growth, key=growth.__getitem__)
        measured = f"{large.peaks_mb[worst]:.0f} MB against {small.peaks_mb[worst]:.0f} MB"
        flat = growth[worst] <= _FLAT_MEMORY
        yield Row(f"  what grew most, {worst}", measured, f"{_FLAT_MEMORY} times", flat)


def measure(server: str, parts: Sequence[str]) -> Iterator[Row]:
    with empty_cache(server) as cache, checkout(cache) as copy:
        if {"caching", "cores"} & set(parts):
            cold = cold_job(copy)
            yield Row("The cold main job", f"{cold.seconds:.0f} s", "480 s", cold.seconds < 480)
            peak = max(cold.peaks_mb.values())
            yield Row("  the largest process", f"{peak:.0f} MB", "2 GB", peak < 2e3)
            yield from where_the_time_goes(cold)
            # Before any other checkout is made or deleted, which would disturb so short a run.
            yield share("Nothing changed", main_job(copy), cold, 2, 2)
        if "cores" in parts:  # Straight after, since a shared machine's speed drifts.
            with empty_cache(server, cores=1) as empty, checkout(empty, cores=1) as slow:
                yield speedup("Two cores against one", cold.seconds, cold_job(slow).seconds, 1.7)
        if "caching" in parts:
            yield from caching(copy, cold, cache)
        for part in (node_cases, check, exports, scale, large, pretrained):
            yield from part(copy) if part.__name__ in parts else ()


def main(argv: Sequence[str]) -> int:
    return print_table(measure(argv[1], _CHOSEN.value))


if __name__ == "__main__":
    app.run(main)
