"""Makes a warm process cheap to fork. Most of a small case's time is page faults."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_MADV_COLLAPSE = 25
_LARGEST_MAPPING = 128 << 20  # Collapsing reads all of one, and a huge library is mostly unused.


def prepare() -> None:
    gc.freeze()  # Else a fork's first collection copies every page of the heap.
    _use_huge_pages()


def fork() -> int:
    """`os.fork`, for a parent that will only wait: the fork starts on the core that it frees.

    Linux would take the parent for busy, and queue the fork behind another test.
    """
    allowed = os.sched_getaffinity(0)
    _run_on({_LIBC.sched_getcpu()} & allowed)
    try:
        return os.fork()
    finally:
        _run_on(allowed)


def _run_on(cores: set[int]) -> None:
    with contextlib.suppress(OSError):  # A sandbox may forbid it, which costs only time.
        os.sched_setaffinity(0, cores)


def _use_huge_pages() -> None:
    """A fork copies the heap's page tables, and faults the engine's code in again, page by page.

    This is only advice. A kernel that cannot follow it, as before Linux 6.1, changes nothing.
    """
    madvise = _LIBC.madvise
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    for mapping in Path("/proc/self/maps").read_bytes().splitlines():
        start, end = (int(address, 16) for address in mapping.split()[0].split(b"-"))
        if end - start <= _LARGEST_MAPPING:
            madvise(start, end - start, _MADV_COLLAPSE)
