"""The PopART child, on the SDK's Python 3.8. Its arguments are the SDK's Python folders."""

import os
import sys

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable
from touchstone.runtimes.popart import sdk

_PARTS_OF_POPART = ("InferenceSession", "DeviceManager", "versionString")


def load() -> child.Engine:
    sys.path[:0] = sys.argv[1:]
    for name in ("POPART_CACHE_DIR", "POPXL_CACHE_DIR"):  # A cached engine tests no compiler.
        os.environ.pop(name, None)
    try:
        import popart
    except (ImportError, RuntimeError) as error:  # PopART raises RuntimeError on the wrong Python.
        raise Unavailable(f"{sys.executable} cannot import the SDK's PopART: {error}") from error
    if "popart_core" not in sys.modules or not all(hasattr(popart, n) for n in _PARTS_OF_POPART):
        raise Unavailable(f"{popart.__file__} is not Graphcore's PopART. {sdk.UNRELATED}")

    from touchstone.runtimes.popart import session

    return child.Engine(session.run, {"popart": popart.versionString()})


if __name__ == "__main__":
    child.serve(load)
