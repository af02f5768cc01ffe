"""The harness's side of the protocol: a child process that is replaced when it dies or hangs."""

import contextlib
import dataclasses
import errno
import json
import os
import resource
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.verdict import Verdict
from touchstone.numerics.values import Values
from touchstone.runtimes import protocol
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.connection import Connection, ConnectionLost
from touchstone.runtimes.description import Description

DEFAULT_TIMEOUT = 60.0
PATIENT_START = 300.0  # Importing a large engine on a busy machine is no fault of a case.
_SHORTEST_START = 5.0
_PROBE_BYTES = 4096
_FIRST_IR_VERSION = 3  # Of any release of ONNX.
_MALFORMED_REPLY_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    OSError,
)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclasses.dataclass
class RunFailed(Exception):
    """The runtime gave no outputs.

    Attributes:
        log: The end of what the runtime printed.
        accepts: See `errors.TooNew`.
    """

    verdict: Verdict
    message: str
    log: str = ""
    accepts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.verdict}: {self.message}"


class Job(NamedTuple):
    model: Path
    input_sets: Sequence[Values]
    output_names: Sequence[str]


class PythonInterpreter(NamedTuple):
    """The Python that a runtime runs on, and its `sys.path`."""

    executable: str
    path: Sequence[str]


class Outputs(list[Values]):
    """A run's output sets.

    Attributes:
        partly_run: How much of the model something other than the engine ran, if any of it.
        overwritten: The inputs that the run changed, as the set's index and the input's name.
    """

    def __init__(
        self,
        output_sets: Sequence[Values],
        partly_run: str = "",
        overwritten: Sequence[tuple[int, str]] = (),
    ) -> None:
        super().__init__(output_sets)
        self.partly_run, self.overwritten = partly_run, overwritten


