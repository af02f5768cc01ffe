"""A float64 twin for the memory of each float tensor."""

import weakref

import torch


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


class Shadows:
    """Twins are kept by storage, so views and in-place writes alias as the real tensors do."""

    def __init__(self) -> None:
        self._twins: weakref.WeakKeyDictionary[
            torch.UntypedStorage, tuple[torch.dtype, torch.Tensor]
        ] = weakref.WeakKeyDictionary()

    def read(self, real: torch.Tensor) -> torch.Tensor:
        """A view of the twin of `real`, which is made from its values the first time."""
        return self._view(real, keep_values=True) if is_inexact(real.dtype) else real

    def write(self, real: torch.Tensor, wide: torch.Tensor) -> None:
        """Sets the twin, and `real` as nearly as it can be, for code that reads it directly."""
        if is_inexact(real.dtype):
            whole = real.nbytes == real.untyped_storage().nbytes()
            self._view(real, keep_values=not whole).copy_(wide)
        else:
            self.forget(real.untyped_storage())
        real.copy_(wide)

    def forget(self, storage: torch.UntypedStorage) -> None:
        self._twins.pop(storage, None)

    def _view(self, real: torch.Tensor, keep_values: bool) -> torch.Tensor:
        storage = real.untyped_storage()
        part = real.dtype.to_real()
        length = storage.nbytes() // part.itemsize
        known_part, twin = self._twins.get(storage, (None, None))
        if twin is None or known_part != part or len(twin) != length:
            twin = torch.empty(length, dtype=torch.float64)
            if keep_values:
                twin.copy_(torch.empty(0, dtype=part).set_(storage, 0, (length,), (1,)))
            self._twins[storage] = (part, twin)
        if real.is_complex():
            twin = twin.view(torch.complex128)
        view = twin.as_strided(real.shape, real.stride(), real.storage_offset())
        if real.is_neg():
            view = torch._neg_view(view)
        return view.conj() if real.is_conj() else view
