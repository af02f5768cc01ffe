"""The ExecuTorch child."""

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    try:
        import torch
        from executorch import version
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.runtimes.executorch import program

    program.warm_up()
    return child.Engine(
        program.run,
        {"executorch": version.__version__, "torch": torch.__version__},
        built_in="executorch",
        gives_writes=True,
    )


if __name__ == "__main__":
    child.serve(load)