class Process:
    """Runs models on one backend, within a `with` block or for as long as the program lasts.

    Threads take turns to use it, and a fork of the program gets a child of its own. Between runs,
    `timeout` may be set, and `backend` may be set to one that differs only in its options.

    `timeout` is in seconds, for each run. Unless `start_timeout` is given, it holds for the first
    start too, though that always gets a few seconds. An emulated CPU gets more of both.

    A failure for lack of disk space is no verdict on the backend, so it raises InputError.

    While `reuses_fork` is set, the runtime need not keep a run from what earlier ones left behind.
    """

    def __init__(
        self, backend: Backend, timeout: float = DEFAULT_TIMEOUT, start_timeout: float | None = None
    ) -> None:
        self.backend = backend
        self.timeout = timeout
        self.reuses_fork = False
        self.versions: Mapping[str, str] = {}
        self._built_in = ""
        self._start_timeout = start_timeout
        self._child: Connection | None = None
        self._greeting: Mapping[str, Any] | None = None
        self._cannot_start: RunFailed | None = None
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> Self:
        with self._exclusive():
            self._launch()  # The engine loads while the caller prepares its first case.
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the child. A later run starts another, even if this one could not start."""
        with self._exclusive():
            self._kill()
            self._cannot_start = None

    def abandon(self) -> None:
        """From another thread: fails the run that is under way, and all others until `close`."""
        self._cannot_start = RunFailed(Verdict.ERROR, "the check was stopped")
        if self._child:
            self._child.interrupt()

    @property
    def description(self) -> Description:
        """The engine's description. This waits for the child's greeting, which names the engine."""
        if not self.versions:
            with contextlib.suppress(RunFailed):
                self.wait_until_ready()
        return self.backend.describe(self.versions, self._built_in)

    @property
    def gives_writes(self) -> bool:
        """See `child.Engine`. This waits for the greeting."""
        with contextlib.suppress(RunFailed):
            self.wait_until_ready()
        return bool((self._greeting or {}).get("gives_writes"))

    @property
    def interpreter(self) -> PythonInterpreter | None:
        """The runtime's Python, if the greeting names one that this machine can run as it is."""
        if self.backend.cpu:
            return None
        match (self._greeting or {}).get("python"):
            case {"executable": str(executable), "path": list(path)} if shutil.which(executable):
                return PythonInterpreter(executable, list(map(str, path)))
        return None

    @contextlib.contextmanager
    def allowing(self, times: float) -> Iterator[None]:
        """Within the block, a run may take that many times as long."""
        with self._exclusive():
            timeout, self.timeout = self.timeout, self.timeout * times
            try:
                yield
            finally:
                self.timeout = timeout

    def wait_until_ready(self) -> None:
        """Raises RunFailed if the engine is unavailable or does not start."""
        with self._exclusive():
            self._launch()
            if not self._greeting and not self._cannot_start:
                self._await_greeting()
            if self._cannot_start:
                raise dataclasses.replace(self._cannot_start)

    def run(
        self,
        model: Path,
        input_sets: Sequence[Values],
        output_names: Sequence[str],
        options: Mapping[str, Any] | None = None,
    ) -> Outputs:
        """The outputs for each input set, with `options` laid over the backend's own."""
        with self._exclusive(), _scratch() as directory:
            self.wait_until_ready()
            assert self._child and self._greeting
            self._child.take_log()
            request = self._request(Job(model, input_sets, output_names), options, directory)
            try:
                reply = self._receive(self.backend.allowed(self.timeout), request)
                return self._outputs(reply, request, input_sets)
            finally:
                if self._greeting.get("once"):
                    self._kill()

    def run_all(self, jobs: Sequence[Job]) -> list[Outputs | RunFailed] | None:
        """Sends all the jobs at once, since waiting for each reply triples a tiny model's cost.

        Gives None if the child takes only one job, or if it dies or hangs on the way.
        """
        with self._exclusive(), _scratch() as directory:
            self.wait_until_ready()
            assert self._child and self._greeting
            if self._greeting.get("once"):
                return None
            requests = []
            for index, job in enumerate(jobs):
                (own := directory / str(index)).mkdir()
                requests.append(self._request(job, None, own))
            try:
                lines = self._child.exchange(
                    b"".join(requests), self.backend.allowed(self.timeout), len(jobs)
                ).splitlines()
            except ConnectionLost:
                return None
            if len(lines) != len(jobs):
                self._kill()
                return None
            outcomes: list[Outputs | RunFailed] = []
            for job, request, line in zip(jobs, requests, lines, strict=True):
                try:
                    outcomes.append(self._outputs(self._parse(line), request, job.input_sets))
                except RunFailed as failure:
                    _require_space(failure, directory)
                    outcomes.append(failure)
            return None if self._child.is_closed else outcomes

    def _request(self, job: Job, options: Mapping[str, Any] | None, directory: Path) -> bytes:
        request = {
            "model": str(_path_outside_sandbox(job.model)),
            "options": {**self.backend.options, **(options or {})},
            "input_sets": protocol.encode_sets(job.input_sets, directory, "input"),
            "output_names": list(job.output_names),
            "directory": str(directory),
            **({"hurried": True} if self.reuses_fork else {}),
        }
        return json.dumps(request).encode() + b"\n"

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        # A lock for each process: in a fork, the thread that held the parent's is gone.
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            try:
                yield
            except RunFailed:
                raise
            except BaseException:  # After an interruption, a late answer would pass for the next.
                self._kill()
                raise

    def _launch(self) -> None:
        """Starts a child, unless there is one, or it is known that none can start."""
        if self._child and self._greeting and self._child.has_died:
            self._kill()  # The child died while idle, so no case is to blame.
        if self.backend.unavailable:
            self._cannot_start = RunFailed(Verdict.UNAVAILABLE, self.backend.unavailable)
        if self._cannot_start or (self._child and not self._child.is_closed):
            return
        self._greeting = None
        try:
            env = {**os.environ, **_ONE_THREAD, **self.backend.env}
            self._child = Connection((*self.backend.emulator, *self.backend.command), env)
        except (OSError, ValueError) as error:
            message = f"cannot run {self.backend.command[0]}: {getattr(error, 'strerror', error)}"
            self._cannot_start = RunFailed(Verdict.UNAVAILABLE, message)

    def _await_greeting(self) -> None:
        timeout = self._start_timeout or max(self.timeout, _SHORTEST_START)
        try:
            hello = self._receive(self.backend.allowed(timeout))
            if hello.get("protocol") != protocol.VERSION:
                raise self._protocol_violation(
                    f'its first line lacks "protocol": {protocol.VERSION}'
                )
            if not _is_versions(versions := hello.get("versions", {})):
                raise self._protocol_violation('"versions" must be like {"my_engine": "2.0"}')
        except RunFailed as failure:
            self._kill()
            _require_space(failure)
            if failure.verdict is Verdict.TIMEOUT:
                failure.message = (
                    f"the backend did not start in {self.backend.allowed(timeout):g} s"
                )
            elif failure.verdict is not Verdict.UNAVAILABLE:
                failure.verdict = Verdict.ERROR
                failure.message = f"the backend did not start: {failure.message}"
            elif hint := self.backend.describe({}).install:
                where = f"for {self.backend.python}, " if self.backend.python else ""
                failure.message += f"; {where}{hint}"
            self._cannot_start = failure
            return
        self.versions = {name: str(version) for name, version in versions.items()}
        self._greeting, self._built_in = hello, str(hello.get("built_in", ""))
        self._start_timeout = max(timeout, PATIENT_START)  # The engine is known to start.

    def _receive(self, timeout: float, request: bytes = b"") -> dict[str, Any]:
        assert self._child
        try:
            return self._parse(self._child.exchange(request, timeout))
        except ConnectionLost as lost:
            raise RunFailed(lost.verdict, lost.message, self._child.take_log()) from None

    def _parse(self, line: bytes) -> dict[str, Any]:
        assert self._child
        try:
            reply = dict(json.loads(line))
            verdict = Verdict(reply["verdict"]) if "verdict" in reply else None
        except (ValueError, TypeError, RecursionError) as error:
            raise self._protocol_violation(
                f"it wrote {line[:200]!r}; logs go to standard error"
            ) from error
        if verdict in (Verdict.PASS, Verdict.MISMATCH, Verdict.INCONCLUSIVE):
            raise self._protocol_violation(f"only the harness can give the verdict {verdict}")
        if not _is_accepts(accepts := reply.get("accepts", {})):
            raise self._protocol_violation(
                '"accepts" must be like {"opsets": {"": 21}, "ir_version": 10}'
            )
        if verdict:
            message = str(reply.get("message") or "it gave no reason")
            raise RunFailed(verdict, message, self._child.take_log(), accepts)
        return reply

    def _outputs(
        self, reply: Mapping[str, Any], request: bytes, input_sets: Sequence[Values]
    ) -> Outputs:
        try:
            outputs = protocol.decode_sets(reply["output_sets"])
            overwritten = [(int(index), str(name)) for index, name in reply.get("overwritten", ())]
        except _MALFORMED_REPLY_ERRORS as error:
            raise self._protocol_violation(f"{type(error).__name__}: {error}") from error
        if len(outputs) != len(input_sets):
            raise self._protocol_violation(
                f"{len(outputs)} output sets for {len(input_sets)} input sets"
            )
        # An engine that maps the inputs' files into memory writes through to them.
        with contextlib.suppress(OSError, ValueError):  # The runtime may have cleared them away.
            overwritten += protocol.changed(json.loads(request)["input_sets"], input_sets)
        return Outputs(outputs, str(reply.get("partly_run") or ""), overwritten)

    def _protocol_violation(self, cause: str) -> RunFailed:
        assert self._child
        self._kill()  # Nothing more that the child says can be matched to a request.
        message = f"the runtime broke the protocol: {cause}"
        return RunFailed(Verdict.ERROR, message, self._child.take_log())

    def _kill(self) -> None:
        if self._child:
            self._child.close()


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    """Not a TemporaryDirectory, which a fork by another thread would remove in mid-run."""
    owner, directory = os.getpid(), tempfile.mkdtemp(prefix="touchstone-")
    try:
        yield Path(directory)
    except RunFailed as failure:
        _require_space(failure, Path(directory))
        raise
    except OSError as error:
        raise InputError(f"{tempfile.gettempdir()}: {files.reason(error)}") from error
    finally:
        if os.getpid() == owner:
            shutil.rmtree(directory, ignore_errors=True)


