"""The OpenVINO child."""

import os

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Else the import itself sends an event.
    try:
        import openvino
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.runtimes.openvino import model

    model.warm_up()
    return child.Engine(
        model.run, {"openvino": openvino.__version__.partition("-")[0]}, built_in="openvino"
    )


if __name__ == "__main__":
    child.serve(load)
