"""The OpenVINO child."""

import sys

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    # Importing OpenVINO would send a telemetry event, and older releases of openvino_telemetry have
    # no switch. If that package cannot be imported, OpenVINO uses a stub.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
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
