"""Imports, compiles and runs a model with IREE. docs/engines.md lists the options."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from iree import compiler, runtime
from iree.compiler import ir
from iree.compiler.extras import onnx_importer

from touchstone.runtimes import errors, forking
from touchstone.runtimes.child import Request
from touchstone.runtimes.errors import Crashed, Failed, Unsupported
from touchstone.runtimes.iree import settings

if TYPE_CHECKING:
    from touchstone.numerics.values import Tensor, Value, Values

_LIMITS = re.compile(r"failed to legalize|[Uu]nsupported|not support|[Uu]nimplemented|unhandled")


def run(request: Request) -> list[Values]:
    flags, driver = settings.of(request.options)
    model = onnx.shape_inference.infer_shapes(onnx.load(request.model), data_prop=True)
    model.graph.name = "main"
    info = onnx_importer.ModelInfo(model)
    names = list(info.main_graph.input_map)
    for name in {name for inputs in request.input_sets for name in inputs} - {*names}:
        raise Unsupported(f"IREE takes the input {name!r} as a constant, since it has a default")
    module = runtime.load_vm_flatbuffer(_compile(_import(info), flags), driver=driver)
    output_sets: list[Values] = []
    for inputs in request.input_sets:
        results = module.main(*(_feed(inputs[name]) for name in names))
        results = results if isinstance(results, tuple) else (results,)
        pairs = zip(model.graph.output, results, strict=True)
        output_sets.append({port.name: _fetch(result, port) for port, result in pairs})
    return output_sets


def _import(info: onnx_importer.ModelInfo) -> str:
    module = info.create_module(context=ir.Context()).operation
    try:
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    except onnx_importer.OnnxImportError as error:
        raise Unsupported(str(error)) from error
    return str(module.get_asm())


def _compile(text: str, flags: list[str]) -> bytes:
    try:
        return bytes(compiler.compile_str(text, input_type="onnx", extra_args=flags))
    except compiler.CompilerToolError as error:
        raise _verdict(str(error)) from error


def _verdict(report: str) -> Exception:
    """The error to raise, from the compiler's first diagnostic without its listing of the IR."""
    if killed := re.search(r"^Error code: -(\d+)", report, re.MULTILINE):
        return Crashed(f"iree-compile {forking.describe_exit(-int(killed[1]))}")
    if not (found := re.search(r"\berror: (.*)", report)):
        return Failed(errors.last_lines(report.partition("Invoked with:")[0]))
    cause = re.split(r": %\w+|: \"\w+\.", found[1])[0]
    if operator := re.search(r'name = "(onnx\.\w+)"', found[1]):
        cause = cause.replace("torch.operator", operator[1])
    return errors.from_message(cause, _LIMITS)


def _feed(value: Value) -> Tensor:
    if not isinstance(value, np.ndarray):
        raise Unsupported("IREE takes only tensors as inputs")
    return value


def _fetch(result: Any, port: onnx.ValueInfoProto) -> Tensor:
    array = np.array(result.to_host())
    declared = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    # MLIR's integers have no sign.
    is_unsigned = (array.dtype.kind, declared.kind) == ("i", "u")
    return array.view(f"u{array.itemsize}") if is_unsigned else array
