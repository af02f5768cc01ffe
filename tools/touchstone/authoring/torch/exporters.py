"""torch's three exporters, made quiet, quick and the same from any folder."""

import contextlib
import ctypes
import functools
import io
import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import onnx_ir
import torch
from torch.export import ExportedProgram
from torch.onnx._internal.exporter import _registration

from touchstone.authoring.torch import operators
from touchstone.cases.torch_programs import state_restored

# For each input, in order: the name of each of its dynamic axes.
DynamicAxes = Mapping[str, Mapping[int, str]]

# Building the operator registry is two thirds of a small export, and it never changes.
_cached_registry = staticmethod(functools.cache(_registration.ONNXRegistry.from_torchlib))


def program(
    module: torch.nn.Module, example: Sequence[torch.Tensor], dynamic: DynamicAxes
) -> ExportedProgram:
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor, axes in zip(example, dynamic.values(), strict=True):
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    # Export traces on stand-ins for parameters and buffers, but writes to any other tensor.
    with quiet(), _for_inference(), state_restored(module, parameters=False):
        exported = torch.export.export(
            module, tuple(example), dynamic_shapes=shapes if any(dynamic.values()) else None
        )
    for graph in exported.graph_module.modules():
        for node in graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # It holds absolute paths.
            node.meta.pop("from_node", None)  # It holds memory addresses.
    return exported


def save_program(exported: ExportedProgram, path: Path) -> None:
    with quiet():  # In memory, since torch aborts the process if a write fails.
        torch.export.save(
            exported, saved := io.BytesIO(), extra_files=operators.files_for(exported)
        )
    path.write_bytes(saved.getbuffer())


def dynamo(
    exported: ExportedProgram, path: Path, dynamic: DynamicAxes, outputs: Sequence[str], opset: int
) -> None:
    registry = mock.patch.object(_registration.ONNXRegistry, "from_torchlib", _cached_registry)
    with quiet(), _for_inference(), registry:
        result = torch.onnx.export(
            exported,
            input_names=list(dynamic),
            output_names=list(outputs),
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    assert result is not None
    graph = result.model.graph
    # Where it cannot convert down, the exporter only logs that, and keeps its own opset.
    if (written := graph.opset_imports[""]) != opset:
        raise ValueError(f"the dynamo exporter wrote opset {written}, not {opset}")
    _name_dimensions(graph, dynamic)
    for node in onnx_ir.traversal.RecursiveGraphIterator(graph):
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    result.save(path)  # It keeps weights outside only when they would pass 2 GB.


def torchscript(
    module: torch.nn.Module,
    example: Sequence[torch.Tensor],
    path: Path,
    dynamic: DynamicAxes,
    outputs: Sequence[str],
    opset: int,
) -> None:
    with quiet(), _native_output_dropped():
        torch.onnx.export(
            module,
            tuple(example),
            str(path),
            input_names=list(dynamic),
            output_names=list(outputs),
            dynamic_axes={name: axes for name, axes in dynamic.items() if axes},
            opset_version=opset,
            dynamo=False,
        )


def causes(error: BaseException) -> str:
    """An exception's causes, innermost first, since the exporters bury theirs in advice."""
    own = f"{type(error).__name__}: {str(error)[:1000]}"
    return f"{causes(error.__cause__)}\n{own}" if error.__cause__ else own


def _name_dimensions(graph: onnx_ir.Graph, dynamic: DynamicAxes) -> None:
    """Puts the source's names in place of torch's symbols, such as `s77`, also in `4*s77`."""
    names = {
        str(value.shape[axis]): name
        for value in graph.inputs
        for axis, name in dynamic.get(value.name or "", {}).items()
        if value.shape and value.shape.is_dynamic(axis)
    }

    def operand(symbol: re.Match[str]) -> str:
        name = names.get(symbol[0], symbol[0])
        return name if name.isidentifier() else f"({name})"

    def named(size: int | onnx_ir.SymbolicDim) -> int | str | None:
        if isinstance(size, int) or size.value is None:
            return size if isinstance(size, int) else None
        return names.get(size.value) or re.sub(r"\bs\d+\b", operand, size.value)

    nodes = onnx_ir.traversal.RecursiveGraphIterator(graph)
    for value in (*graph.inputs, *(output for node in nodes for output in node.outputs)):
        if value.shape:
            value.shape = onnx_ir.Shape(map(named, value.shape))


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.ERROR))
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(disabled)


@contextlib.contextmanager
def _for_inference() -> Iterator[None]:
    """Turns off gradients, as the oracle and the backends do, and torch's attention fast path.

    Attention picks another kernel, with other strides, for a mask that needs a gradient. Without
    gradients, torch's transformer layers would pick fused kernels that no exporter knows.
    """
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)


@contextlib.contextmanager
def _native_output_dropped() -> Iterator[None]:
    """The TorchScript exporter prints its whole graph, from C++, each time that it fails."""
    flush = ctypes.CDLL(None).fflush  # C keeps back what is written to a file or a pipe.
    flush(None)
    with Path(os.devnull).open("wb") as nowhere, os.fdopen(os.dup(1), "wb") as real:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            flush(None)
            os.dup2(real.fileno(), 1)


def default_output_names(count: int) -> list[str]:
    """The default names for this many outputs."""
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
