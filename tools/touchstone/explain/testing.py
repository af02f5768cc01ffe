"""Plants faults in ONNX models, for tests and benchmarks.

Run as a program, this is a runtime: onnxruntime, which plants a fault in each model that it is
given. The oracle plants faults by code of its own, so that these can test it.
"""

import dataclasses
import json
import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases import graphs
from touchstone.cases.io import model_files
from touchstone.numerics.values import Tensor, Values, is_float
from touchstone.runtimes import backend, child
from touchstone.runtimes.onnxruntime import main as onnxruntime

# For each fault: its operator, and the type and the amount that it has by default.
_ARITHMETIC = {
    "scale": ("Mul", "float32", 1.01),
    "offset": ("Add", "float32", 0.01),
    "off_by_one": ("Add", "int64", 1),
}
_NO_WEIGHTS = ("nodes_hitrates", "keys_", "membership_values")


def backend_file(
    folder: Path,
    fault: str,
    at: str,
    amount: float | None = None,
    dtype: str | None = None,
    name: str = "planted",
) -> Path:
    """Describes a backend with a fault at each node that has `at` as its name or operator.

    Args:
        fault: `error`, `crash` or `hang`; `stale`, which repeats a session's first outputs;
            `overwrite`, which changes the inputs; for a float output `scale`, `offset` or
            `float16`; for an int64 one `off_by_one`. Or `weight`, which scales the weight `at`.
        amount: The factor or the offset.
        dtype: If given, only nodes with an output of this type have the fault.
    """
    real = backend.resolve("onnxruntime")
    fields = {
        "version": backend.VERSION,
        "name": name,
        "command": [*real.command[:-1], "touchstone.explain.testing"],
        "options": {"fault": fault, "at": at}
        | {key: x for key, x in (("amount", amount), ("dtype", dtype)) if x is not None},
        "env": real.env,
    }
    path = folder / "planted.json"
    path.write_text(json.dumps(fields))
    return path


def constant(name: str, values: Tensor) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values))


def insert_after(
    graph: onnx.GraphProto, tensor: str, renamed: str, nodes: Sequence[onnx.NodeProto]
) -> None:
    """Makes the node that gave `tensor` give `renamed`, and adds `nodes`, which give `tensor`."""
    index = next(i for i, node in enumerate(graph.node) if tensor in node.output)
    outputs = graph.node[index].output
    outputs[list(outputs).index(tensor)] = renamed
    for offset, node in enumerate(nodes, 1):
        graph.node.insert(index + offset, node)


def apply_operator(graph: onnx.GraphProto, tensor: str, op_type: str, operand: Tensor) -> None:
    """Spoils a node's result by a binary operator, such as a Mul."""
    right, other = f"{tensor} right", f"{tensor} operand"
    nodes = [constant(other, operand), helper.make_node(op_type, [right, other], [tensor])]
    insert_after(graph, tensor, right, nodes)


def round_to_float16(graph: onnx.GraphProto, tensor: str) -> None:
    """Rounds a node's float32 result to float16, and widens it again."""
    right, rounded = f"{tensor} right", f"{tensor} rounded"
    casts = [
        helper.make_node("Cast", [right], [rounded], to=onnx.TensorProto.FLOAT16),
        helper.make_node("Cast", [rounded], [tensor], to=onnx.TensorProto.FLOAT),
    ]
    insert_after(graph, tensor, right, casts)


def change_constant(tensor: onnx.TensorProto, change: Callable[[Tensor], Tensor]) -> None:
    """Replaces a stored tensor's values, and keeps its type."""
    right = numpy_helper.to_array(tensor)
    wrong = np.asarray(change(right)).astype(right.dtype)
    tensor.CopyFrom(numpy_helper.from_array(wrong, tensor.name))


def scale_constant(tensor: onnx.TensorProto, factor: float) -> None:
    change_constant(tensor, lambda values: values.astype(np.float64) * factor)


def attribute_weights(model: onnx.ModelProto) -> dict[str, onnx.AttributeProto]:
    """The weights of the operators of ai.onnx.ml, less those that are all zeros."""

    def is_float_tensor(tensor: onnx.TensorProto) -> bool:
        return bool(tensor.data_type) and is_float(numpy_helper.to_array(tensor).dtype)

    return {
        f"{node.name or node.output[0]}.{attribute.name}": attribute
        for node in graphs.all_nodes(model)
        for attribute in node.attribute
        if node.domain == "ai.onnx.ml"
        and not attribute.name.startswith(_NO_WEIGHTS)
        and (any(attribute.floats) or is_float_tensor(attribute.t))
    }


def _scale_weight(model: onnx.ModelProto, name: str, factor: float) -> None:
    tensors = [tensor for tensor in graphs.all_tensors(model) if tensor.name == name]
    if attribute := attribute_weights(model).get(name):
        attribute.floats[:] = [value * factor for value in attribute.floats]
        tensors = [attribute.t] if attribute.HasField("t") else []
    for tensor in tensors:
        scale_constant(tensor, factor)


def _faulty_nodes(model: onnx.ModelProto, at: str, dtype: str | None) -> list[onnx.NodeProto]:
    nodes = [node for node in model.graph.node if at in (node.name, node.op_type)]
    if not (nodes and dtype):
        return nodes
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output)}
    wanted = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return [node for node in nodes if types.get(node.output[0]) == wanted]


def _plant(
    graph: onnx.GraphProto,
    node: onnx.NodeProto,
    fault: str,
    amount: float | None,
    dtype: str | None,
) -> None:
    if fault == "error":
        raise RuntimeError(f"the kernel of {node.name} is out of order")
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "hang":
        signal.pause()
    if fault == "float16":
        round_to_float16(graph, node.output[0])
    elif fault not in ("stale", "overwrite"):
        op_type, usual_type, usual_amount = _ARITHMETIC[fault]
        operand = np.array(usual_amount if amount is None else amount, dtype or usual_type)
        apply_operator(graph, node.output[0], op_type, operand)


def _load() -> child.Engine:
    engine = onnxruntime.load()

    def run(request: child.Request) -> Sequence[Values] | child.PartlyRun:
        options = dict(request.options)
        fault, at = options.pop("fault"), options.pop("at")
        amount, dtype = options.pop("amount", None), options.pop("dtype", None)
        model = model_files.load(request.model)
        if fault == "weight":
            _scale_weight(model, at, amount)
        nodes = [] if fault == "weight" else _faulty_nodes(model, at, dtype)
        for node in reversed(nodes):
            _plant(model.graph, node, fault, amount, dtype)
        if nodes and fault == "stale":
            first = [request.input_sets[0]] * len(request.input_sets)
            request = dataclasses.replace(request, input_sets=first)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            model_files.save(model, path)
            outputs = engine.run(dataclasses.replace(request, model=path, options=options))
        if nodes and fault == "overwrite":
            for x in (x for inputs in request.input_sets for x in inputs.values()):
                np.asarray(x).fill(0)
        return outputs

    return child.Engine(run, engine.versions)


if __name__ == "__main__":
    child.serve(_load)
