"""The tract child."""

import os

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    os.environ["RUST_BACKTRACE"] = "0"  # Else every message ends with some thirty frames.
    try:
        import tract
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.runtimes.tract import model

    return child.Engine(model.run, {"tract": tract.version()}, built_in="tract")


if __name__ == "__main__":
    child.serve(load)
