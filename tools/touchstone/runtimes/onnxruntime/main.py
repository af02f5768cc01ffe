"""The onnxruntime child."""

import os

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and read at import.
    try:
        import onnxruntime
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.runtimes.onnxruntime import session

    session.warm_up()
    return child.Engine(session.run, {"onnxruntime": onnxruntime.__version__})


if __name__ == "__main__":
    child.serve(load)
