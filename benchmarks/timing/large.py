"""The parts of the speed table that are about large and pretrained models."""

import filecmp
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from benchmarks.timing.checkout import Checkout
from benchmarks.timing.rows import (
    TOUCHSTONE,
    Cost,
    Row,
    at_most,
    in_turns,
    python,
    speedup,
)

_WIDTH, _TOKENS = 4096, 32  # A layer has 64 MiB of weights.
_MOST_GIB = 0.75
_MOST_SECONDS = 60


def large(copy: Checkout) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=copy.root.parent) as name:
        folder = Path(name)

        def golden(out: str, cores: int = 2) -> Cost:
            shutil.rmtree(folder / out, ignore_errors=True)
            return python(folder, *TOUCHSTONE, "golden", "model.onnx", "--out", out, cores=cores)

        _write_layers(folder, 16)
        small = golden("two").peak_gib
        work = "Peak memory of `golden`, 1 GiB of weights in 16 layers"
        yield Row(work, f"{small:.2f} GiB", f"{_MOST_GIB} GiB", small <= _MOST_GIB)
        two, one = in_turns(3, lambda: golden("two").seconds, lambda: golden("one", 1).seconds)
        yield speedup("That golden on two cores against one", two, one, 1.6)
        names = [path.relative_to(folder / "one") for path in (folder / "one").rglob("*.*")]
        same, *_ = filecmp.cmpfiles(folder / "one", folder / "two", names, shallow=False)
        yield Row(
            "  files with the same bytes",
            f"{len(same)} of {len(names)}",
            "all",
            len(same) == len(names),
        )
        shutil.rmtree(folder / "one")
        _write_layers(folder, 64)
        peak = golden("two").peak_gib
        yield Row(
            "Peak memory with 64 layers", f"{peak:.2f} GiB", f"{_MOST_GIB} GiB", peak <= _MOST_GIB
        )


def pretrained(copy: Checkout) -> Iterator[Row]:
    suites = ("minilm", "minilm_int8", "pretrained_smollm2")
    copy.bazel("build", "--config=pretrained", *(f"//models:{name}" for name in suites))
    folder = copy.root / "bazel-bin/models"
    model, int8 = (f"{name}/{name}/model.onnx" for name in suites[:2])
    tokens = ("--shape", "sequence_length=128")

    def cpu(*arguments: str, status: int = 0) -> float:
        return python(folder, *arguments, status=status).cpu_seconds

    ours, compared = in_turns(
        5,
        lambda: cpu(*TOUCHSTONE, "check", model, *tokens),
        lambda: cpu(*TOUCHSTONE, "compare", model, int8, *tokens),
    )
    yield at_most(
        "CPU for `compare` of MiniLM with its int8 form, against `check`", compared, ours, 2
    )
    compare = (*TOUCHSTONE, "compare", model, int8, *tokens)
    snr = json.loads(python(folder, *compare, "--json").printed)["outputs"][0]["snr_db"]
    seconds = cpu(*compare, "--min-snr", str(snr + 3), status=1)
    yield _within_a_minute("  with the whole ranking, and `keep_precise` for 3 dB more", seconds)
    steps = ("--shape", "sequence_length=32", "--steps", "4")
    seconds = cpu(*TOUCHSTONE, "check", "pretrained_smollm2/smollm2/model.onnx", *steps)
    yield _within_a_minute("CPU for `check` of SmolLM2-135M: 32 tokens, and 4 steps", seconds)


def _within_a_minute(work: str, seconds: float) -> Row:
    return Row(work, f"{seconds:.0f} s", f"{_MOST_SECONDS} s", seconds <= _MOST_SECONDS)


def _write_layers(folder: Path, count: int) -> None:
    """Products, each with a Tanh. The weights go straight to their file."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    with (folder / "weights").open("wb") as file:
        for i in range(count):
            weight = onnx.TensorProto(
                name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=[_WIDTH] * 2
            )
            weight.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": 4 * _WIDTH**2}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            (rng.standard_normal(_WIDTH**2, np.float32) / np.float32(_WIDTH**0.5)).tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]))
            nodes.append(helper.make_node("Tanh", [f"p{i}"], [f"x{i + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [_TOKENS, _WIDTH])
        for i in (0, count)
    )
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
