"""IREE, as the harness and `explain` know it."""

from touchstone.runtimes.description import Description, Optimizer, Options, Script
from touchstone.runtimes.iree import settings

_RUN = """\
model = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True)
model.graph.name = "main"
importer = iree.compiler.extras.onnx_importer
info = importer.ModelInfo(model)
imported = info.create_module(context=iree.compiler.ir.Context()).operation
importer.NodeImporter.define_function(info.main_graph, imported).import_all()
flags = {flags!r}
compiled = iree.compiler.compile_str(imported.get_asm(), input_type="onnx", extra_args=flags)
module = iree.runtime.load_vm_flatbuffer(compiled, driver={driver!r})
results = module.main(*(np.load("input.npz")[name] for name in info.main_graph.input_map))
outputs = [np.array(y.to_host()) for y in (results if type(results) is tuple else [results])]
for index, port in enumerate(model.graph.output):  # MLIR's integers have no sign.
    if onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).kind == "u":
        outputs[index] = outputs[index].view(f"u{{outputs[index].itemsize}}")
"""


def _script(options: Options) -> str:
    flags, driver = settings.of(options)
    return _RUN.format(flags=flags, driver=driver)


def _spell(workaround: Options) -> str:
    usual = settings.of({})[0]
    return " ".join(["iree-compile", *(f for f in settings.of(workaround)[0] if f not in usual)])


DESCRIPTION = Description(
    module="touchstone.runtimes.iree.main",
    install="pip install iree-base-compiler iree-base-runtime onnx, or Touchstone's iree extra",
    needs_constants=True,
    compile_seconds=60,
    optimizer=Optimizer(
        off={"opt_level": "O0", "disabled_passes": list(settings.PASSES)},
        is_partial=True,
        level_option="opt_level",
        levels=settings.LEVELS,
        passes_option="disabled_passes",
        passes=settings.PASSES,
        spell=_spell,
    ),
    script=Script(
        _script,
        imports=("iree.compiler.extras.onnx_importer", "iree.compiler.ir", "iree.runtime", "onnx"),
        crash_mark="Error code: -",
    ),
)
