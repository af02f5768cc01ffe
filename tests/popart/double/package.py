"""The `popart` package of the test double. It is not PopART, and proves nothing about PopART."""

import os
import sys
from pathlib import Path

if "onnx" in sys.modules:
    raise ImportError("popart must be imported before onnx")

__version__ = "@VERSION@"

if "{}.{}".format(*sys.version_info) != "@PYTHON@":
    raise RuntimeError("this test double is for Python @PYTHON@")


def _check_environment():
    """The loader sees only the variables that the process started with."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    start = dict(entry.partition("=")[::2] for entry in entries)
    poplar = start.get("POPLAR_SDK_ENABLED", "")
    for library in ("libpoplar.so", "libpopart.so"):
        if not any(Path(f, library).exists() for f in start.get("LD_LIBRARY_PATH", "").split(":")):
            raise ImportError(f"{library}: cannot open shared object file")
    if start.get("OPAL_PREFIX") != poplar or f"{poplar}/bin" not in start["PATH"].split(":"):
        raise ImportError("Poplar's enable.sh has not been sourced")


_check_environment()

from popart_core import *  # noqa: E402, F403


def versionString():
    return f"{__version__} (test double)"
