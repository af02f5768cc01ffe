"""ExecuTorch, as the harness and `explain` know it."""

from touchstone.cases.case import Format
from touchstone.runtimes.description import Description, Optimizer, Options, Script

_PORTABLE = "partitioners = None\n"
_XNNPACK = """\
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

partitioners = [XnnpackPartitioner()]
"""
_RUN = """\
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

exported = torch.export.load(path)
with torch.no_grad():
    edge = executorch.exir.to_edge_transform_and_lower(exported, partitioner=partitioners)
written = list(edge.exported_program().graph_signature.user_inputs_to_mutate.values())
config = executorch.exir.ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([""])])
program = executorch.runtime.Runtime.get().load_program(edge.to_executorch(config).buffer)
results = program.load_method("forward").execute([torch.from_numpy(x) for x in inputs])
outputs = [torch.as_tensor(y).contiguous().numpy() for y in results]
for name in written:  # These come first.
    inputs[exported.graph_signature.user_inputs.index(name)] = outputs.pop(0)
"""


def _script(options: Options) -> str:
    return (_XNNPACK if options.get("xnnpack") else _PORTABLE) + _RUN


DESCRIPTION = Description(
    module="touchstone.runtimes.executorch.main",
    format=Format.PT2,
    install="pip install executorch torch, or install Touchstone with its executorch extra",
    packages=("executorch", "torch"),
    optimizer=Optimizer(
        off={"xnnpack": False},
        is_off_by_default=True,
        spell=lambda workaround: "to_edge_transform_and_lower(..., partitioner=None)",
    ),
    script=Script(_script, imports=("executorch.exir", "executorch.runtime", "torch")),
)
