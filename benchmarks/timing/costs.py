"""Measures what one check costs, as ratios within this run. Exits with 1 if a target is missed.

docs/figures.md has the method. It wants two idle cores, and ten minutes.
"""

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import huggingface_hub
import onnx
from absl import app, flags

from benchmarks.timing import rows
from benchmarks.timing.rows import POLYGRAPHY, TOUCHSTONE, Row, at_most, in_turns, python, speedup

_EARLIER = flags.DEFINE_string("earlier", "7565773", "The commit to compare large models with.")
_PARTS = flags.DEFINE_list("parts", [], "Which parts to run; by default, all.")

_MODULE = """
import time, torch
layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
x = torch.randn(2, 5, 16)
"""
_EXPORT = "torch.onnx.export(layer, (x,), 'layer.onnx', dynamo=True)"
_CHECK = "from touchstone import api; api.assert_correct(layer, x)"
_TWICE = """
from touchstone import api
import onnxscript, torch._dynamo, touchstone.goldens.torch_golden  # Imports are not the work.
for _ in range(2):
    started = time.process_time()
    api.assert_correct(layer, x, actual=layer(x))
    print(time.process_time() - started)
"""
_WARM_CHECKS = """
import statistics, sys, time, timeit
from touchstone import api
for path in sys.argv[1:]:
    seconds = timeit.repeat(lambda: api.check(path), timer=time.process_time, number=1, repeat=6)
    print(statistics.median(seconds[1:]))
"""


def minilm(folder: Path) -> Iterator[Row]:
    model = _download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", folder)
    sizes = ("--shape", "batch_size=1", "--shape", "sequence_length=128")
    shapes = [f"{name}:[1,128]" for name in ("input_ids", "attention_mask", "token_type_ids")]
    ours, theirs = in_turns(
        5,
        _cpu(folder, *TOUCHSTONE, "check", model, *sizes),
        _cpu(folder, *POLYGRAPHY, "run", "--onnxrt", model, "--input-shapes", *shapes),
    )
    yield at_most("`check` of MiniLM at 128 tokens, against Polygraphy", ours, theirs, 1.5)


def module(folder: Path) -> Iterator[Row]:
    ours, theirs = in_turns(3, *(_cpu(folder, "-c", _MODULE + x) for x in (_CHECK, _EXPORT)))
    yield at_most("`check` of a tiny module, against a bare export", ours, theirs, 1.3)
    first, second = map(float, python(folder, "-c", _MODULE + _TWICE).printed.split())
    yield at_most("A second `check(actual=...)` of it, against the first", second, first, 0.1)


def whisper(folder: Path) -> Iterator[Row]:
    path = _download("Xenova/whisper-tiny", "onnx/encoder_model.onnx", folder)
    model = onnx.load(path)
    del model.graph.output[1:]  # The others are its attention matrices.
    onnx.save(model, path)
    ours, earlier = _now_and_earlier(folder, path, "--shape", "input_features=1x80x3000")
    work = "whisper-tiny's encoder, against the earlier commit"
    yield at_most(work, ours.cpu_seconds, earlier.cpu_seconds, 0.4)
    peaks = f"{ours.peak_gib:.1f} GiB against {earlier.peak_gib:.1f} GiB"
    yield Row("  its peak memory", peaks, "1 GiB", ours.peak_gib <= 1)


def piper(folder: Path) -> Iterator[Row]:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ours, earlier = _now_and_earlier(folder, _download("rhasspy/piper-voices", voice, folder))
    work = "A Piper voice on drawn inputs, against the earlier commit"
    yield at_most(work, ours.cpu_seconds, earlier.cpu_seconds, 0.33)


def growth(folder: Path) -> Iterator[Row]:
    for work, make, size in (
        ("the inputs of a Sum", _sum, 60),
        ("the outputs, each a Sin", _sines, 10),
        ("a chain of Add and Sin", _chain, 10),
    ):
        for count in (size, 10 * size):
            onnx.save(make(count), folder / f"{count}.onnx")
        printed = python(folder, "-c", _WARM_CHECKS, f"{size}.onnx", f"{10 * size}.onnx").printed
        small, large = map(float, printed.split())
        yield at_most(f"Ten times {work}, from {size}", large, small, 12)


def hunt(folder: Path) -> Iterator[Row]:
    known = _checkout() / "backends/onnxruntime/hunt.json"
    # Now and then, even on one core, a hunt also finds that QLinearConv reads stale memory.
    command = (*TOUCHSTONE, "hunt", "--count=3000", "--seed=2", f"--known={known}", "--json")
    two, one = (
        python(folder, *command, f"--out=on_{cores}", cores=cores, status=None) for cores in (2, 1)
    )
    yield speedup("A hunt on two cores against one, by the clock", two.seconds, one.seconds, 1.7)
    found = [
        [(each["name"], each["count"]) for each in json.loads(cost.printed)["findings"]]
        for cost in (two, one)
    ]
    measured = f"{len(found[0])} and {len(found[1])}"
    yield Row("  their new findings", measured, "the same", found[0] == found[1])


def _sum(count: int) -> onnx.ModelProto:
    names = [f"x{i}" for i in range(count)]
    return _model(names, ["y"], [f"y = Sum({', '.join(names)})"])


def _sines(count: int) -> onnx.ModelProto:
    names = [f"y{i}" for i in range(count)]
    return _model(["x"], names, [f"{name} = Sin(x)" for name in names])


def _chain(count: int) -> onnx.ModelProto:
    nodes = [
        f"v{i + 1} = Sin(v{i})" if i % 2 else f"v{i + 1} = Add(v{i}, v0)" for i in range(count)
    ]
    return _model(["v0"], [f"v{count}"], nodes)


def _model(inputs: Sequence[str], outputs: Sequence[str], nodes: Sequence[str]) -> onnx.ModelProto:
    fed, given = (", ".join(f"float[4, 8] {name}" for name in each) for each in (inputs, outputs))
    header = '<ir_version: 9, opset_import: ["": 20]>'
    return onnx.parser.parse_model(f"{header} g ({fed}) => ({given}) {{ {' '.join(nodes)} }}")


def _cpu(folder: Path, *arguments: str | Path) -> Callable[[], float]:
    return lambda: python(folder, *arguments).cpu_seconds


def _download(repository: str, file: str, folder: Path) -> Path:
    return Path(shutil.copy(huggingface_hub.hf_hub_download(repository, file), folder))


def _checkout() -> Path:
    return Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])


def _now_and_earlier(folder: Path, *arguments: str | Path) -> list[rows.Cost]:
    """The cost of `check`. Python finds the earlier package first in the folder that it runs in."""
    command = ["git", "archive", f"{_EARLIER.value}:tools", "touchstone"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command, cwd=_checkout()))) as tar:
        tar.extractall(folder / "earlier", filter="data")
    return [python(each, *TOUCHSTONE, "check", *arguments) for each in (folder, folder / "earlier")]


def main(_: Sequence[str]) -> int:
    parts = [minilm, module, growth, hunt, whisper, piper]
    if unknown := {*_PARTS.value} - {part.__name__ for part in parts}:
        raise app.UsageError(f"there is no part {min(unknown)!r}")
    chosen = [part for part in parts if part.__name__ in _PARTS.value] or parts
    with tempfile.TemporaryDirectory() as folder:
        return rows.print_table(row for part in chosen for row in part(Path(folder)))


if __name__ == "__main__":
    app.run(main)
