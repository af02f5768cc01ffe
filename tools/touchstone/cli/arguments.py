"""The command line's grammar and help."""

import argparse
import json
import textwrap
from pathlib import Path
from typing import Any

from absl.flags import argparse_flags

from touchstone.runtimes.backend import DEFAULT, ENGINES

_MODEL_HELP = "an .onnx or .pt2 file, a Python source of cases, a case folder, or a folder of them"
_BACKEND_HELP = f"a backend's file, or one of {', '.join(ENGINES)} (default {DEFAULT})"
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
        touchstone check decoder.onnx --shape sequence_length=32 --steps 4
        touchstone check model.pt2 --backend onnxruntime --backend torch_export
        touchstone check model.onnx --inputs in.npz --expected out.npz --json
        touchstone check model.onnx --inputs in.npz --actual from_phone.npz
        touchstone check model.onnx --python app/bin/python --option optimization_level=basic
        touchstone check conformance/ --backend mine.json --gaps mine.toml --jobs 8
        """,
    )
    command.add_argument("model", metavar="MODEL", type=Path, help=_MODEL_HELP)
    _add_inputs(command)
    command.add_argument("--backend", metavar="NAME", action="append", help=_BACKEND_HELP)
    text = "judge these outputs, from anywhere, in the formats of --inputs; no backend runs"
    command.add_argument("--actual", metavar="FILE", action="append", default=[], help=text)
    command.add_argument("--gaps", metavar="FILE", type=Path, help="the backend's known gaps")
    text = "bring that file in line with the results"
    command.add_argument("--update-gaps", action="store_true", help=text)
    text = "how many cases run at once (default 1)"
    command.add_argument("--jobs", metavar="N", type=_count, help=text)
    text = "exit with 1 on a pass that is noted as a weak golden or a self-comparison"
    command.add_argument("--strict", action="store_true", help=text)
    _add_running(command)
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
    command.add_argument("model", metavar="MODEL", type=Path, nargs="?", help=_MODEL_HELP)
    command.add_argument("--out", metavar="DIR", type=Path, help="the folder to write")
    _add_force(command)
    _add_inputs(command)
    command.add_argument(
        "--format",
        choices=("onnx", "npz"),
        default="onnx",
        help="ONNX's test-data layout (the default), or an input and an output npz for each set",
    )
    command.add_argument(
        "--from-backend", metavar="NAME", help="take expected values from this backend"
    )
    _add_running(command)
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
    command.add_argument("model", metavar="MODEL", type=Path, help=_MODEL_HELP)
    _add_inputs(command)
    command.add_argument("--backend", metavar="NAME", default=DEFAULT, help=_BACKEND_HELP)
    command.add_argument("--out", metavar="DIR", type=Path, help="where to write the repro")
    _add_force(command)
    command.add_argument(
        "--anonymize", action="store_true", help="replace weights and names, if the fault survives"
    )
    text = "give the best answer so far after this long (default 300)"
    command.add_argument("--time-limit", metavar="SECONDS", type=_seconds, default=300, help=text)
    _add_running(command)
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
    command.add_argument("original", metavar="ORIGINAL", type=Path, help=text)
    command.add_argument("converted", metavar="CONVERTED", type=Path, help="an .onnx file")
    text = "as --inputs, each of which may also be a folder of input sets"
    command.add_argument("files", metavar="FILE", nargs="*", help=text)
    _add_drawing(command)
    text = "exit with 1 if any output's signal-to-noise ratio is lower"
    command.add_argument("--min-snr", metavar="DB", type=float, help=text)
    text = "exit with 1 if any output's cosine with the original's is lower"
    command.add_argument("--min-cosine", metavar="X", type=float, help=text)
    command.add_argument("--strict", action="store_true", help="exit with 1 if it is noted as weak")
    command.add_argument("--html", metavar="FILE", type=Path, help="write a page on the layers")
    text = "where to write a small pair that is still different"
    command.add_argument("--out", metavar="DIR", type=Path, help=text)
    _add_force(command)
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
    command.add_argument("model", metavar="MODEL", type=Path, nargs="?", help=_MODEL_HELP)
    command.add_argument("--backend", metavar="NAME", default=DEFAULT, help=_BACKEND_HELP)
    text = (
        "try torch's operator table in place of generated graphs, as a .pt2 backend always does; "
        "--case chooses operators"
    )
    command.add_argument("--torch-ops", action="store_true", help=text)
    length = command.add_mutually_exclusive_group()
    length.add_argument("--seconds", metavar="N", type=_seconds, help="how long (default 60)")
    text = "how many trials, for a hunt that comes out the same each time"
    length.add_argument("--count", metavar="N", type=_count, help=text)
    text = "an earlier hunt's folder or file, whose findings are not reported again"
    command.add_argument("--known", metavar="DIR", type=Path, action="append", help=text)
    text = "where to write hunt.json, and a repro for each finding"
    command.add_argument("--out", metavar="DIR", type=Path, required=True, help=text)
    _add_force(command)
    _add_drawing(command)
    _add_running(command, timeout=None)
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
    _add_force(command)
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
    command.add_argument("--min-contexts", metavar="N", type=_count, default=1, help=text)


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


def _add_inputs(command: argparse.ArgumentParser) -> None:
    _add_drawing(command)
    text = "expected values, in place of the oracle's, in the formats of --inputs"
    command.add_argument("--expected", metavar="FILE", action="append", default=[], help=text)
    text = "the {} error allowed where none can be derived, as the oracle refuses the model"
    command.add_argument("--rtol", metavar="X", type=_bound, help=text.format("relative"))
    command.add_argument("--atol", metavar="X", type=_bound, help=text.format("absolute"))


def _add_drawing(command: argparse.ArgumentParser) -> None:
    def repeated(flag: str, metavar: str, text: str) -> None:
        command.add_argument(flag, metavar=metavar, action="append", default=[], help=text)

    repeated("--case", "GLOB", "which cases, where MODEL has several")
    repeated("--inputs", "FILE", f"inputs, in place of drawn ones: {_FILES_HELP}")
    repeated(
        "--shape", "NAME=1x16", "an input's shape or a dimension's size; repeat it for more sets"
    )
    repeated("--range", "NAME=LOW:HIGH", "draw an input from LOW up to, but not including, HIGH")
    command.add_argument("--seed", metavar="N", type=_count, help="for what is drawn (default 0)")
    command.add_argument("--sets", metavar="N", type=_count, help="input sets to draw (default 1)")
    text = "for a decoder with a cache: follow each input set with N decoding steps"
    command.add_argument("--steps", metavar="N", type=_count, help=text)


def _add_running(command: argparse.ArgumentParser, timeout: float | None = 600) -> None:
    text = "an option of the backend; a value is JSON if it parses, and otherwise text"
    command.add_argument(
        "--option", metavar="KEY=VALUE", type=_option, action="append", default=[], help=text
    )
    text = "run the backend in this interpreter's environment, which need not have Touchstone"
    command.add_argument("--python", metavar="PATH", help=text)
    text = "how long a backend may take to start, and over one case (default 600)"
    if not timeout:
        text = (
            "how long a trial may take (default 10 for a graph, 60 for the export of a torch "
            "operator, and otherwise 600; a compiler gets more)"
        )
    command.add_argument("--timeout", metavar="SECONDS", type=_seconds, default=timeout, help=text)


def _add_force(command: argparse.ArgumentParser) -> None:
    text = "also replace files that Touchstone did not write, or that have changed since"
    command.add_argument("--force", action="store_true", help=text)


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--json", action="store_true", help="print one JSON document, nothing else"
    )


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        return key, value


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, zero or more")
    return int(text)


def _bound(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number, zero or more")
    return float(text)


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above zero")
    return float(text)
