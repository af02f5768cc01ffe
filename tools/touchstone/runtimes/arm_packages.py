"""Installs what it takes to run an engine on an emulated Arm CPU, once for each user.

qemu and Python come from conda-forge, through rattler, and wheels from pip's index. Both installers
run as programs of their own, this file being rattler's, so that their threads stay out of ours.
"""

import asyncio
import compileall
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from touchstone.cases.io import files
from touchstone.runtimes.backend import own_libraries
from touchstone.runtimes.errors import Unavailable

Progress = Callable[[str], AbstractContextManager[object]]

# Bytecode must move with its source, since to compile under emulation triples the time of a start.
BYTECODE_IN_PLACE = {"PYTHONPYCACHEPREFIX": ""}

_GLIBC_MINOR = 39  # Of the emulated system. It runs the wheels for this glibc, and for all before.
_PYTHON = "{}.{}".format(*sys.version_info)  # The same as ours, so that ours can compile for it.
_WHEEL_FLAGS = (
    "--only-binary=:all:",
    "--platform=manylinux2014_aarch64",
    *(f"--platform=manylinux_2_{minor}_aarch64" for minor in range(_GLIBC_MINOR, 16, -1)),
)


def emulator(progress: Progress) -> Path:
    """qemu, in a prefix that also has Arm's C library."""
    specs = ("qemu-execve-aarch64 >=10.2", f"sysroot_linux-aarch64 2.{_GLIBC_MINOR}.*")
    prefix = _installed("qemu", [__name__, "linux-64", *specs], progress)
    return prefix / "bin/qemu-execve-aarch64"


def python(progress: Progress) -> Path:
    specs = (f"python {_PYTHON}.*", "libstdcxx")
    prefix = _installed(f"Python {_PYTHON}", [__name__, "linux-aarch64", *specs], progress)
    return prefix / f"bin/python{_PYTHON}"


def wheels(requirements: Sequence[str], progress: Progress) -> Path:
    """A folder to import from."""
    pip = ["pip", "install", "--quiet", "--ignore-installed", *_WHEEL_FLAGS]
    return _installed(requirements[0], [*pip, *requirements, "--target"], progress)


def _installed(what: str, installer: Sequence[str], progress: Progress) -> Path:
    """The folder that a module fills when it is run with those arguments, and then a folder's name.

    It is filled aside and then moved, so no run finds half of it. Raises Unavailable.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "touchstone"
    cache = Path(os.environ.get("TOUCHSTONE_CACHE") or cache).absolute()
    key = hashlib.sha256(repr((_PYTHON, *installer)).encode()).hexdigest()[:16]
    if (folder := cache / f"arm-{key}").is_dir():
        return folder
    with files.blame(cache), progress(f"Installing {what} for Arm in {cache}"):
        cache.mkdir(parents=True, exist_ok=True)
        with files.scratch_folder(cache) as scratch:
            done = subprocess.run(
                [sys.executable, "-P", "-m", *installer, scratch / "new"],
                env={**os.environ, **own_libraries(), **BYTECODE_IN_PLACE},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            if done.returncode:
                files.require_space(done.stderr)
                cause = done.stderr.strip().rpartition("\n")[2]
                raise Unavailable(f"could not install {what} for Arm: {cause}")
            try:
                (scratch / "new").rename(folder)
            except OSError:
                if not folder.is_dir():  # Else another run has installed the same meanwhile.
                    raise
    return folder


async def _install_from_conda_forge(subdir: str, specs: Sequence[str], prefix: Path) -> None:
    import rattler

    build = rattler.BuildString("0")
    system = {"__glibc": f"2.{_GLIBC_MINOR}", "__linux": "4.18", "__unix": "0"}
    records = await rattler.solve(
        [os.environ.get("TOUCHSTONE_CONDA_MIRROR") or "conda-forge"],
        specs,
        rattler.Gateway(cache_dir=prefix.with_name("index")),
        platforms=[rattler.Subdir(subdir), "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(v), build)
            for name, v in system.items()
        ],
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=prefix.with_name("packages"),
        platform=rattler.Subdir(subdir),
        execute_link_scripts=False,
        show_progress=False,
    )
    if (library := prefix / f"lib/python{_PYTHON}").is_dir():  # Compiling is slow when emulated.
        compileall.compile_dir(library, quiet=2)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(_install_from_conda_forge(sys.argv[1], sys.argv[2:-1], Path(sys.argv[-1])))
    except Exception as error:
        print(*str(error).split(), file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # rattler's threads sometimes crash the interpreter's own shutdown.
