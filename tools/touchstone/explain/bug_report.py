"""Markdown for the maintainers of whatever is at fault. It tells only of the repro."""

import platform
import re

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.case import Case, Format
from touchstone.cases.io import model_files
from touchstone.explain.explanation import Culprit, Explanation
from touchstone.numerics.values import describe, leaves
from touchstone.reduce.pieces import NodeLabel
from touchstone.verdicts.result import Result
from touchstone.verdicts.terminal import printable

SIGNATURE = "Reduced by `touchstone explain`."

_MAX_ELEMENTS = 32
_MAX_CHARACTERS = 4000


def markdown(
    found: Explanation, case: Case, result: Result, script: str, script_fails: bool
) -> str:
    title = f"# {_code(result.backend)}: {result.verdict} in {_subject(found.node, case)}"
    parts = [title, _block(result.message)]
    if found.culprit is Culprit.OPTIMIZER and found.workaround:
        when = f"from optimisation level `{found.level}` up" if found.level else "when optimised"
        parts += [f"It fails {when}, and passes with:", _block(found.workaround_text, "python")]
    elif found.culprit is Culprit.EXPORTER and result.differences:
        parts.append("The exported graph, evaluated in float64, departs from the torch program.")
    if Format.ONNX in case.models:
        parts += ["## Model", _block(_graph_text(case))]
    tensors = [("input", *leaf) for leaf in leaves(case.input_sets[0])]
    for answer in case.answers[:1]:
        tensors += [("expected", *leaf) for leaf in leaves(answer.expected)]
    for actual in result.actual[:1]:
        tensors += [("actual", *leaf) for leaf in leaves(actual)]
    with np.printoptions(threshold=_MAX_ELEMENTS, edgeitems=2, floatmode="unique"):
        values = "\n".join(f"{role} {name}: {describe(x)}\n{x}" for role, name, x in tensors)
    parts += ["## Values", _block(values)]
    if case.answers:
        parts.append(f"The source of the expected values: {_code(case.oracle)}.")
    seen = "was" if script_fails else "was **not**"
    parts += [
        "## To reproduce",
        f"Run `python repro.py` beside the attached files. It {seen} seen to fail in this way.",
        _block(script, "python", len(script)),
        "## Versions",
        _block("\n".join(f"{name} {version}" for name, version in _versions(result).items())),
        SIGNATURE,
    ]
    return "\n\n".join(parts) + "\n"


def _subject(node: NodeLabel | None, case: Case) -> str:
    """The node that is blamed, by its name only if the repro has kept that."""
    if node is None:
        return ", ".join(_code(name) for name in case.operators[:8]) or "a torch program"
    if Format.ONNX in case.models:
        nodes = model_files.outline(case.models[Format.ONNX]).graph.node
        if str(node) in map(graphs.describe, nodes):
            return f"{_code(node.op_type)}, node {_code(node.name)}"
    return _code(node.op_type)


def _graph_text(case: Case) -> str:
    model = model_files.load_graph(case.models[Format.ONNX])
    for tensor in list(model.graph.initializer):
        if np.prod(tensor.dims) > _MAX_ELEMENTS:  # It is shown by its type alone.
            model.graph.initializer.remove(tensor)
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            model.graph.value_info.append(info)
    return str(onnx.printer.to_text(model))


def _versions(result: Result) -> dict[str, str]:
    ours = {"onnx": onnx.__version__, "numpy": np.__version__, "Python": platform.python_version()}
    machine = f"on {result.cpu}, emulated by qemu" if result.cpu else platform.machine()
    return {**result.versions, **ours, platform.system(): machine, **result.versions}


def _code(text: str) -> str:
    return "`" + re.sub(r"[`\s]", " ", printable(text)) + "`"


def _block(text: str, language: str = "text", limit: int = _MAX_CHARACTERS) -> str:
    """A code block, fenced with more backticks than the text has in a row."""
    shown = printable(text[:limit]).rstrip() + ("\n..." if len(text) > limit else "")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
    return f"{fence}{language}\n{shown}\n{fence}"
