"""ONNX graphs on torch's kernels, as the harness knows them."""

from touchstone.runtimes.description import Description

DESCRIPTION = Description(
    module="touchstone.runtimes.torch.main",
    library="torch",
    library_alone=True,
    install="pip install torch onnx, or install Touchstone with its torch extra",
    packages=("torch", "onnx"),
)
