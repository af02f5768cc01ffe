"""Starts the PopART child outside Bazel, on a Python that the user has for the SDK."""

import json
import os
import shutil
from pathlib import Path
from typing import NoReturn

import touchstone
from touchstone.runtimes.errors import Unavailable
from touchstone.runtimes.popart import sdk

# The SDK's Python gets only Touchstone, since the libraries beside it are for another Python.
_GUEST = Path(touchstone.__file__).parent / "runtimes/guest/touchstone.py"
_MAIN = "touchstone.runtimes.popart.main"


def become_child() -> NoReturn:
    """Replaces this process, since the loader reads LD_LIBRARY_PATH only at a start."""
    root = _sdk_root()
    try:
        variables, python_folders = sdk.find(root).enable(os.environ)
    except sdk.NotAnSdk as error:
        raise Unavailable(f"POPLAR_SDK={root} is not an unpacked Poplar SDK: {error}") from error
    wanted = os.environ.get("POPART_PYTHON") or "python3.8"
    if not (python := shutil.which(wanted)):
        raise Unavailable(f"{wanted} was not found; set POPART_PYTHON to a Python 3.8 with numpy")
    os.execve(python, [python, "-B", str(_GUEST), _MAIN, *python_folders], variables)


def _sdk_root() -> Path:
    if given := os.environ.get("POPLAR_SDK"):
        return Path(given).expanduser().absolute()
    if enabled := os.environ.get("POPLAR_SDK_ENABLED"):
        return Path(enabled).parent
    raise Unavailable("PopART needs Graphcore's Poplar SDK; set POPLAR_SDK to its unpacked folder")


if __name__ == "__main__":
    try:
        become_child()
    except (Unavailable, OSError) as error:
        print(json.dumps({"verdict": "unavailable", "message": str(error)}))
