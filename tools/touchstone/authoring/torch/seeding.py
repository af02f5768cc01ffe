"""Random tensors that are the same on every CPU. torch's own change with its vector level."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

_UNIFORM = {"rand", "rand_like", "uniform_"}
_NORMAL = {"randn", "randn_like", "normal_"}


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    torch.default_generator.manual_seed(seed)  # Integer draws do not depend on the CPU.
    with _DrawFromNumpy(np.random.default_rng(seed)):
        yield


class _DrawFromNumpy(TorchDispatchMode):
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._rng = rng

    def __torch_dispatch__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in _UNIFORM | _NORMAL and result.is_floating_point() and not result.is_meta:
            given = list(args[1:3]) if name.endswith("_") else []  # Bounds, or mean and deviation.
            first, second = given + [0, 1][len(given) :]
            draw = self._rng.uniform if name in _UNIFORM else self._rng.normal
            result.copy_(torch.from_numpy(draw(first, second, tuple(result.shape))))
        return result
