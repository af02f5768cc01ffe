"""The harness's side of the protocol: a child process that is replaced when it dies or hangs."""

import contextlib
import dataclasses
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from touchstone.cases.values import Values
from touchstone.cases.verdict import Verdict
from touchstone.runtimes import child, protocol
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.description import Description

DEFAULT_TIMEOUT = 60.0
PATIENT_START = 300.0  # Importing a large engine on a busy machine is no fault of a case.
_SHORTEST_START = 5.0
_MAX_LINE_BYTES = 256 << 20
_LOG_TAIL_BYTES = 4000
_PIPE_BYTES = 1 << 20  # The most that a pipe can hold.
_FIRST_IR = 3  # Of any release of ONNX.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, OSError)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# Its input closes when the harness dies, however that comes about. It then kills a process group.
_GUARD = ("/bin/sh", "-c", 'read -r _; kill -9 "-$0"')


@dataclasses.dataclass
class RunFailed(Exception):
    """The runtime gave no outputs.

    Attributes:
        log: The end of what it printed.
        accepts: See `errors.TooNew`.
    """

    verdict: Verdict
    message: str
    log: str = ""
    accepts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.verdict}: {self.message}"


class PartialRun(list[Values]):
    """The output sets of a model of which something else ran a part. `detail` says how much."""

    def __init__(self, output_sets: Sequence[Values], detail: str) -> None:
        super().__init__(output_sets)
        self.detail = detail


