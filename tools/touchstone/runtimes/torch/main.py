"""The child that runs ONNX graphs on torch's kernels."""

from touchstone.numerics.values import Values
from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    try:
        import onnx
        import torch
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.cases.io import model_files
    from touchstone.runtimes.torch.interpreter import Interpreter

    def run(request: child.Request) -> list[Values]:
        interpreter = Interpreter(model_files.load(request.model))
        return [interpreter.run(inputs) for inputs in request.input_sets]

    onnx.defs.has("Add")  # This registers every schema, which each fork would do again.
    return child.Engine(run, {"torch": torch.__version__})


if __name__ == "__main__":
    child.serve(load)
