"""The `touchstone` command. Each subcommand's module is imported only when it runs."""

import importlib
import os
import signal
import sys

from touchstone.cases.errors import InputError
from touchstone.cli import arguments

_BAD_INPUT = 2


def main(argv: list[str]) -> int:
    args = arguments.parser().parse_args(argv)
    try:
        status: int = importlib.import_module(f"touchstone.cli.{args.module}").run(args)
    except (InputError, OSError) as error:
        print(f"touchstone: {error}", file=sys.stderr)
        return _BAD_INPUT
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "onnxscript", "onnx_ir"):
            raise
        print(f"touchstone: {error}; install Touchstone with its torch extra", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("\ntouchstone: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return status


def run() -> None:
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As under Bazel, for the same last bits.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    sys.exit(main(sys.argv[1:]))


if __name__ == "__main__":
    run()
