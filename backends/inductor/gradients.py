"""The outputs and gradients that `torch.compile` gives for the torch.nn cases."""

import importlib
from pathlib import Path

import torch

from models import nn_common
from touchstone.authoring import Suite
from touchstone.cases.torch_tensors import from_numpy

suite = Suite()

for path in sorted(Path(nn_common.__file__).parent.glob("nn_*.py")):
    # Dropout in train mode is random, and in eval mode does nothing.
    if path.stem not in ("nn_common", "nn_dropout"):
        for case in importlib.import_module(f"models.{path.stem}").suite.declarations:
            module, (example, _) = case.module(case.name), case.example()
            inputs = tuple(map(from_numpy, example.values()))
            compiled = torch.compile(module)
            suite.kernel(case.name, module, inputs, kernel=compiled, gradients=True, vary=())
