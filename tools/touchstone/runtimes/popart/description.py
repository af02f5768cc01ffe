"""PopART, as the harness knows it. Its runtime says for itself what an installation lacks."""

from touchstone.runtimes.description import Description

DESCRIPTION = Description(
    module="touchstone.runtimes.popart.launch",
    python_variable="POPART_PYTHON",
    library="popart",
    if_skipped="To enable it, set POPLAR_SDK: see docs/popart.md.",
    rewrites=("touchstone.popart.rewrite:for_device",),
)
