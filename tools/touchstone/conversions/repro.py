"""Cuts the nodes at fault out of both models, as a small pair to compare."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from touchstone.cases import traits
from touchstone.cases.errors import InputError
from touchstone.cases.graphs import declare
from touchstone.cases.io import model_files, publish, seals, stored_weights, tensor_files
from touchstone.conversions.sites import MatchedSite
from touchstone.conversions.study import Study
from touchstone.conversions.trace import ModelTrace
from touchstone.numerics.floats import round_to
from touchstone.numerics.values import Values

ORIGINAL, CONVERTED, INPUTS = "original.onnx", "converted.onnx", "inputs.npz"
_HEADS = (publish.SealCarrier(INPUTS, seals.add_to_zip),)


def check_destination(out: Path, models: Sequence[object], *, force: bool) -> None:
    """Refuses, before any work, to write over the user's files or over the two models."""
    paths = [out / name for name in (ORIGINAL, CONVERTED, INPUTS)]
    given = {Path(each).resolve() for each in models if isinstance(each, str | os.PathLike)}
    if not given.isdisjoint(map(Path.resolve, paths)):
        raise InputError(f"{out} holds the models themselves; choose another folder")
    publish.refuse(
        {*filter(os.path.lexists, paths)} - publish.ownership(out, _HEADS)[0], force=force
    )


def staging(out: Path, *, force: bool) -> AbstractContextManager[Path]:
    return publish.staging(out, _HEADS, force=force)


def write(study: Study, site: MatchedSite | None, folder: Path) -> None:
    """Writes the nodes that lead to `site` from the sites before it; with no site, both models."""
    given = [MatchedSite(*each) for each in study.pair.inputs.items() if each[0] in study.inputs]
    ends = [site] if site else [MatchedSite(*each) for each in study.pair.outputs.items()]
    stops = [each for each in study.sites if site and each != site and _can_feed(study, each)]
    cuts, reads = [], []
    for side, trace in enumerate(study.traces):
        names = {stop[side] for stop in stops}
        cuts.append(sorted({i for end in ends for i in trace.graph.behind(end[side], names)}))
        reads.append(set(trace.graph.read_by(cuts[-1])))

    ours: Values = {}
    theirs: Values = {}
    original, converted = study.traces
    for start in (*given, *stops):
        if start.original not in reads[0] and start.converted not in reads[1]:
            continue
        if start in given:
            ours[start.original] = theirs[start.converted] = study.inputs[start.original]
        else:
            held = converted.tensors[start.converted]
            real = converted.real(start.converted, held)
            ours[start.original] = round_to(real, original.dtypes[start.original])
            theirs[start.converted] = held.astype(converted.dtypes[start.converted])
    tensor_files.write_npz(folder / INPUTS, ours)
    for side, (name, inputs) in enumerate(((ORIGINAL, ours), (CONVERTED, theirs))):
        piece = _piece(study.traces[side], cuts[side], inputs, [end[side] for end in ends])
        model_files.save(piece, folder / name)


def _can_feed(study: Study, site: MatchedSite) -> bool:
    """Whether the original's value there can be turned into the converted model's."""
    ours, theirs = (t.sketches.get(name) for t, name in zip(study.traces, site, strict=True))
    graph = study.traces[1].graph
    readers = (traits.of(graph.nodes[index].op_type) for index in graph.readers[site.converted])
    has_levels = site.converted not in study.traces[1].levels or any(
        each.has_scales for each in readers
    )
    return bool(ours and theirs and ours.shape == theirs.shape and has_levels)


def _piece(
    trace: ModelTrace, cut: Sequence[int], inputs: Values, ends: Sequence[str]
) -> onnx.ModelProto:
    declared = {info.name: info for info in trace.graph.model.graph.output}
    model = trace.graph.extract(
        cut,
        [declare(name, x) for name, x in inputs.items()],
        [declared.get(name) or _declare_output(trace, name) for name in ends],
    )
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight is an input too.
    for tensor in filter(stored_weights.is_reference, model.graph.initializer):
        tensor.CopyFrom(numpy_helper.from_array(stored_weights.read(tensor), tensor.name))
    return model


def _declare_output(trace: ModelTrace, name: str) -> onnx.ValueInfoProto:
    return declare(
        name, np.broadcast_to(np.zeros((), trace.dtypes[name]), trace.sketches[name].shape)
    )