def _require_space(failure: RunFailed, directory: Path | None = None) -> None:
    """Raises InputError if a run that wrote to `directory` may have failed for lack of room."""
    said = f"{failure.message}\n{failure.log}"
    if directory:  # A runtime may not have noticed, and left a file short.
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        try:
            if any(path.stat().st_size == limit for path in directory.rglob("*") if path.is_file()):
                said += os.strerror(errno.EFBIG)
            (directory / "probe").write_bytes(bytes(_PROBE_BYTES))
        except OSError as error:
            said += str(error)
    with files.blame("the backend could not write its files"):
        files.require_space(said)


def _is_versions(versions: Any) -> bool:
    return isinstance(versions, dict) and all(
        type(version) in (str, int, float) for version in versions.values()
    )


def _is_accepts(accepts: Any) -> bool:
    if not isinstance(accepts, dict) or not isinstance(opsets := accepts.get("opsets", {}), dict):
        return False
    lowest = [
        (accepts.get("ir_version", _FIRST_IR_VERSION), _FIRST_IR_VERSION),
        *((v, 1) for v in opsets.values()),
    ]
    return all(type(version) is int and version >= least for version, least in lowest)


def _path_outside_sandbox(model: Path) -> Path:
    """Engines refuse external data behind links, so step out of a sandbox's folder of links."""
    real = model.resolve()
    return real if real.name == model.name else model.absolute()
