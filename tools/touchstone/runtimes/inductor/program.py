"""Runs a `.pt2` program under `torch.compile`. docs/engines.md lists the options."""

import subprocess
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._dynamo import exc
from torch._inductor import config, cpp_builder, ir
from torch._inductor.exc import InvalidCxxCompiler

from touchstone.cases.torch_programs import Arguments
from touchstone.numerics.values import Value, Values
from touchstone.runtimes import programs, protocol
from touchstone.runtimes.child import PartlyRun, Request
from touchstone.runtimes.errors import Unavailable, Unsupported
from touchstone.runtimes.inductor import settings

# The oracle computes these in float64, so a kernel for them is never compared with itself.
_NARROW = ("float32", "float16", "bfloat16", "complex64")


def run(request: Request) -> list[Values] | PartlyRun:
    keywords, threads = settings.of(request.options)
    torch.set_num_threads(threads)
    torch.compiler.reset()
    module, compiled = _compile(programs.load(request), keywords)
    eager_kernels: set[str] = set()

    def watch(nodes: list[Any]) -> list[Any]:
        eager_kernels.update(filter(None, (_unwidened_eager_kernel(each.node) for each in nodes)))
        return nodes

    try:
        # Each input set may have sizes of its own, and so need another compilation.
        with (
            torch._dynamo.config.patch(recompile_limit=len(request.input_sets) + 1),
            # The hook also keeps Inductor from using its cache of graphs.
            config.patch(_post_fusion_custom_pass=watch),
        ):
            output_sets = programs.run_module(request, module, compiled)
    except exc.Unsupported as error:
        raise Unsupported(str(error)) from error
    are_widened = [_is_widened(y) for y in output_sets[0].values()] if output_sets else [True]
    if keywords["backend"] != "inductor" and not any(are_widened):
        eager_kernels.add("every operator")
    if eager_kernels and not all(are_widened):
        names = ", ".join(sorted(eager_kernels))
        return PartlyRun(
            output_sets,
            f"Inductor left {names} to ATen, whose kernels also gave the expected values",
        )
    return output_sets


def _compile(
    program: torch.export.ExportedProgram, keywords: dict[str, Any]
) -> tuple[torch.nn.Module, Callable[..., list[Any]]]:
    """The module that holds the program's tensors, and a compiled function of its inputs.

    Only the model's own operators are compiled. Export's code for unpacking and checking inputs
    would change the order in which torch.compile meets them, and so the order of writes to them.
    """
    module, arguments = program.module(), Arguments(program)
    check_inputs = getattr(module, "_guards_fn", lambda *inputs: None)
    for node in module.graph.find_nodes(op="call_module", target="_guards_fn"):
        module.graph.erase_node(node)
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    forward = torch.compile(module.forward, **keywords)

    def call(*tensors: torch.Tensor) -> list[Any]:
        check_inputs(*arguments.around(tensors))
        return [y for y in forward(*arguments.around(tensors)) if y is not None]

    return module, call


def _unwidened_eager_kernel(node: object) -> str | None:
    """The ATen operator that a node calls, if the oracle calls it on the very same types."""
    if not (isinstance(node, ir.ExternKernel) and node.op_overload):
        return None
    types = (getattr(x, "maybe_get_dtype", lambda: None)() for x in (node, *node.inputs))
    return (
        None
        if any(str(each).removeprefix("torch.") in _NARROW for each in types)
        else str(node.op_overload)
    )


def _is_widened(value: Value) -> bool:
    return protocol.name_of(np.asarray(value).dtype) in _NARROW


def compiler_version() -> str:
    """Raises Unavailable if there is nothing to compile with."""
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise Unavailable("Inductor needs Python's headers, which Debian has in python3-dev")
    try:
        compiler = cpp_builder.get_cpp_compiler()
    except InvalidCxxCompiler as error:
        raise Unavailable("Inductor finds no C++ compiler") from error
    version = subprocess.check_output([compiler, "-dumpversion"], text=True)
    return f"{Path(compiler).name} {version.strip()}"


def warm_up() -> None:
    """A first compilation also probes the CPU and compiles torch's headers, which takes long."""
    program, inputs = programs.example()
    with torch.no_grad():
        _compile(program, {"fullgraph": True})[1](*inputs)
