"""The IREE child."""

from importlib import metadata

from touchstone.runtimes import child
from touchstone.runtimes.errors import Unavailable


def load() -> child.Engine:
    try:
        import iree.compiler
        import iree.runtime  # noqa: F401
        import onnx  # noqa: F401
    except ImportError as error:
        raise Unavailable(str(error)) from error

    from touchstone.runtimes.iree import module

    packages = ("iree-base-compiler", "iree-base-runtime")
    return child.Engine(
        module.run, {name: metadata.version(name) for name in packages}, built_in="iree"
    )


if __name__ == "__main__":
    child.serve(load)
