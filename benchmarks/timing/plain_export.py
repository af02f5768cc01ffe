"""The baseline for exports: the same files, by torch's public calls: `SOURCE... [--only CASE]`.

It prints how long the cases took once the process was warm, and then their names.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from touchstone.authoring import source
from touchstone.authoring.torch.case import TorchCase


def export(declaration: TorchCase, name: str, folder: Path) -> None:
    module = declaration.module(name)
    values, dynamic = declaration.example()
    inputs = [torch.tensor(value) for value in values.values()]
    if name.endswith("_float16"):
        inputs = [each.half() if each.is_floating_point() else each for each in inputs]
    path = folder / "model.onnx"
    if name.endswith(f"_opset{declaration.torchscript_opset}"):
        torch.onnx.export(
            module,
            tuple(inputs),
            path,
            input_names=list(dynamic),
            dynamic_axes=dynamic,
            opset_version=declaration.torchscript_opset,
            dynamo=False,
        )
        return
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor, axes in zip(inputs, dynamic.values(), strict=True):
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    program = torch.export.export(module, tuple(inputs), dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")
    torch.onnx.export(program, f=path, opset_version=declaration.opset, verbose=False)


def main(sources: Sequence[str], only: str | None) -> None:
    cases = [
        (path, declaration, name)
        for path in sources
        for declaration in source.load(Path(path)).declarations
        for name in declaration.case_names()
        if only in (None, name)
    ]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        if not only:
            torch.onnx.export(torch.nn.ReLU().eval(), (torch.ones(2),))
        started = time.monotonic()
        for _, declaration, name in cases:
            assert isinstance(declaration, TorchCase)
            try:
                export(declaration, name, Path(folder))
            except Exception:
                if not declaration.gaps:
                    raise
        seconds = time.monotonic() - started
    print(json.dumps({"seconds": seconds, "cases": [(path, name) for path, _, name in cases]}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--only")
    main(**vars(parser.parse_args()))
