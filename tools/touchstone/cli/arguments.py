"""The command line's parser: the commands, their examples and their positional arguments.

A flag that stands for a keyword of `api` is declared with that keyword, and not here.
"""

import argparse
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl.flags import argparse_flags

from touchstone import api
from touchstone.cli import keywords
from touchstone.keywords import FORCE, whole_number

_MODEL_HELP = (
    "an .onnx or .pt2 file, a Python source of cases, a case folder, a folder of them, "
    "or hf://ORG/NAME[@REVISION][/FILE]"
)
_FILES_HELP = ".npz, .npy, .pb, .bin or Polygraphy's .json or folder; NAME=FILE gives one tensor"


def parser() -> argparse.ArgumentParser:
    main = argparse_flags.ArgumentParser(
        prog="touchstone",
        description="Tells whether a backend computes a model correctly.",
        epilog="Exit status: 0 for passes and known gaps, 1 for other verdicts, 2 for bad input.",
        inherited_absl_flags=None,
    )
    commands = main.add_subparsers(metavar="COMMAND", required=True)
    _add_check(commands)
    _add_golden(commands)
    _add_explain(commands)
    _add_compare(commands)
    _add_hunt(commands)
    _add_report(commands)
    _add_debug_info(commands)
    return main


def _add_check(commands: Any) -> None:
    command = _command(
        commands,
        "check",
        "Run a model on backends, and compare with the right answer.",
        """
        touchstone check model.onnx
        touchstone check hf://facebook/dinov2-small
        touchstone check decoder.onnx --shape sequence_length=32 --steps 4
        touchstone check model.pt2 --backend onnxruntime --backend torch_export
        touchstone check model.onnx --inputs in.npz --expected out.npz --json
        touchstone check model.onnx --inputs in.npz --actual from_phone.npz
        touchstone check model.onnx --python app/bin/python --option optimization_level=basic
        touchstone check reference.py --kernel fused.py --gradients
        touchstone check conformance/ --backend mine.json --gaps mine.toml --jobs 8
        """,
    )
    command.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    _add_flags_of(api.check, command)
    text = "exit with 1 on a pass that is noted as a weak golden or a self-comparison"
    command.add_argument("--strict", action="store_true", help=text)
    _add_json(command)


def _add_golden(commands: Any) -> None:
    command = _command(
        commands,
        "golden",
        "Write a model's inputs and right outputs as a case folder.",
        """
        touchstone golden model.onnx --out golden/
        touchstone golden model.onnx --out golden/ --shape ids=1x16 --range ids=0:30522
        touchstone golden vendor.onnx --out golden/ --from-backend onnxruntime --format npz
        """,
    )
    command.add_argument("model", metavar="MODEL", nargs="?", help=_MODEL_HELP)
    _add_flags_of(api.golden, command)
    older = command.add_argument_group("flags of the older golden script, which write npz")
    older.add_argument("--modelFile", metavar="FILE", type=Path, help="the .onnx file")
    older.add_argument("--savePath", metavar="DIR", type=Path, help="the folder to write")
    older.add_argument("--inputShape", metavar="SHAPES", help="one per input: [[1,2],[3]]")
    older.add_argument(
        "--inDataFile", metavar="FILES", help="raw files, one per input: a.bin:b.bin"
    )


def _add_explain(commands: Any) -> None:
    command = _command(
        commands,
        "explain",
        "Say who is at fault when a backend fails a case, and write a small repro.",
        """
        touchstone explain model.onnx --backend onnxruntime
        touchstone explain model.pt2 --backend onnxruntime --out repro/ --anonymize
        touchstone explain cases.py --case my_block --backend torch --json
        """,
    )
    command.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    _add_flags_of(api.explain, command)
    _add_json(command)


def _add_compare(commands: Any) -> None:
    command = _command(
        commands,
        "compare",
        "Say whether a converted model is still the same model.",
        """
        touchstone compare model.onnx model_fp16.onnx
        touchstone compare model.pt2 model_int8.onnx --inputs samples/ --min-snr 25
        touchstone compare model.onnx model_int8.onnx --html loss.html --out repro/
        """,
    )
    text = "an .onnx or .pt2 file, a Python source of cases, or a case folder"
    command.add_argument("original", metavar="ORIGINAL", help=text)
    command.add_argument("converted", metavar="CONVERTED", help="an .onnx file")
    text = "as --inputs, each of which may also be a folder of input sets"
    command.add_argument("files", metavar="FILE", nargs="*", help=text)
    _add_flags_of(api.compare, command)
    command.add_argument("--strict", action="store_true", help="exit with 1 if it is noted as weak")
    _add_json(command)


def _add_hunt(commands: Any) -> None:
    command = _command(
        commands,
        "hunt",
        "Search for faults: in a backend, in torch's exporters, or in a model with other inputs.",
        """
        touchstone hunt --seconds 300 --out found/
        touchstone hunt --backend mine.json --count 10000 --seed 7 --known found/ --out more/
        touchstone hunt --backend torch_export --seconds 300 --out found/
        touchstone hunt --torch-ops --case 'nn.functional.*' --out found/
        touchstone hunt model.onnx --range pixels=0:1 --out found/
        """,
    )
    command.add_argument("model", metavar="MODEL", nargs="?", help=_MODEL_HELP)
    _add_flags_of(api.hunt, command)
    _add_json(command)


def _add_report(commands: Any) -> None:
    command = _command(
        commands,
        "report",
        "Turn the last Bazel test run into one HTML page.",
        """
        touchstone report --out report.html
        touchstone report --json > before.json
        touchstone report --since before.json --markdown summary.md
        touchstone report found/
        """,
    )
    text = "bazel-testlogs (the default), files that `check --json` printed, or hunts' folders"
    command.add_argument("results", metavar="RESULTS", type=Path, nargs="*", help=text)
    command.add_argument("--out", metavar="FILE", type=Path, help="the page (default report.html)")
    command.add_argument("--markdown", metavar="FILE", type=Path, help="also write a summary")
    command.add_argument("--force", action="store_true", help=FORCE.help)
    command.add_argument("--since", metavar="FILE", type=Path, help="an earlier report's JSON")
    _add_json(command)


def _add_debug_info(commands: Any) -> None:
    command = _command(
        commands,
        "debug-info",
        "Check a debug-info file from PopART, in JSON or CBOR.",
        """
        touchstone debug-info debug.json
        touchstone debug-info debug.cbor --expect conv1 --expect data --min-contexts 41
        """,
    )
    command.set_defaults(module="popart.debug_info")
    command.add_argument("file", metavar="FILE", type=Path)
    text = "a name that some context must have"
    command.add_argument("--expect", metavar="NAME", action="append", default=[], help=text)
    text = "the fewest contexts that it may hold (default 1)"
    command.add_argument("--min-contexts", metavar="N", type=whole_number, default=1, help=text)


def _command(commands: Any, name: str, summary: str, examples: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog="examples:" + textwrap.indent(textwrap.dedent(examples), "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        inherited_absl_flags=None,
    )
    command.set_defaults(module=name)
    return command


def _add_flags_of(verb: Callable[..., object], command: argparse.ArgumentParser) -> None:
    text = f"inputs, in place of drawn ones: {_FILES_HELP}"
    command.add_argument("--inputs", metavar="FILE", action="append", default=[], help=text)
    keywords.add_flags(command, verb)


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--json", action="store_true", help="print one JSON document, nothing else"
    )
