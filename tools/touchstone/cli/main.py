"""The `touchstone` command. Each subcommand's module is imported only when it runs."""

import ctypes
import importlib
import json
import os
import platform
import re
import signal
import sys

from touchstone.cases.errors import InputError, missing_extra
from touchstone.cases.io import files
from touchstone.cli import arguments, console

# How torch, protobuf, the loader and Python's threads say that memory ran out.
_NO_MEMORY = re.compile(
    r"allocate memory|bad_alloc|out of memory|failed to map segment|can't start new thread", re.I
)
# By their numbers in malloc.h: M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX.
_MALLOC_OPTIONS = {-1: 2**30, -4: 0, -8: 1}


def main(argv: list[str]) -> int:
    args = arguments.parser().parse_args(argv)
    try:
        status: int = importlib.import_module(f"touchstone.cli.{args.module}").run(args)
    except KeyboardInterrupt:
        print("\ntouchstone: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if not (problem := _for_the_user(error)):
            raise
        print(f"touchstone: {problem}", file=sys.stderr)
        if getattr(args, "json", False):
            print(json.dumps({"error": problem}, indent=2))
        return console.BAD_INPUT
    return status


def _for_the_user(error: Exception) -> str | None:
    """What to say of an error that is no fault of ours, and so needs no traceback."""
    if isinstance(error, InputError):
        return str(error)
    if (no_space := files.lack_of_space(str(error))) or isinstance(error, OSError):
        return no_space or str(error)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        detail = f" ({error})" if str(error) else ""
        return f"out of memory{detail}; use smaller inputs, or a machine with more"
    return missing_extra(error)


def _reuse_memory() -> None:
    """Has glibc keep what large tensors free. Getting it anew takes a third of a large check."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def run() -> None:
    _reuse_memory()
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))


if __name__ == "__main__":
    run()
