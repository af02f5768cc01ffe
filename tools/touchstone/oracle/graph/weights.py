"""A model's large constants, and what is worked out from them alone."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


def once_per_weights(function: Callable[P, T]) -> Callable[P, T]:
    """Keeps a pure function's result for as long as the constant arrays that it was given live.

    Constants are the arrays that cannot be written to. Other arguments must be hashable, and the
    result must be no view of an argument, which would keep it alive.
    """
    results: dict[Any, T] = {}
    lock = threading.RLock()

    @functools.wraps(function)
    def remembering(*args: P.args, **kwargs: P.kwargs) -> T:
        given: tuple[Any, ...] = (*args, *kwargs.values())
        arrays = [x for x in given if isinstance(x, np.ndarray)]
        if not arrays or any(x.flags.writeable for x in arrays):
            return function(*args, **kwargs)
        key = (*kwargs, *((id(x),) if isinstance(x, np.ndarray) else x for x in given))
        with lock:
            if key not in results:
                results[key] = function(*args, **kwargs)
                for array in arrays:
                    weakref.finalize(array, results.pop, key, None).atexit = False
            return results[key]

    return remembering
