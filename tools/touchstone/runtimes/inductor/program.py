"""Runs a `.pt2` program under `torch.compile`. docs/engines.md lists the options."""

import subprocess
import sysconfig
from pathlib import Path

import torch
from torch._dynamo import exc
from torch._inductor import cpp_builder
from torch._inductor.exc import InvalidCxxCompiler

from touchstone.cases import torch_files
from touchstone.cases.torch_programs import FlatProgram
from touchstone.cases.values import Values
from touchstone.runtimes import programs
from touchstone.runtimes.child import Request
from touchstone.runtimes.errors import Unavailable, Unsupported
from touchstone.runtimes.inductor import settings


def run(request: Request) -> list[Values]:
    keywords, threads = settings.of(request.options)
    torch.set_num_threads(threads)
    module = FlatProgram(torch_files.load(request.model))
    torch.compiler.reset()
    module.module = torch.compile(module.module, **keywords)
    try:
        # Each input set may have sizes of its own, and so need another compilation.
        with torch._dynamo.config.patch(recompile_limit=len(request.input_sets) + 1):
            return programs.run(request, module, module.buffers())
    except exc.Unsupported as error:
        raise Unsupported(str(error)) from error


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
        torch.compile(program.module(), fullgraph=True)(*inputs)
