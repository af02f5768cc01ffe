"""Groups layers by the torch modules that they came from, such as `encoder.layer.1.attention`."""

import itertools
from collections.abc import Sequence


def common(paths: Sequence[str]) -> str:
    """The innermost module that holds them all."""
    levels = zip(*(path.split(".") for path in paths), strict=False)
    return ".".join(names[0] for names in itertools.takewhile(lambda x: len({*x}) == 1, levels))


def children(paths: Sequence[str]) -> list[str]:
    """Each path, cut just below the module that holds them all."""
    depth = len([*filter(None, common(paths).split("."))]) + 1
    return [".".join(path.split(".")[:depth]) for path in paths]


def runs(paths: Sequence[str]) -> list[list[int]]:
    """The positions of the paths, in runs that each lie in one of those `children`."""
    names = children(paths)
    return [list(run) for _, run in itertools.groupby(range(len(paths)), names.__getitem__)]
