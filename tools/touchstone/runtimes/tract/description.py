"""tract, as the harness and `explain` know it."""

from touchstone.runtimes.description import Description, Optimizer, Options, Script
from touchstone.runtimes.tract import settings

_LOAD = """\
model = tract.onnx().load(path)
data = np.load("input.npz")
inputs = [data[model.input_name(index)] for index in range(model.input_count())]
for index, x in enumerate(inputs):
    kind = "bool" if x.dtype == bool else f"{x.dtype.kind}{8 * x.itemsize}"
    model.set_input_fact(index, ",".join([*map(str, x.shape), kind]))
try:
    model = model.into_model()
except tract.TractError as error:
    if "Sym(" not in str(error):
        raise
    model = tract.onnx().load(path).into_model()
"""
_RUN = """\
outputs = model.into_runnable().run(inputs)
outputs = [y.convert_to(tract.DatumType.I64) if "TDim" in y.dump() else y for y in outputs]
outputs = [y.to_numpy() for y in outputs]
"""


def _script(options: Options) -> str:
    variables, transforms = settings.of(options)
    before = [f'os.environ["{name}"] = "1"\n' for name, off in variables.items() if off == "1"]
    after = [f"model.transform({transform!r})\n" for transform in transforms]
    return "".join([*before, _LOAD, *after, _RUN])


def _spell(workaround: Options) -> str:
    variables = settings.of(workaround)[0]
    return " ".join(f"{name}=1" for name, off in variables.items() if off == "1")


DESCRIPTION = Description(
    module="touchstone.runtimes.tract.main",
    install="pip install tract, or install Touchstone with its tract extra",
    packages=("tract",),
    needs_constants=True,
    # tract's Python binding always optimises; only its command line can run without.
    optimizer=Optimizer(
        off={"disabled_kernels": list(settings.KERNELS)},
        is_partial=True,
        passes_option="disabled_kernels",
        passes=settings.KERNELS,
        spell=_spell,
    ),
    script=Script(_script, imports=("tract",), env={"RUST_BACKTRACE": "0"}),
)
