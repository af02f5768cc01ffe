"""Runs an action once, or serves many as a persistent worker in Bazel's JSON protocol.

Each request runs in a fork of the warm process. So nothing that a model source does can reach the
next one, and a worker gives the same bytes as a fresh process.
"""

import gc
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from touchstone.cases.errors import InputError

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
    gc.freeze()  # Else a fork's collections copy every page of the heap.
    for line in sys.stdin:
        request = json.loads(line)
        status, output = _run_in_fork(action, request.get("arguments", []))
        response = {"exitCode": status, "output": output, "requestId": request.get("requestId", 0)}
        print(json.dumps(response), file=responses, flush=True)


def _run_in_fork(action: Action, arguments: Sequence[str]) -> tuple[int, str]:
    """The exit status, and what to tell the user: nothing on success, as Bazel would print it."""
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile("w+") as outcome:
        if (pid := os.fork()) == 0:
            try:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                json.dump(_attempt(action, arguments), outcome)
                outcome.flush()
            finally:
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        outcome.seek(0)
        if reported := outcome.read():
            failure = json.loads(reported)
            return (1, f"{failure}\n") if failure else (0, "")
        log.seek(0)
        return 1, f"{log.read().decode(errors='replace')}\nEnded early, with code {code}\n"


def _attempt(action: Action, arguments: Sequence[str]) -> str | None:
    try:
        action(arguments)
    except InputError as error:
        return f"ERROR: {error}"
    except Exception:
        return traceback.format_exc()
    return None
