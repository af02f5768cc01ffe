"""The CPUs that a backend can be emulated on, with qemu's user mode. docs/cpus.md lists them."""

import contextlib
import dataclasses
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from touchstone.cases.errors import InputError
from touchstone.runtimes import arm_packages
from touchstone.runtimes.arm_packages import Progress
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.errors import Unavailable

# Each has the features of the one before it, and more for which engines have kernels.
X86 = ("nehalem", "sandybridge", "haswell")
ARM = ("cortex-a53", "neoverse-n1", "neoverse-n2")
NAMES = (*X86, *ARM)

_EMULATE = ("/bin/sh", str(Path(__file__).absolute().with_name("emulate.sh")))
_FIRST_QEMU_WITH_AVX = (7, 2)  # An older one would leave AVX out, and only warn.
_INSTALL_QEMU = (
    "install qemu 7.2 or later, as with `apt install qemu-user-static` or `dnf install qemu-user`"
)
# Prints the interpreter, which a launcher such as pyenv's may hide, and versions of packages.
_INSPECT = """
import importlib.metadata, importlib.util, json, sys

def version(name):
    try:
        return importlib.metadata.version(name)
    except ImportError:  # Another package may provide the module, as a build for GPUs does.
        return importlib.util.find_spec(name) and importlib.import_module(name).__version__

print(json.dumps([sys.executable, {name: version(name) for name in sys.argv[1:]}]))
"""


def emulated(
    backend: Backend,
    cpu: str,
    progress: Progress = contextlib.nullcontext,
) -> Backend:
    """The backend on one of `NAMES`. If that cannot be emulated here, the result is `unavailable`.

    Args:
        progress: Is entered while something is installed.
    """
    if backend.cpu:
        raise InputError(f"{backend.name} already runs on an emulated {backend.cpu}")
    if not backend.starts_python:
        raise InputError(
            f"{backend.name} cannot be emulated: it starts {backend.command[0]}, not Python"
        )
    named = dataclasses.replace(backend, name=f"{backend.name}@{cpu}", cpu=cpu, native=backend)
    try:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise Unavailable("a CPU can be emulated only on Linux on x86-64")
        if backend.describe({}, backend.built_in).python_variable:
            raise Unavailable("it goes on to another Python, which would not be emulated")
        return _on_x86(named) if cpu in X86 else _on_arm(named, progress)
    except Unavailable as error:
        return dataclasses.replace(named, unavailable=str(error))


def _on_x86(backend: Backend) -> Backend:
    """The backend's own Python and engine do for any x86-64 CPU."""
    if not (qemu := shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")):
        raise Unavailable(f"there is no qemu-x86_64 on the path; {_INSTALL_QEMU}")
    found = re.search(r"version (\d+)\.(\d+)", _output([qemu, "--version"]))
    if not found or tuple(map(int, found.groups())) < _FIRST_QEMU_WITH_AVX:
        raise Unavailable(f"{qemu} is too old to emulate AVX; {_INSTALL_QEMU}")
    command = (_inspect(backend)[0], *backend.command[1:])
    return dataclasses.replace(backend, command=command, emulator=(*_EMULATE, qemu, backend.cpu))


def _on_arm(backend: Backend, progress: Progress) -> Backend:
    """The engine's packages are installed for Arm, in the versions that the backend has here."""
    engine = backend.describe({}, backend.built_in)
    if not engine.packages:
        raise Unavailable('no "packages" of it are known that run on an emulated Arm CPU')
    versions = _inspect(backend, (*engine.packages, "numpy", "ml_dtypes"))[1]
    for name in engine.packages:
        if not versions[name]:
            raise Unavailable(f"{name} is not installed, so has no version; {engine.install}")
    # A suffix such as `+cpu` names a build, which PyPI does not have.
    wanted = [f"{name}=={v.partition('+')[0]}" for name, v in versions.items() if v]
    qemu, python = arm_packages.emulator(progress), arm_packages.python(progress)
    guest = backend.on_python(str(python), str(arm_packages.wheels(wanted, progress)))
    # The user's own packages are for x86-64.
    env = {**guest.env, **arm_packages.BYTECODE_IN_PLACE, "PYTHONNOUSERSITE": "1"}
    return dataclasses.replace(guest, env=env, emulator=(*_EMULATE, str(qemu), backend.cpu))


def _inspect(backend: Backend, packages: Sequence[str] = ()) -> tuple[str, dict[str, str | None]]:
    """The backend's interpreter, and its versions of those packages."""
    printed = _output([backend.command[0], "-B", "-c", _INSPECT, *packages], backend.env)
    python, versions = json.loads(printed.splitlines()[-1])
    return python, versions


def _output(command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    try:
        return subprocess.run(
            command,
            cwd="/",  # `python -c` imports from its working folder.
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=True,
        ).stdout
    except OSError as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"{command[0]} failed: {error.stderr.strip()[-300:]}") from error
