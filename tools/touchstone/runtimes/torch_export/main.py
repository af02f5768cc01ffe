"""The child that runs `torch.export` programs."""

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    try:
        import torch
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.runtimes.torch_export import program

    program.warm_up()
    return child.Engine(program.run, {"torch": torch.__version__}, gives_writes=True)


if __name__ == "__main__":
    child.serve(load)
