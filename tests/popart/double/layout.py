"""Lays out the test double like an unpacked Poplar SDK. It is for tests, and never a backend."""

import shutil
from pathlib import Path

_SOURCES = Path(__file__).parent

_POPLAR_ENABLE = """
if [ -z "${POPLAR_SDK_ENABLED+x}" ]; then
  root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
  export PATH=$root/bin:$PATH OPAL_PREFIX=$root POPLAR_SDK_ENABLED=$root
  export LD_LIBRARY_PATH=$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export PYTHONPATH=$root/python:$root/lib/python${PYTHONPATH:+:$PYTHONPATH}
else
  echo "An SDK is enabled already."
fi
"""
_POPART_ENABLE = """
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export LD_LIBRARY_PATH=$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$root/python:$PYTHONPATH
"""


def install(folder, python="3.8", version="3.4.0"):
    """Gives the root of the SDK that it makes in `folder`, over any that is there."""
    root = folder / "poplar_sdk-test_double"
    for part, script in (("poplar", _POPLAR_ENABLE), ("popart", _POPART_ENABLE)):
        (root / f"{part}-test_double/lib").mkdir(parents=True, exist_ok=True)
        (root / f"{part}-test_double/lib/lib{part}.so").touch()
        (root / f"{part}-test_double/enable.sh").write_text(script)
    modules = root / "popart-test_double/python"
    (modules / "popart").mkdir(parents=True, exist_ok=True)
    for name in ("popart_core.py", "double_debug.py", "double_model.py", "double_refusals.py"):
        shutil.copyfile(_SOURCES / name, modules / name)
    package = (_SOURCES / "package.py").read_text()
    filled = package.replace("@PYTHON@", python).replace("@VERSION@", version)
    (modules / "popart/__init__.py").write_text(filled)
    return root
