"""`export_action`, with torch's exporters loaded."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from touchstone.authoring import Normal, Suite, source
from touchstone.bazel import export_action, worker


def export(arguments: Sequence[str]) -> None:
    torch.manual_seed(0)  # For what a source draws outside its cases.
    export_action.export(arguments)


def warm_up() -> None:
    """A first export takes several seconds, to import and to build tables. Later ones do not."""
    suite = Suite()
    inputs = {"x": Normal(shape=["batch", 2])}
    suite.torch("warm", lambda: torch.nn.Linear(2, 2), inputs, torchscript_opset=11)
    with tempfile.TemporaryDirectory() as root:
        list(source.build(suite, Path(root), lambda name: True))


if __name__ == "__main__":
    worker.main(export, warm_up)
