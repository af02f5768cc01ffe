"""Finds the smallest fault in one weight that a model's golden catches.

onnxruntime runs the model with one weight scaled by 1 + size, and the clean golden judges it.
A weight is a float tensor, or an attribute of a classical operator, such as `Scaler.scale`.
The fault is planted inside the backend, so the check is the whole one that a user gets.

    ./bazelw run //benchmarks:planted_weight -- "$PWD"/model.onnx --shape sequence_length=16

It takes the flags of `touchstone golden`, or a case folder in place of the model. It exits with 1
unless the clean model passes and a fault of `--size` is caught in every weight that it tries.
"""

import argparse
import fnmatch
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx

from touchstone import api
from touchstone.cases import graphs
from touchstone.cases.case import Format
from touchstone.cases.io import folder, model_files
from touchstone.cli import arguments, keywords
from touchstone.explain import testing as planting
from touchstone.numerics.values import is_float

SIZES = (1e-6, 1e-5, 1e-4, 1e-3, 2e-3, 5e-3, 1e-2, 2e-2, 5e-2, 0.1, 0.2, 0.5, 1)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--weight", metavar="GLOB", default="*", help="which weights may be tried")
    parser.add_argument("--count", type=int, default=5, help="how many, spread through the model")
    parser.add_argument("--size", type=float, default=1e-3, help="the fault that must be caught")
    own, others = parser.parse_known_args(argv)
    args = arguments.parser().parse_args(["golden", *others])
    if not args.model:
        parser.error("name a model, or a case folder")
    with tempfile.TemporaryDirectory() as scratch:
        case = args.model
        if not folder.is_case_folder(case):
            out = Path(scratch, "golden")
            goldens = api.golden(case, args.inputs or None, out=out, **keywords.from_flags(args))
            if len(goldens) != 1:
                parser.error("name one case, with --case")
            case = next(out.glob(f"**/{folder.MANIFEST}")).parent
        weights = _spread(_weights(case, own.weight), own.count)
        if not weights:
            parser.error(f"no float weight matches {own.weight!r}")
        faulty = planting.backend_file(Path(scratch), "weight", weights[0], name="onnxruntime")
        return _report(case, faulty, weights, own.size, dict(args.option))


def _report(
    case: Path, faulty: Path, weights: Sequence[str], wanted: float, options: dict[str, object]
) -> int:
    def check(weight: str, size: float) -> api.Result:
        fault = {"fault": "weight", "at": weight, "amount": 1 + size}
        (result,) = api.check(case, backends=faulty, options={**options, **fault})
        return result

    clean = check(weights[0], 0)
    print(clean)
    if clean.verdict is not api.Verdict.PASS:
        return 1
    print("\n| Weight | Smallest fault caught |\n|---|---|")
    status = 0
    for weight in weights:

        def is_caught(size: float, weight: str = weight) -> bool:
            result = check(weight, size)
            if result.verdict not in (api.Verdict.PASS, api.Verdict.MISMATCH):
                sys.exit(f"the faulty model did not run: {result}")
            return result.verdict is api.Verdict.MISMATCH

        size = _smallest(is_caught, wanted)
        print(f"| {weight} | {'none' if size is None else f'{100 * size:g}%'} |", flush=True)
        status |= size is None or size > wanted
    return status


def _smallest(is_caught: Callable[[float], bool], start: float) -> float | None:
    """Goes down from `start` while faults are caught, or else up until one is."""
    if not is_caught(start):
        return next((size for size in SIZES if size > start and is_caught(size)), None)
    for size in reversed([size for size in SIZES if size < start]):
        if not is_caught(size):
            break
        start = size
    return start


def _weights(case: Path, glob: str) -> list[str]:
    """The named weights, or else the matrices and kernels, or else all; in order of use."""
    model = model_files.load_graph(case / Format.ONNX.file_name)
    ranks = {
        tensor.name: len(tensor.dims)
        for tensor in graphs.all_tensors(model)
        if is_float(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
    }
    used = dict.fromkeys(name for node in graphs.all_nodes(model) for name in node.input if name)
    names = [name for name in used if name in ranks and fnmatch.fnmatchcase(name, glob)]
    names = [name for name in names if ranks[name] > 1 or glob != "*"] or names
    return names + fnmatch.filter(planting.attribute_weights(model), glob)


def _spread(names: Sequence[str], count: int) -> list[str]:
    places = np.linspace(0, len(names) - 1, min(count, len(names)))
    return [names[round(place)] for place in places]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
