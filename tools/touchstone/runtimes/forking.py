"""Makes a warm process cheap to fork. Most of a small case's time is page faults."""

import ctypes
import gc
from pathlib import Path

_MADV_COLLAPSE = 25
_LARGEST_MAPPING = 128 << 20  # Collapsing reads all of one, and a huge library is mostly unused.


def prepare() -> None:
    gc.freeze()  # Else a fork's first collection copies every page of the heap.
    _use_huge_pages()


def _use_huge_pages() -> None:
    """A fork copies the heap's page tables, and faults the engine's code in again, page by page.

    This is only advice. A kernel that cannot follow it, as before Linux 6.1, changes nothing.
    """
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    for mapping in Path("/proc/self/maps").read_bytes().splitlines():
        start, end = (int(address, 16) for address in mapping.split()[0].split(b"-"))
        if end - start <= _LARGEST_MAPPING:
            madvise(start, end - start, _MADV_COLLAPSE)
