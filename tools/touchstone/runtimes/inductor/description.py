"""Inductor, as the harness and `explain` know it."""

from touchstone.cases.case import Format
from touchstone.runtimes.description import Description, Optimizer, Options, Script
from touchstone.runtimes.inductor import settings

_RUN = """\
torch.set_num_threads({threads})
module = torch.export.load(path).module(check_guards=False)
module.graph.set_codegen(torch.fx.graph.CodeGen())  # To compile only the model's own code.
module.recompile()
forward = torch.compile(module.forward, {keywords})
with torch.no_grad():
    results = forward(*map(torch.from_numpy, inputs))
    outputs = [y.numpy() for y in torch.utils._pytree.tree_leaves(results)]
"""


def _keywords(options: Options) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in settings.of(options)[0].items())


def _script(options: Options) -> str:
    return _RUN.format(threads=settings.of(options)[1], keywords=_keywords(options))


DESCRIPTION = Description(
    module="touchstone.runtimes.inductor.main",
    format=Format.PT2,
    install="install g++, and pip install torch or install Touchstone with its inductor extra",
    optimizer=Optimizer(
        off={"stage": "eager"},
        level_option="stage",
        levels=settings.LEVELS,
        passes_option="disabled_passes",
        passes=tuple(settings.PASSES),
        spell=lambda workaround: f"torch.compile(..., {_keywords(workaround)})",
    ),
    script=Script(_script, imports=("torch",), env={"TORCHINDUCTOR_COMPILE_THREADS": "1"}),
)
