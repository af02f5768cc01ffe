"""A child process that takes and gives lines, and never outlives this one."""

import contextlib
import dataclasses
import os
import select
import signal
import subprocess
import threading
import time
import weakref
from collections.abc import Mapping, Sequence

from touchstone.cases.verdict import Verdict
from touchstone.runtimes import forking

_MAX_LINE_BYTES = 256 << 20
_LOG_TAIL_BYTES = 4000
_PIPE_BYTES = 1 << 20  # The most that a pipe can hold.
_LONGEST_POLL = 3600.0  # In milliseconds, it must fit a C int.
# A shell that kills the child's process group when its own input closes, as the harness dies.
# Linux's own signal for a parent's death would come as soon as the starting thread ended.
_WATCHDOG = ("/bin/sh", "-c", 'read -r _; kill -9 "-$0"')


@dataclasses.dataclass
class ConnectionLost(Exception):
    """No line came, and the connection has been closed."""

    verdict: Verdict
    message: str


class Connection:
    """The pipes to a child process, which ends with `close` or when this object is collected.

    In a fork of this process, the connection is closed.
    """

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Raises OSError if the command cannot be run."""
        self._log = b""
        self._processes: list[subprocess.Popen[bytes]] = []
        self._end = weakref.finalize(self, _end, self._processes, os.getpid())
        with _STARTING:
            _CONNECTIONS.add(self)
            self._child = self._start(command, env, subprocess.PIPE)
            self._start((*_WATCHDOG, str(self._child.pid)), None, subprocess.DEVNULL)
        assert self._child.stderr
        os.set_blocking(self._child.stderr.fileno(), False)

    @property
    def is_closed(self) -> bool:
        return not self._end.alive

    @property
    def has_died(self) -> bool:
        return self._child.poll() is not None

    def exchange(self, request: bytes, timeout: float, lines: int = 1) -> bytes:
        """Writes `request` and reads lines, each by a deadline: either could block for ever."""
        assert self._child.stdin and self._child.stdout and self._child.stderr
        writer, reader = self._child.stdin.fileno(), self._child.stdout.fileno()
        deadline = time.monotonic() + timeout
        unsent, line = memoryview(request), bytearray()
        pipes = select.poll()  # `select` fails in a program that has a thousand files open.
        pipes.register(reader, select.POLLIN)
        pipes.register(log := self._child.stderr.fileno(), select.POLLIN)
        if unsent:
            pipes.register(writer, select.POLLOUT)
        while lines > 0 or not line.endswith(b"\n"):
            if (left := deadline - time.monotonic()) <= 0:
                self.close()
                raise ConnectionLost(Verdict.TIMEOUT, f"no answer in {timeout:g} s")
            ready = dict(pipes.poll(1000 * min(left, _LONGEST_POLL)))
            if log in ready and not self._read_log():
                pipes.unregister(log)  # The child has closed its standard error.
            if reader in ready:
                if not (piece := os.read(reader, 1 << 16)):
                    status = self.close(grace=1)
                    raise ConnectionLost(
                        Verdict.CRASH, f"the runtime {forking.describe_exit(status)}"
                    )
                line += piece
                if ended := piece.count(b"\n"):
                    lines, deadline = lines - ended, time.monotonic() + timeout
                if len(line) > _MAX_LINE_BYTES:
                    self.close()
                    raise ConnectionLost(
                        Verdict.ERROR, f"the runtime wrote a line of {len(line)} bytes"
                    )
            elif writer in ready:
                try:
                    unsent = unsent[os.write(writer, unsent[: select.PIPE_BUF]) :]
                except BrokenPipeError:
                    unsent = unsent[:0]  # The child has died, as the next read will show.
                if not unsent:
                    pipes.unregister(writer)
        return bytes(line)

    def take_log(self) -> str:
        """The end of what the child has logged since the last call."""
        self._read_log()
        log, self._log = self._log, b""
        return log.decode(errors="replace").strip()

    def interrupt(self) -> None:
        """From another thread: makes an exchange end, as if the child had crashed."""
        if not (self.is_closed or self.has_died):
            kill_group(self._child)

    def close(self, grace: float = 0) -> int:
        """Ends the child and all that it started, and gives its return code."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(grace)
            self._read_log()
        finally:
            if self._end.detach():  # Late in Python's exit, calling a finalizer does nothing.
                _end(self._processes, os.getpid())
        return self._child.returncode

    def _start(
        self, command: Sequence[str], env: Mapping[str, str] | None, output: int
    ) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            bufsize=0,
            env=env,
            start_new_session=True,  # Its own children can be killed with it, and Ctrl-C spares it.
        )
        self._processes.append(process)
        return process

    def _read_log(self) -> bool:
        """Empties the child's standard error, and keeps the end. Says whether there was any."""
        log = self._child.stderr
        piece = log and not log.closed and log.read(_PIPE_BYTES)
        self._log = (self._log + (piece or b""))[-_LOG_TAIL_BYTES:]
        return bool(piece)

    def _disown(self) -> None:
        """Closes a fork's copies of the pipes, which would keep the child alive and steal lines."""
        self._end.detach()
        _release_in_fork(self._processes)


def kill_group(leader: subprocess.Popen[bytes]) -> None:
    """Kills a process that has a session of its own, and all that it started."""
    # macOS denies permission if all of the group have exited, and one is not yet waited for.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)


def _end(processes: Sequence[subprocess.Popen[bytes]], owner: int) -> None:
    if os.getpid() != owner:  # A fork collects other threads' locals before its hooks run.
        _release_in_fork(processes)
        return
    for process in processes:
        kill_group(process)
    for process in processes:
        _close_pipes(process)
        process.wait()


def _release_in_fork(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.returncode = 0  # Only the parent can wait for the process.
        _close_pipes(process)


def _close_pipes(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
        pipe.close()


def _after_fork() -> None:
    _STARTING.release()
    for connection in _CONNECTIONS:
        connection._disown()


_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()
_STARTING = threading.RLock()  # A fork waits for this, so it knows every pipe that it inherits.
os.register_at_fork(
    before=_STARTING.acquire, after_in_parent=_STARTING.release, after_in_child=_after_fork
)