class Process:
    """Runs models on one backend, within a `with` block.

    `timeout` is in seconds, for each run. Unless `start_timeout` is given, it holds for the first
    start too, though that always gets a few seconds.
    """

    def __init__(
        self, backend: Backend, timeout: float = DEFAULT_TIMEOUT, start_timeout: float | None = None
    ) -> None:
        self.backend = backend
        self.timeout = timeout
        self.versions: Mapping[str, str] = {}
        self._start_timeout = start_timeout or max(timeout, _SHORTEST_START)
        self._child: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._log = b""
        self._greeted = False
        self._cannot_start: RunFailed | None = None

    def __enter__(self) -> Self:
        self._launch()  # The engine loads while the caller prepares its first case.
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    @property
    def description(self) -> Description:
        """Of its engine. Since the greeting tells which that is, this waits for the first."""
        if not self.versions:
            with contextlib.suppress(RunFailed):
                self.wait_until_ready()
        return self.backend.describe(self.versions)

    def wait_until_ready(self) -> None:
        """Raises RunFailed if the engine is unavailable or does not start."""
        if not self._child and not self._cannot_start:
            self._launch()
        if not self._greeted and not self._cannot_start:
            try:
                self._greet()
            except RunFailed as failure:
                if failure.verdict is Verdict.TIMEOUT:
                    failure.message = f"the backend did not start in {self._start_timeout:g} s"
                elif failure.verdict is not Verdict.UNAVAILABLE:
                    failure.verdict = Verdict.ERROR
                    failure.message = f"the backend did not start: {failure.message}"
                self._cannot_start = failure
        if self._cannot_start:
            raise dataclasses.replace(self._cannot_start)

    def run(
        self,
        model: Path,
        input_sets: Sequence[Values],
        output_names: Sequence[str],
        options: Mapping[str, Any] | None = None,
    ) -> list[Values]:
        """The outputs for each input set, with `options` laid over the backend's own."""
        self.wait_until_ready()
        self._read_log()
        self._log = b""
        with tempfile.TemporaryDirectory(prefix="touchstone-") as directory:
            request = {
                "model": str(_real_home(model)),
                "options": {**self.backend.options, **(options or {})},
                "input_sets": protocol.encode_sets(input_sets, Path(directory), "input"),
                "output_names": list(output_names),
                "directory": directory,
            }
            reply = self._receive(self.timeout, json.dumps(request).encode() + b"\n")
            try:
                outputs = protocol.decode_sets(reply["output_sets"])
            except _MALFORMED as error:
                raise self._violation(f"{type(error).__name__}: {error}") from error
        if len(outputs) != len(input_sets):
            raise self._violation(f"{len(outputs)} output sets for {len(input_sets)} input sets")
        share = reply.get("partly_run")
        return PartialRun(outputs, str(share)) if share else outputs

    def _greet(self) -> None:
        hello = self._receive(self._start_timeout)
        if hello.get("protocol") != protocol.VERSION:
            raise self._violation(f'its first line lacks "protocol": {protocol.VERSION}')
        versions = hello.get("versions", {})
        if not isinstance(versions, dict) or any(
            type(version) not in (str, int, float) for version in versions.values()
        ):
            raise self._violation('"versions" must be like {"my_engine": "2.0"}')
        self.versions = {name: str(version) for name, version in versions.items()}
        self._greeted = True
        self._start_timeout = max(self._start_timeout, PATIENT_START)  # It is known to start.

    def _launch(self) -> None:
        self._greeted = False
        try:
            self._child = subprocess.Popen(
                self.backend.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env={**os.environ, **_ONE_THREAD, **self.backend.env},
                start_new_session=True,  # So that its own children can be killed with it.
            )
        except OSError as error:
            message = f"cannot run {self.backend.command[0]}: {error.strerror}"
            self._cannot_start = RunFailed(Verdict.UNAVAILABLE, message)
            return
        assert self._child.stderr
        os.set_blocking(self._child.stderr.fileno(), False)
        self._guard = subprocess.Popen(
            (*_GUARD, str(self._child.pid)),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _receive(self, timeout: float, request: bytes = b"") -> dict[str, Any]:
        line = self._exchange(request, timeout)
        try:
            reply = dict(json.loads(line))
            verdict = Verdict(reply["verdict"]) if "verdict" in reply else None
        except (ValueError, TypeError, RecursionError) as error:
            raise self._violation(f"it wrote {line[:200]!r}; logs go to standard error") from error
        if verdict in (Verdict.PASS, Verdict.MISMATCH):
            raise self._violation(f"only the harness can give the verdict {verdict}")
        if not _is_accepts(accepts := reply.get("accepts", {})):
            raise self._violation('"accepts" must be like {"opsets": {"": 21}, "ir_version": 10}')
        if verdict:
            message = str(reply.get("message") or "it gave no reason")
            raise RunFailed(verdict, message, self._log_tail(), accepts)
        return reply

    def _exchange(self, request: bytes, timeout: float) -> bytes:
        """Writes `request` and reads a line, against one deadline: either could block for ever."""
        assert self._child and self._child.stdin and self._child.stdout and self._child.stderr
        writer, reader = self._child.stdin.fileno(), self._child.stdout.fileno()
        deadline = time.monotonic() + timeout
        unsent, line = memoryview(request), bytearray()
        sources = [reader, log := self._child.stderr.fileno()]
        while not line.endswith(b"\n"):
            left = deadline - time.monotonic()
            if left <= 0:
                self._kill()
                raise RunFailed(Verdict.TIMEOUT, f"no answer in {timeout:g} s", self._log_tail())
            readable, writable, _ = select.select(sources, [writer] if unsent else [], [], left)
            if log in readable and not self._read_log():
                sources.remove(log)  # It has been closed.
            if reader in readable:
                if not (piece := os.read(reader, 1 << 16)):
                    message = f"the runtime {child.describe_exit(self._kill(grace=1))}"
                    raise RunFailed(Verdict.CRASH, message, self._log_tail())
                line += piece
                if len(line) > _MAX_LINE_BYTES:
                    raise self._violation(f"a line of over {_MAX_LINE_BYTES} bytes")
            elif writable:
                try:
                    unsent = unsent[os.write(writer, unsent[: select.PIPE_BUF]) :]
                except BrokenPipeError:
                    unsent = unsent[:0]  # It has died, as the next read will show.
        return bytes(line)

    def _violation(self, cause: str) -> RunFailed:
        self._kill()  # Nothing more that it says can be matched to a request.
        return RunFailed(
            Verdict.ERROR, f"the runtime broke the protocol: {cause}", self._log_tail()
        )

    def _kill(self, grace: float = 0) -> int:
        """Ends the child and all that it started, and gives its return code."""
        if not self._child:
            return 0
        with self._child as process:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(grace)
                self._read_log()
            finally:
                self._child = None
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                if self._guard:
                    with self._guard:
                        self._guard.kill()
        return process.returncode

    def _read_log(self) -> bool:
        """Empties the child's standard error, and keeps the end. Says whether there was any."""
        piece = self._child and self._child.stderr and self._child.stderr.read(_PIPE_BYTES)
        self._log = (self._log + (piece or b""))[-_LOG_TAIL_BYTES:]
        return bool(piece)

    def _log_tail(self) -> str:
        self._read_log()
        return self._log.decode(errors="replace").strip()


def _is_accepts(accepts: Any) -> bool:
    if not isinstance(accepts, dict) or not isinstance(opsets := accepts.get("opsets", {}), dict):
        return False
    lowest = [(accepts.get("ir_version", _FIRST_IR), _FIRST_IR), *((v, 1) for v in opsets.values())]
    return all(type(version) is int and version >= least for version, least in lowest)


def _real_home(model: Path) -> Path:
    """Engines refuse external data behind links, so step out of a sandbox's folder of links."""
    real = model.resolve()
    return real if real.name == model.name else model.absolute()
