"""`torch.export` programs, as the harness and `explain` know them."""

from touchstone.cases.case import Format
from touchstone.runtimes.description import Description, Script

_RUN = """\
module = torch.export.load(path).module()
with torch.no_grad():
    results = module(*map(torch.from_numpy, inputs))
    outputs = [y.numpy() for y in torch.utils._pytree.tree_leaves(results)]
"""

DESCRIPTION = Description(
    module="touchstone.runtimes.torch_export.main",
    format=Format.PT2,
    library="torch",
    library_alone=True,
    install="pip install torch, or install Touchstone with its torch extra",
    packages=("torch",),
    script=Script(lambda options: _RUN, imports=("torch",)),
    shares_oracle_kernels=True,
)
