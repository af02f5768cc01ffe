"""The child's side of the protocol, for runtimes written in Python 3.8 or later."""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone.runtimes import forking, protocol
from touchstone.runtimes.errors import TooNew, Unavailable, Unsupported

if TYPE_CHECKING:
    from touchstone.cases.values import Values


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
    """`run` gives the outputs for each input set. `versions` names the libraries behind it."""

    run: Callable[[Request], Sequence[Values] | PartlyRun]
    versions: Mapping[str, str]


def serve(load: Callable[[], Engine]) -> None:
    """Answers requests until standard input closes.

    Each case runs in a fork of this process, so that it starts warm, and can neither see what
    an earlier case left nor take a later one down.

    Args:
        load: Imports the engine. It must start no threads, since a fork would wait for them.
            If the engine is not installed it raises Unavailable; any other exception is an `error`.
    """
    # Native code writes to descriptor 1 as it likes, so keep the real one for replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    faulthandler.enable()
    try:
        engine = load()
    except Unavailable as error:
        print(
            json.dumps({"verdict": "unavailable", "message": str(error)}), file=replies, flush=True
        )
        return
    except Exception as error:
        print(json.dumps(_error(error)), file=replies, flush=True)
        return
    forking.prepare()
    hello = {"protocol": protocol.VERSION, "versions": engine.versions}
    print(json.dumps(hello), file=replies, flush=True)
    for line in sys.stdin.buffer:
        print(_answer_in_fork(engine, json.loads(line)), file=replies, flush=True)


def describe_exit(status: int) -> str:
    """How a process ended, given its return code as `subprocess` has it."""
    if status >= 0:
        return f"exited with status {status}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _answer_in_fork(engine: Engine, request: Mapping[str, Any]) -> str:
    reply = Path(request["directory"], "reply.json")
    protocol.load_types(request["input_sets"])
    pid = forking.fork()
    if pid == 0:
        status = 1
        try:
            reply.write_text(json.dumps(_answer(engine, request)))
            status = 0
        finally:
            os._exit(status)
    _, status = os.waitpid(pid, 0)
    if status == 0 and reply.exists():  # A native library may exit with 0 before it has answered.
        return reply.read_text()
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return json.dumps({"verdict": "crash", "message": f"the runtime {describe_exit(code)}"})


def _answer(engine: Engine, request: Mapping[str, Any]) -> dict[str, Any]:
    try:
        inputs = protocol.decode_sets(request["input_sets"])
        outputs = engine.run(
            Request(Path(request["model"]), inputs, request["output_names"], request["options"])
        )
        reply: dict[str, Any] = {}
        if isinstance(outputs, PartlyRun):
            reply["partly_run"], outputs = outputs.detail, outputs.output_sets
        reply["output_sets"] = protocol.encode_sets(outputs, Path(request["directory"]), "output")
        return reply
    except TooNew as error:
        return {"verdict": "unsupported", "message": str(error), "accepts": error.accepts}
    except Unsupported as error:
        return {"verdict": "unsupported", "message": str(error)}
    except Unavailable as error:
        return {"verdict": "unavailable", "message": str(error)}
    except Exception as error:
        return _error(error)


def _error(error: Exception) -> dict[str, Any]:
    traceback.print_exc()
    return {"verdict": "error", "message": f"{type(error).__name__}: {error}"}
