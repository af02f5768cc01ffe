"""Runs users' sources and modules without leaving a mark on the program around us."""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

# Torch's exporters and settings are the whole process's, so one thread uses them at a time.
_lock = threading.RLock()


class IsolatedGenerators:
    """Gives its blocks their own state of the global generators, kept from one to the next."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        with _lock:
            theirs = _states()
            _restore(self._states)
            try:
                yield
            finally:
                self._states = _states()
                _restore(theirs)


def _states() -> dict[str, Any]:
    states = {"python": random.getstate(), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        return states | {"torch": torch.get_rng_state()}
    return states


def _restore(states: dict[str, Any]) -> None:
    if states:
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
    if "torch" in states:
        sys.modules["torch"].set_rng_state(states["torch"])
    elif states and "torch" in sys.modules:  # The block imported torch, so reseed it at random.
        sys.modules["torch"].default_generator.seed()
