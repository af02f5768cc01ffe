"""The child's side of the protocol, for runtimes written in Python 3.8 or later."""

from __future__ import annotations

import dataclasses
import faulthandler
import functools
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from touchstone.runtimes import forking, protocol
from touchstone.runtimes.errors import Crashed, Failed, TooNew, Unavailable, Unsupported

if TYPE_CHECKING:
    from touchstone.numerics.values import Values


@dataclasses.dataclass(frozen=True)
class Request:
    """One case to run. Names are in the model's order."""

    model: Path
    input_sets: Sequence[Values]
    output_names: Sequence[str]
    options: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class PartlyRun:
    """The outputs of a model of which something else ran a part. `detail` says how much."""

    output_sets: Sequence[Values]
    detail: str


@dataclasses.dataclass(frozen=True)
class Engine:
    """A loaded engine.

    Attributes:
        run: Gives the outputs for each input set, by name.
        versions: The versions of the engine's libraries, by name.
        forks: False if the engine would not survive a fork, as when it has opened a device.
        built_in: The name of the built-in engine whose options it takes, if any.
        gives_writes: Whether `run` can give what a torch program writes to its inputs and buffers.
    """

    run: Callable[[Request], Sequence[Values] | PartlyRun]
    versions: Mapping[str, str]
    forks: bool = True
    built_in: str = ""
    gives_writes: bool = False


def serve(load: Callable[[], Engine]) -> None:
    """Answers requests until standard input closes.

    Each case runs in a fork of this process, so that it starts warm, and can neither see what
    an earlier case left nor take a later one down. A process that has threads cannot safely fork,
    nor can any on macOS, so it runs one case and exits, and the harness starts another.

    Args:
        load: Imports the engine. If that is not installed it raises Unavailable; any other
            exception is an `error`.
    """
    # Native code writes to descriptor 1 as it likes, so keep the real one for replies.
    say = functools.partial(print, file=os.fdopen(os.dup(1), "w"), flush=True)
    os.dup2(2, 1)
    faulthandler.enable()
    try:
        engine = load()
    except Unavailable as error:
        say(json.dumps({"verdict": "unavailable", "message": str(error)}))
        return
    except Exception as error:
        say(json.dumps(_error(error)))
        return
    if "TOUCHSTONE_EMULATED" in os.environ:  # emulate.sh sets it.
        engine = _kept_within_emulator(engine)
    python = {
        "executable": sys.executable,
        "path": [str(Path(each).absolute()) for each in sys.path],
    }
    hello = {"protocol": protocol.VERSION, "versions": engine.versions, "python": python}
    if engine.built_in:
        hello["built_in"] = engine.built_in
    if engine.gives_writes:
        hello["gives_writes"] = True
    if obstacle := forking.obstacle() if engine.forks else "does not fork":
        say(json.dumps({**hello, "once": True}))
        _answer_once(engine, say, obstacle)
    forking.prepare()
    say(json.dumps(hello))
    reused = forking.ReusedFork(lambda line: json.dumps(_answer(engine, json.loads(line))))
    for line in sys.stdin.buffer:
        say(_answer_in_fork(engine, line, reused))


def _answer_once(engine: Engine, say: Callable[[str], None], why: str) -> NoReturn:
    status = 1
    try:
        if line := sys.stdin.buffer.readline():
            print(f"note: this runtime {why}, so it starts anew for each case", file=sys.stderr)
            say(json.dumps(_answer(engine, json.loads(line))))
        status = 0
    finally:
        os._exit(status)  # An ordinary exit would wait for the threads.


def _answer_in_fork(engine: Engine, line: bytes, reused: forking.ReusedFork) -> str:
    request = json.loads(line)
    protocol.load_types(request["input_sets"])
    try:
        if request.get("hurried"):
            return reused.run(line)
        return forking.run(lambda: json.dumps(_answer(engine, request)))
    except forking.ForkDied as death:
        return json.dumps({"verdict": "crash", "message": f"the runtime {death}"})


def _answer(engine: Engine, request: Mapping[str, Any]) -> dict[str, Any]:
    try:
        inputs = protocol.decode_sets(request["input_sets"])
        copies = list(map(dict, inputs))  # A runtime may use these dicts as it likes.
        outputs = engine.run(
            Request(Path(request["model"]), copies, request["output_names"], request["options"])
        )
        reply: dict[str, Any] = {}
        if isinstance(outputs, PartlyRun):
            reply["partly_run"], outputs = outputs.detail, outputs.output_sets
        outputs = list(outputs)
        if not all(isinstance(each, Mapping) for each in outputs):
            raise TypeError("`run` must give a list with a dict of outputs for each input set")
        reply["output_sets"] = protocol.encode_sets(outputs, Path(request["directory"]), "output")
        if overwritten := protocol.changed(request["input_sets"], inputs):
            reply["overwritten"] = overwritten
        return reply
    except TooNew as error:
        return {"verdict": "unsupported", "message": str(error), "accepts": error.accepts}
    except Unsupported as error:
        return {"verdict": "unsupported", "message": str(error)}
    except Unavailable as error:
        return {"verdict": "unavailable", "message": str(error)}
    except Crashed as error:
        traceback.print_exc()
        return {"verdict": "crash", "message": str(error)}
    except Exception as error:
        return _error(error)


def _kept_within_emulator(engine: Engine) -> Engine:
    """The engine, which is now unavailable if it starts a program, such as a compiler.

    For x86-64, qemu would leave that program to the host's CPU. For Arm, it lacks a shell.
    """
    complaints: list[str] = []

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("subprocess.Popen", "os.posix_spawn", "os.system", "os.exec"):
            program = Path(os.fsdecode(arguments[0])).name
            complaints.append(f"it starts {program}, and only its own process is emulated")
            raise Unavailable(complaints[-1])

    def run(request: Request) -> Sequence[Values] | PartlyRun:
        try:
            return engine.run(request)
        finally:
            if complaints:  # The engine may have caught the first.
                raise Unavailable(complaints[0])

    sys.addaudithook(watch)
    return dataclasses.replace(engine, run=run)


def _error(error: Exception) -> dict[str, Any]:
    if error.__cause__ or not isinstance(error, Failed):  # Else its message is all there is to say.
        traceback.print_exc()
    kind = "" if isinstance(error, Failed) else f"{type(error).__name__}: "
    return {"verdict": "error", "message": f"{kind}{error}"}
