"""OpenVINO, as the harness and `explain` know it."""

from touchstone.runtimes.description import Description, Optimizer, Options, Script
from touchstone.runtimes.openvino import settings

_RUN = """\
sys.modules["openvino_telemetry"] = None  # Else the import sends an event.
import openvino as ov

core = ov.Core()
compiled = core.compile_model(core.read_model(path), {device!r}, {config!r})
data = np.load("input.npz")
if len(compiled.inputs) != len(inputs):
    inputs = [data[name] for port in compiled.inputs for name in port.names if name in data]
outputs = list(compiled(inputs).to_tuple())
"""


def _script(options: Options) -> str:
    device, config = settings.of(options)
    return _RUN.format(device=device, config=config)


def _spell(workaround: Options) -> str:
    usual, wanted = (
        settings.of({"precision": "default"})[1],
        settings.of({"precision": "default", **workaround})[1],
    )
    return f"compile_model(..., config={dict(sorted(wanted.items() - usual.items()))!r})"


DESCRIPTION = Description(
    module="touchstone.runtimes.openvino.main",
    install="pip install openvino, or install Touchstone with its openvino extra",
    packages=("openvino",),
    needs_constants=True,
    precision_option="precision",
    # Snippets compiles runs of elementwise nodes. No other transformation has a switch.
    optimizer=Optimizer(off={"snippets": False}, is_partial=True, spell=_spell),
    script=Script(_script, imports=("sys",)),
)
