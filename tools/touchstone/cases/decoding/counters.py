"""A decoder's inputs that follow from its tokens' number: masks, positions, lengths and flags."""

import numpy as np

from touchstone.cases.decoding.decoder import Decoder, Role
from touchstone.cases.errors import InputError
from touchstone.cases.signature import Port
from touchstone.numerics.values import Tensor, is_float

# What an additive mask hides with. Every float type holds it, and no score makes up for it.
_HIDDEN = -1e4


def values(decoder: Decoder, visible: Tensor, new: int, width: int) -> dict[str, Tensor]:
    """Each of them, by name.

    Args:
        visible: For each row and each token so far, whether it is no padding.
        new: How many of those tokens, at the end, are not yet in the cache.
        width: The mask's, which is more than the tokens if the cache is a buffer.
    """
    roles = ((port, decoder.roles.get(port.name)) for port in decoder.inputs)
    return {port.name: _value(port, role, visible, new, width) for port, role in roles if role}


def _value(port: Port, role: Role, visible: Tensor, new: int, width: int) -> Tensor:
    batch, total = visible.shape
    rank = len(port.shape or ())
    places = np.arange(total - new, total)
    match role:
        case Role.MASK:
            value = _mask(port, visible, places, width)
        case Role.POSITIONS:
            value = np.maximum(visible.cumsum(1) - 1, 0)[:, total - new :]
            value = value if rank > 1 else value[0]
        case Role.PLACES:
            value = places if rank < 2 else np.tile(places, (batch, 1))
        case Role.LAST_PLACE:
            value = (visible.sum(1) - 1).reshape(-1, *[1] * (rank - 1))
        case Role.TOTAL_LENGTH:
            value = np.array(total)
        case Role.PAST_LENGTH:
            value = np.array(total - new)
        case Role.USES_CACHE:
            value = np.array(total > new)
    return _fitted(value, port)


def _mask(port: Port, visible: Tensor, places: Tensor, width: int) -> Tensor:
    """With more than two axes, it is causal too; and if it is then of floats, it is added."""
    mask = np.pad(visible, [(0, 0), (0, max(width - visible.shape[1], 0))])
    if (rank := len(port.shape or ())) <= 2:
        return mask
    causal = mask[:, None] & (np.arange(mask.shape[1]) <= places[:, None])
    causal = np.expand_dims(causal, tuple(range(1, rank - 2)))
    is_added = port.dtype is not None and is_float(port.dtype)
    return np.where(causal, 0, _HIDDEN) if is_added else causal


def _fitted(value: Tensor, port: Port) -> Tensor:
    """In the port's type and rank. Where that holds one position, it is the first."""
    declared = port.shape or ()
    value = value[(0,) * max(value.ndim - len(declared), 0)]
    value = np.array(value, port.dtype, ndmin=len(declared))
    if declared[-1:] == (1,):
        value = value[..., :1]
    sizes = zip(declared, value.shape, strict=True)
    try:
        return np.broadcast_to(value, [d if isinstance(d, int) else n for d, n in sizes]).copy()
    except ValueError as error:
        raise InputError(
            f"input {port.name!r} is {port}, but the tokens and the cache ask for "
            f"{list(value.shape)}"
        ) from error
