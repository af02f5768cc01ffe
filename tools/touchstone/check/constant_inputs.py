"""Makes constants of the inputs that an engine may need to know when it loads a model.

ONNX lets axes, shapes and scales be tensors, and its own cases feed them. Many engines plan a
whole model ahead, and take them only as constants, which is how exporters write them.
"""

import copy
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx

from touchstone.cases import graphs, rewriting
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import Rewritten

# Past this an input is data, whatever is computed from it.
MAX_ELEMENTS = 4096

# The spec's names for operands that set an operator up.
_SETTINGS = {
    *("axes", "axis", "dft_length", "starts", "ends", "steps", "pads", "split", "repeats"),
    *("shape", "size", "sizes", "scales", "roi", "output_shape", "image_shape", "block_shape"),
    *("K", "k", "depth", "frame_step", "frame_length", "num_mel_bins", "training_mode", "ratio"),
    *("max_output_boxes_per_class", "iou_threshold", "score_threshold", "constant_value"),
    "sequence_lens",
    *(f"{x}_{part}" for x in "abwxy" for part in ("scale", "zero_point")),
}
_ONLY_SETTINGS = ("ConstantOfShape", "Range", "MelWeightMatrix")
_BY_POSITION = {"BatchNormalization": (1, 2, 3, 4), "Loop": (0,), "OneHot": (2,), "STFT": (2,)}


def rewrite(case: Case, folder: Path) -> Iterator[Rewritten]:
    """A model for each input set, since each has values of its own."""
    if Format.ONNX not in case.models or not case.input_sets:
        return
    model = model_files.load_graph(case.models[Format.ONNX])
    needed = _needed(model) | {tensor.name for tensor in model.graph.initializer}
    fed = (info.name for info in model.graph.input)
    names = [name for name in fed if name in needed and _is_small(case, name)]
    if not names:
        return
    were = "was made a constant" if len(names) == 1 else "were made constants"
    note = Note(NoteKind.CONSTANT_INPUTS, f"{', '.join(map(repr, names))} {were}")
    for single in rewriting.single_sets(case):
        inputs = dict(single.input_sets[0])
        fixed = _with_constants(model, {name: np.asarray(inputs.pop(name)) for name in names})
        changed = rewriting.with_graph(single, fixed, folder)
        yield Rewritten(single, dataclasses.replace(changed, input_sets=(inputs,)), (note,))


def _is_small(case: Case, name: str) -> bool:
    values = [inputs.get(name) for inputs in case.input_sets]
    return all(isinstance(x, np.ndarray) and x.size <= MAX_ELEMENTS for x in values)


def _needed(model: onnx.ModelProto) -> set[str]:
    """The names of all settings, and of what they are computed from."""
    opsets = {entry.domain.removeprefix("ai.onnx"): entry.version for entry in model.opset_import}
    graph, settings = graphs.Graph(model), list[str]()
    for node in graph.nodes:
        settings += filter(None, _settings(node, opsets.get(node.domain, 1)))
        for body in graphs.subgraphs(node):
            inner = onnx.ModelProto(graph=body, opset_import=model.opset_import)
            settings += _needed(inner).intersection(graphs.captures(body))
    return graph.sources(settings, graph.holds_values)


def _settings(node: onnx.NodeProto, opset: int) -> Collection[str]:
    if node.op_type in _ONLY_SETTINGS:
        return node.input
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return ()
    operands = onnx.defs.get_schema(node.op_type, opset, node.domain).inputs
    return [
        name
        for index, (name, operand) in enumerate(zip(node.input, operands, strict=False))
        if operand.name in _SETTINGS or index in _BY_POSITION.get(node.op_type, ())
    ]


def _with_constants(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    fixed = copy.deepcopy(model)
    fixed.ir_version = max(fixed.ir_version, 4)  # Before that, an initializer had to be an input.
    for entries in (fixed.graph.input, fixed.graph.initializer):
        for index in reversed(range(len(entries))):
            if entries[index].name in values:
                del entries[index]
    tensors = (onnx.numpy_helper.from_array(value, name) for name, value in values.items())
    fixed.graph.initializer.extend(tensors)
    return fixed
