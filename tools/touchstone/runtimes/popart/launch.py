"""Starts the PopART child outside Bazel, on a Python that the user has for the SDK."""

import json
import os
import shutil
from pathlib import Path
from typing import NoReturn

import touchstone
from touchstone.runtimes.errors import Unavailable
from touchstone.runtimes.popart import sdk

# That Python gets our package alone: the libraries beside it were built for this one.
_START = """
import runpy, sys, types
sys.modules["touchstone"] = package = types.ModuleType("touchstone")
package.__path__ = [sys.argv.pop(1)]
del sys.path[0]
try:
    import numpy
except ImportError as error:
    import json
    message = "%s needs numpy 1.22 to run PopART: %s" % (sys.executable, error)
    sys.exit(print(json.dumps({"verdict": "unavailable", "message": message})))
runpy.run_module("touchstone.runtimes.popart.main", run_name="__main__")
"""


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
    package = str(Path(touchstone.__file__).parent)
    os.execve(python, [python, "-B", "-c", _START, package, *python_folders], variables)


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
