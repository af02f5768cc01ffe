"""Tries `compare` on what real converters write, healthy and with planted faults.

docs/figures.md has the method and the figures. It exits with 1 if a target is missed.
"""

import ast
import collections
import dataclasses
import functools
import logging
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from absl import app, flags

from benchmarks.converted_models import converters
from benchmarks.converted_models.converters import ConversionJob
from benchmarks.converted_models.faults import KINDS, Planter, add_detour, rename_tensors
from benchmarks.converted_models.originals import Original, decoder, minilm, resnet18
from touchstone import api

_PARTS = flags.DEFINE_list("parts", ["healthy", "faults", "keep_precise"], "Which parts to run.")
_ONLY = flags.DEFINE_string("only", "", "Only the conversions whose names hold this text.")
_SEED = flags.DEFINE_integer("seed", 0, "For the inputs, and for where the faults go.")
_WORK = flags.DEFINE_string("work", "", "A folder in which to keep the models for the next run.")

_HEALTHY_SETS = 4
_DOUBLED = 20 * np.log10(2)
_BETTER = 1.5  # The threshold to meet, in decibels over what the conversion gives.


@dataclasses.dataclass(frozen=True)
class ConvertedModel:
    name: str
    job: ConversionJob
    tool: Callable[[ConversionJob], None]

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([_SEED.value, zlib.crc32(self.name.encode())])

    @functools.cached_property
    def inputs(self) -> list[dict[str, object]]:
        return [dict(self.job.original.draw(self.rng)) for _ in range(_HEALTHY_SETS)]

    @functools.cached_property
    def healthy(self) -> api.Comparison:
        """Compares the healthy conversion, on the one input set that faults are tried on."""
        return api.compare(self.job.source, self.job.target, self.inputs[0])

    @property
    def scratch(self) -> Path:
        return self.job.target.with_name(f"scratch_{os.getpid()}.onnx")


def conversions(originals: Sequence[Original], work: Path) -> Iterator[ConvertedModel]:
    for original in originals:
        if not (source := work / f"{original.name}.onnx").exists():
            onnx.save(original.build(), source)
        for tool_name, tool in converters.for_model(original, onnx.load(source)).items():
            name = f"{original.name}, {tool_name}"
            job = ConversionJob(original, source, work / f"{name}.onnx")
            if _ONLY.value in name:
                if not job.target.exists():
                    tool(job)
                yield ConvertedModel(name, job, tool)


def healthy(each: ConvertedModel, counts: collections.Counter[str]) -> None:
    found = api.compare(each.job.source, each.job.target, each.inputs)
    first = found.outputs[0]
    counts.update(healthy=1, alarms=int(found.outcome == "different"))
    figures = f"{first.snr_db:.1f} dB, predicted {first.predicted_snr_db or np.nan:.1f} dB"
    print(f"{each.name}: {found.outcome}, {figures} {found.cause or ''}", *found.notes, flush=True)


def faults(each: ConvertedModel, counts: collections.Counter[str]) -> None:
    for kind in KINDS:
        planter = Planter(model := onnx.load(each.job.target))
        if not (places := list(kind(planter))):
            continue
        for index, node in enumerate(model.graph.node):
            node.name = node.name or f"node {index}"
        guilty = places[each.rng.integers(len(places))](each.rng)
        names = planter.layers(guilty)
        if is_renamed := each.rng.random() < 0.5:
            rename_tensors(model)
        onnx.save(model, each.scratch)
        found = api.compare(each.job.source, each.scratch, each.inputs[0])
        pairs = zip(each.healthy.outputs, found.outputs, strict=True)
        fall = max(min(before.snr_db, 120) - after.snr_db for before, after in pairs)
        is_caught, is_named = found.outcome == "different", found.node in names
        counts.update(planted=1)
        if fall >= _DOUBLED:
            counts.update(doubling=1, caught=is_caught, named=is_caught and is_named)
        mark = (
            "named"
            if is_named
            else "caught"
            if is_caught
            else "missed"
            if fall >= _DOUBLED
            else "slight"
        )
        where = planter.flow.nodes[guilty[0]].name
        print(
            f"  {mark}: {kind.__name__} at {where}{', renamed' * is_renamed},",
            f"{fall:.0f} dB worse: {found.cause}",
            flush=True,
        )


def keep_precise(each: ConvertedModel, counts: collections.Counter[str]) -> None:
    """Hands the nodes back to the converter, for a threshold; and for float16, for an overflow."""
    if each.healthy.outcome != "lossy" or "fused" in each.name or "inputs too" in each.name:
        return
    least = min(output.snr_db for output in each.healthy.outputs) + _BETTER
    _hand_back(each, each.job, least, counts)
    if each.tool is converters.float16:
        model = onnx.load(each.job.source)
        add_detour(model, each.rng)
        job = dataclasses.replace(
            each.job, source=each.scratch.with_suffix(".loud.onnx"), target=each.scratch
        )
        onnx.save(model, job.source)
        each.tool(job)
        _hand_back(each, job, None, counts)


def _hand_back(
    each: ConvertedModel, job: ConversionJob, least: float | None, counts: collections.Counter[str]
) -> None:
    before = api.compare(job.source, job.target, each.inputs[0], min_snr=least)
    keep = ast.literal_eval(before.argument.partition("=")[2]) if before.argument else []
    each.tool(dataclasses.replace(job, target=each.scratch, keep=keep))
    after = api.compare(job.source, each.scratch, each.inputs[0], min_snr=least)
    nodes, kept = len(onnx.load(job.source).graph.node), len(before.keep_precise)
    counts.update(
        asked=1, cured=after.ok and not before.ok, few=after.ok and 0 < 10 * kept <= nodes
    )
    aim = "an overflow" if least is None else f"{least:.1f} dB"
    worst = min(output.snr_db for output in after.outputs)
    print(
        f"  keep_precise for {aim}: {kept} of {nodes} nodes give {worst:.1f} dB, {after.outcome}",
        flush=True,
    )


def main(argv: Sequence[str]) -> int:
    logging.disable(logging.WARNING)  # The converters have much to say.
    encoder, resnet, config = map(Path, argv[1:4])
    originals = (
        minilm(encoder),
        resnet18(resnet),
        decoder(config.parent),
    )
    n = collections.Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        for each in conversions(originals, Path(_WORK.value or scratch)):
            for part in (healthy, faults, keep_precise):
                if part.__name__ in _PARTS.value:
                    part(each, n)
    print(f"Healthy: {n['alarms']} of {n['healthy']} called different")
    print(f"Faults: {n['planted']} planted, of which {n['doubling']} double the error;")
    print(f"  {n['caught']} of those called different, and {n['named']} of these at the right node")
    print(f"keep_precise: {n['cured']} of {n['asked']} cured, {n['few']} with a tenth of the nodes")
    is_sharp = n["caught"] >= 0.95 * n["doubling"] and n["named"] >= 0.9 * n["caught"]
    return int(bool(n["alarms"]) or not is_sharp or n["few"] < n["asked"])


if __name__ == "__main__":
    app.run(main)
