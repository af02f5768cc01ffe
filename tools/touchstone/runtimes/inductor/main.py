"""The Inductor child."""

import os

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # A pool of workers would not survive a fork.
    try:
        import torch
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.runtimes.inductor import program

    versions = {"torch": torch.__version__, "C++": program.compiler_version()}
    program.warm_up()
    return child.Engine(program.run, versions, built_in="inductor", gives_writes=True)


if __name__ == "__main__":
    child.serve(load)
