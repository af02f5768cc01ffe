"""Lends Touchstone to another Python, of 3.8 or later, without the libraries installed beside it.

With this folder on its path, that Python imports this file as the package. Run as a script, this
runs the runtime whose module is its first argument.
"""

import json
import runpy
import sys
from pathlib import Path

__path__ = [str(Path(__file__).absolute().parents[2])]

if __name__ == "__main__":
    try:
        import numpy  # noqa: F401
    except ImportError as error:
        message = f"{sys.executable} needs numpy: {error}"
        print(json.dumps({"verdict": "unavailable", "message": message}))
    else:
        runpy.run_module(sys.argv.pop(1), run_name="__main__")
