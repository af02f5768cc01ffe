"""Runs an action once, or serves many as a persistent worker in Bazel's JSON protocol.

Each request runs in a fork of the warm process. So nothing that a model source does can reach the
next one, and a worker gives the same bytes as a fresh process.
"""

import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.runtimes import forking

Action = Callable[[Sequence[str]], None]


def main(action: Action, warm_up: Callable[[], None] = lambda: None) -> None:
    if "--persistent_worker" not in sys.argv:
        arguments = Path(sys.argv[-1].removeprefix("@")).read_text().split("\n")[:-1]
        status, output = _run_in_fork(action, arguments)
        sys.stderr.write(output)
        sys.exit(status)
    # Native code writes to descriptor 1 as it likes, so keep the real one for responses.
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warm_up()
    forking.prepare(huge_pages=False)
    for line in sys.stdin:
        request = json.loads(line)
        status, output = _run_in_fork(action, request.get("arguments", []))
        response = {"exitCode": status, "output": output, "requestId": request.get("requestId", 0)}
        print(json.dumps(response), file=responses, flush=True)


def _run_in_fork(action: Action, arguments: Sequence[str]) -> tuple[int, str]:
    """The exit status, and what to tell the user: nothing on success, as Bazel would print it."""
    with tempfile.TemporaryFile() as log:
        try:
            failure = forking.run(lambda: _attempt(action, arguments, log.fileno()))
        except forking.ForkDied as death:
            log.seek(0)
            failure = f"{log.read().decode(errors='replace')}\nEnded early: it {death}"
    return (1, f"{failure}\n") if failure else (0, "")


def _attempt(action: Action, arguments: Sequence[str], log: int) -> str:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        action(arguments)
    except InputError as error:
        return f"ERROR: {error}"
    except Exception:
        return traceback.format_exc()
    return ""
