"""Runs a `.pt2` program on torch's eager kernels."""

from touchstone.cases.torch_programs import FlatProgram
from touchstone.numerics.values import Values
from touchstone.runtimes import programs
from touchstone.runtimes.child import Request


def run(request: Request) -> list[Values]:
    module = FlatProgram(programs.load(request))
    return programs.run_module(request, module, module)


def warm_up() -> None:
    """Loading a first program imports much of torch. Do that once, and not in every fork."""
    program, inputs = programs.example()
    FlatProgram(program)(*inputs)
