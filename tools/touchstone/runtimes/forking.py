"""Runs work in a fork of a warm process: for runtimes, and for Bazel's workers.

A fork starts warm, sees nothing that an earlier one left, and takes nothing with it when it
crashes. Most of a small case's time is page faults. This needs only the library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_MADV_COLLAPSE = 25
_LARGEST_MAPPING = 128 << 20  # Huge pages load a whole mapping, and most of a huge one is unused.
_RUNS_PER_FORK = 1000
_THREADS, _MAPPINGS = Path("/proc/self/task"), Path("/proc/self/maps")
_FORK_SAFE_THREADS = ("jemalloc_bg_thd",)  # A fork does without them.


class ForkDied(Exception):
    """A fork ended before it had answered. The message says how."""


def run(work: Callable[[], str]) -> str:
    """What `work` gives in a fork of this process. Raises Died."""
    with tempfile.TemporaryFile() as answer:
        if (pid := _fork()) == 0:
            status = 1
            try:
                answer.write(work().encode(errors="backslashreplace") + b"\n")
                answer.flush()
                status = 0
            except OSError:  # The log must show a full disk, so that no backend is blamed.
                traceback.print_exc()
            finally:
                os._exit(status)
        _, status = os.waitpid(pid, 0)
        answer.seek(0)
        if status == 0 and (text := answer.read()):  # A native library may exit with 0 too.
            return text[:-1].decode()
    raise _death(status)


class ReusedFork:
    """One fork for many pieces of work, where to be quick matters more than to start clean.

    The fork is replaced when it dies, and every so often in case it leaks. Each piece of work, and
    each answer, is one line.
    """

    def __init__(self, work: Callable[[bytes], str]) -> None:
        self._work = work
        self._runs_left = 0

    def run(self, line: bytes) -> str:
        """Raises Died."""
        if not self._runs_left:
            self._start()
        self._runs_left -= 1
        answer = b""
        with contextlib.suppress(OSError):
            self._channel.write(line)
            self._channel.flush()
            answer = self._channel.readline()
        if not answer.endswith(b"\n"):
            raise _death(self._stop())
        if not self._runs_left:
            self._stop()
        return answer[:-1].decode()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._pid, self._runs_left = os.fork(), _RUNS_PER_FORK
        (theirs if self._pid else ours).close()
        with ours if self._pid else theirs as end:
            self._channel = end.makefile("rwb")
        if not self._pid:
            try:
                for line in self._channel:
                    self._channel.write(self._work(line).encode() + b"\n")
                    self._channel.flush()
            finally:
                os._exit(1)

    def _stop(self) -> int:
        self._runs_left = 0
        with contextlib.suppress(OSError):
            self._channel.close()
        return os.waitpid(self._pid, 0)[1]


def _death(status: int) -> ForkDied:
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return ForkDied(describe_exit(code))


def describe_exit(status: int) -> str:
    """How a process ended, given its return code as `subprocess` has it."""
    if status >= 0:
        return f"exited with status {status}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def obstacle() -> str:
    """Why this process cannot safely fork, as words that follow its name. It is empty if it can."""
    # Python's docs of `multiprocessing` call a fork unsafe on macOS, whose libraries start threads.
    if sys.platform == "darwin" or not _THREADS.is_dir():
        return "cannot safely fork on this system"
    if not _count_other_threads():
        return ""
    # Some pools, such as OpenBLAS's, stop for a fork and come back. qemu starts its thread anew.
    in_fork = int(run(lambda: str(_count_other_threads())))
    return "has threads" if _count_other_threads() > in_fork else ""


def prepare(*, huge_pages: bool = True) -> None:
    """Makes this process cheap to fork, once it is warm."""
    gc.freeze()  # Else a fork's first collection copies every page of the heap.
    if huge_pages and _MAPPINGS.exists():
        _use_huge_pages()


def _count_other_threads() -> int:
    """The threads that a fork might wait for, or whose locks it might find held."""
    names = []
    for task in _THREADS.iterdir():
        with contextlib.suppress(OSError):  # The thread may have just ended.
            if task.name != str(os.getpid()):
                names.append((task / "comm").read_text(errors="replace").strip())
    return sum(name not in _FORK_SAFE_THREADS for name in names)


def _fork() -> int:
    """`os.fork`, for a parent that will only wait: the fork starts on the core that it frees.

    Linux would take the parent for busy, and queue the fork behind another test.
    """
    if not hasattr(os, "sched_getaffinity"):
        return os.fork()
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
    for mapping in _MAPPINGS.read_bytes().splitlines():
        start, end = (int(address, 16) for address in mapping.split()[0].split(b"-"))
        if end - start <= _LARGEST_MAPPING:
            madvise(start, end - start, _MADV_COLLAPSE)
