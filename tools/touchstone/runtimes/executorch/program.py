"""Lowers a `.pt2` program to ExecuTorch, and runs it. docs/engines.md lists the options."""

import contextlib
import copy
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
from torch._export.verifier import SpecViolationError

from touchstone.cases import writes
from touchstone.cases.torch_programs import Arguments
from touchstone.numerics.values import Values
from touchstone.runtimes import options, programs
from touchstone.runtimes.child import PartlyRun, Request
from touchstone.runtimes.errors import Failed, Unsupported

# Matches ExecuTorch's error codes NotSupported, NotImplemented and OperatorMissing, and the words
# in which a kernel declines a type.
_LIMITS = re.compile(
    r"error:? 0x:?1[014]\b|kernel .* not found|Unhandled dtype"
    r"|[Uu]nsupported|not support|not implemented"
)


def run(request: Request) -> list[Values] | PartlyRun:
    chosen = options.read(request.options, xnnpack=False, threads=1)
    portable_lib._unsafe_reset_threadpool(chosen["threads"])
    program = programs.load(request)
    arguments = Arguments(program)
    _bound_sizes(program, arguments.names, request.input_sets)
    lowered, signature, portable_calls = _lower(program, chosen["xnnpack"])
    buffers = [
        name
        for name in signature.buffers_to_mutate.values()
        if writes.of_buffer(name) in request.output_names
    ]

    def call(*tensors: torch.Tensor) -> programs.ProgramResults:
        with _reasons_from_log():
            loaded = Runtime.get().load_program(lowered)  # Anew, since a method keeps its state.
            method = loaded.load_method("forward")
            results = method.execute(arguments.around(tensors))
            state = dict(program.named_buffers())  # Lowering drops a write that changes nothing.
            state |= {name: method._method.get_attribute(name).clone() for name in buffers}
        # ExecuTorch works on copies of the inputs, and its first results are those that it wrote
        # to.
        written = signature.user_inputs_to_mutate.values()
        for name, result in zip(written, results, strict=False):
            tensors[arguments.names.index(name)].copy_(result)
        return programs.ProgramResults([y for y in results[len(written) :] if y is not None], state)

    output_sets = programs.run(request, call)
    if chosen["xnnpack"] and portable_calls:
        names = ", ".join(sorted({*portable_calls}))
        return PartlyRun(output_sets, f"XNNPACK left these to the portable kernels: {names}")
    return output_sets


def warm_up() -> None:
    """Lowers an example, which imports much of torch.

    The example is not run, since that would start threads, which a fork would not have.
    """
    _lower(programs.example()[0], xnnpack=True)


def _bound_sizes(
    program: torch.export.ExportedProgram, names: Sequence[str], input_sets: Sequence[Values]
) -> None:
    """Gives each dynamic size an upper bound that fits every input set.

    ExecuTorch plans memory ahead, and would otherwise take the example's size as the bound.
    """
    examples = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    sizes: dict[Any, list[int]] = {}
    for inputs in input_sets:
        for name, value in zip(names, inputs.values(), strict=True):
            for size, given in zip(examples[name].shape, np.shape(value), strict=False):  # type: ignore[arg-type]
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    sizes.setdefault((size.node.shape_env, size.node.expr), []).append(given)
    for (shapes, symbol), seen in sizes.items():
        shapes.constrain_symbol_range(symbol, 0, max(*seen, int(shapes.size_hint(symbol))))


@torch.no_grad()
def _lower(
    program: torch.export.ExportedProgram, xnnpack: bool
) -> tuple[bytes, torch.export.ExportGraphSignature, list[str]]:
    """The program's file, its signature, and its operators that were handed to no delegate."""
    # By default a buffer that is written starts with any values, and cannot be read afterwards.
    config = exir.ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass([""])], emit_mutable_buffer_names=True
    )
    partitioners = [XnnpackPartitioner()] if xnnpack else None
    try:
        edge = exir.to_edge_transform_and_lower(program, partitioner=partitioners)
        targets = [node.target for node in edge.exported_program().graph.nodes]
        left = [target.__name__ for target in targets if isinstance(target, EdgeOpOverload)]
        signature = copy.deepcopy(edge.exported_program().graph_signature)
        return bytes(edge.to_executorch(config).buffer), signature, left
    except SpecViolationError as error:  # An operator or a type that its dialect does not have.
        raise Unsupported(str(error).strip().partition("\n")[0]) from error
    except RuntimeError as error:
        if "Missing out variants" not in str(error):
            raise
        raise Unsupported(str(error)) from error


@contextlib.contextmanager
def _reasons_from_log() -> Iterator[None]:
    """Raises the runtime's errors with their reasons, which it writes only to standard error."""
    with tempfile.TemporaryFile("w+", errors="replace") as log, os.fdopen(os.dup(2), "w") as real:
        os.dup2(log.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            log.seek(0)
            reason = log.readline().strip() or str(error)
            raise (Unsupported if _LIMITS.search(f"{reason} {error}") else Failed)(
                reason
            ) from error
        finally:
            os.dup2(real.fileno(), 2)
            log.seek(0)
            real.write(log.read())
