"""Time and peak memory of `touchstone debug-info` on large files, shaped like Poplar's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cbor2
from absl import app, flags

_MEGABYTES = flags.DEFINE_integer("megabytes", 300, "The size of each file.")

Context = dict[str, Any]


def typical(number: int) -> Context:
    return {
        **smallest(number),
        "layer": "poplar",
        "category": "var",
        "location": {"fileName": 1, "functionName": 1, "lineNumber": number % 900},
        "shape": [1, 64, 56, 56],
        "type": "float",
    }


def smallest(number: int) -> Context:
    """The most contexts for the size, and so the most for the checks to keep."""
    return {"id": number, "layer": "", "name": number % 2, "parentId": number // 2}


def write(path: Path, context: Callable[[int], Context]) -> None:
    is_cbor = path.suffix == ".cbor"
    with path.open("wb") as file:
        file.write(b"\xbf\x68contexts\x9f" if is_cbor else b'{"contexts":[')
        number = 0
        while file.tell() < _MEGABYTES.value * 10**6:
            batch = [context(number + offset) for offset in range(20)]
            if is_cbor:
                file.write(cbor2.dumps(batch)[1:])  # Up to 23 items have a head of one byte.
            else:
                text = json.dumps(batch, separators=(",", ":"))[1:-1]
                file.write(f"{',' if number else ''}{text}".encode())
            number += len(batch)
        ending = b"\xff\x6bstringTable\x82\x60\x64conv\xff"
        file.write(ending if is_cbor else b'],"stringTable":["","conv"]}')


def measure(path: Path) -> str:
    command = [
        sys.executable,
        "-m",
        "touchstone.cli.main",
        "debug-info",
        path.name,
        "--expect=conv",
    ]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "BUILD_WORKING_DIRECTORY": "."}
    started = time.monotonic()
    child = subprocess.Popen(command, cwd=path.parent, env=env, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"the check of {path.name} failed")
    seconds, processor = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    return (
        f"    {seconds:.0f} s, {processor:.0f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB at most"
    )


def main(_: Sequence[str]) -> None:
    for context in (typical, smallest):
        for suffix in ("json", "cbor"):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, f"{context.__name__}.{suffix}"), context)
                print(measure(path), flush=True)


if __name__ == "__main__":
    app.run(main)
