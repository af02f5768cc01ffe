"""A runtime for tests: `torch.export` programs, in which sine is a hundredth too large."""

import json
import os
import sys

from touchstone.runtimes import backend, child
from touchstone.runtimes.torch_export import main as torch_export


def backend_file(folder):
    real = backend.resolve("torch_export")
    fields = {
        "version": backend.VERSION,
        "name": "planted",
        "format": "pt2",
        "command": [*real.command[:-1], "tests.hunt.testing"],
        "env": {**real.env, "PYTHONPATH": os.pathsep.join(sys.path)},
    }
    path = folder / "planted.json"
    path.write_text(json.dumps(fields))
    return path


def _load():
    import torch
    from torch.overrides import TorchFunctionMode

    class WrongSine(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return result * 1.01 if func is torch.ops.aten.sin.default else result

    engine = torch_export.load()

    def run(request):
        with WrongSine():
            return engine.run(request)

    return child.Engine(run, engine.versions)


if __name__ == "__main__":
    child.serve(_load)
