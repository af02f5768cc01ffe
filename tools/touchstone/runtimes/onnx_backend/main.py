"""The child for any implementation of `onnx.backend`, whose module is the only argument."""

import importlib.util
import sys
import unittest

from touchstone.numerics.values import Values
from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable, Unsupported


def load() -> child.Engine:
    from touchstone.cases import graphs
    from touchstone.cases.io import model_files

    module_name, _, attribute = sys.argv[1].partition(":")
    if not importlib.util.find_spec(package := module_name.partition(".")[0]):
        raise Unavailable(f"No module named {package!r}")
    module = importlib.import_module(module_name)
    backend = getattr(module, attribute) if attribute else module

    def run(request: child.Request) -> list[Values]:
        options = dict(request.options)
        device = options.pop("device", "CPU")
        if not backend.supports_device(device):
            raise Unavailable(f"{module_name} does not support the device {device}")
        model = model_files.load(request.model)
        if hasattr(backend, "is_compatible") and not backend.is_compatible(model, device):
            raise Unsupported(f"{module_name} says that it is not compatible with the model")
        if any(len(inputs) > len(graphs.real_inputs(model)) for inputs in request.input_sets):
            raise Unsupported("onnx.backend takes inputs in order, so none with an initializer")
        try:
            prepared = backend.prepare(model, device, **options)
            results = [prepared.run(list(inputs.values())) for inputs in request.input_sets]
        except (NotImplementedError, unittest.SkipTest) as error:  # ONNX's own way to decline.
            raise Unsupported(str(error)) from error
        names = [output.name for output in model.graph.output]
        return [dict(zip(names, outputs, strict=True)) for outputs in results]

    return child.Engine(run, {module_name: str(getattr(module, "__version__", "unknown"))})


if __name__ == "__main__":
    child.serve(load)
