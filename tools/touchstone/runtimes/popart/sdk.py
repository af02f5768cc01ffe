"""Finds the parts of an unpacked Poplar SDK, and the environment that its enable scripts set.

The repository rule runs this file on the host's python3, so it keeps to the standard library.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SHELLS_OWN = ("_", "OLDPWD", "PWD", "SHLVL")
_PYPI_TRACES = ("popart/__init__.py", "popart-*.dist-info", "popart-*/PKG-INFO", "PKG-INFO")
UNRELATED = "PyPI's `popart` is an unrelated library; PopART comes only with Graphcore's Poplar SDK"


class NotAnSdk(Exception):
    """The message says what is at the path instead."""


@dataclasses.dataclass(frozen=True)
class Sdk:
    poplar: Path
    popart: Path

    @property
    def package(self) -> Path:
        return self.popart / "python/popart/__init__.py"

    @property
    def enable_scripts(self) -> list[Path]:
        return [self.poplar / "enable.sh", self.popart / "enable.sh"]

    def version(self) -> str:
        """PopART's version, and the names of the two folders, which hold their builds' hashes."""
        found = re.search(r"^__version__ = (.+)", self.package.read_text("utf-8"), re.MULTILINE)
        stated = found[1].strip("\"'") if found else "unknown"
        return f"{stated} ({self.poplar.name}, {self.popart.name})"

    def enable(self, before: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        """The variables that the enable scripts leave, and the folders that they give Python."""
        # Poplar's script does nothing where an SDK has been enabled already.
        start = {k: v for k, v in before.items() if k not in ("POPLAR_SDK_ENABLED", "PYTHONPATH")}
        script = 'for script; do source "$script" >&2; done; env -0'
        shell = subprocess.run(
            ["bash", "-c", script, "bash", *self.enable_scripts],
            env=start,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        entries = (entry.partition("=") for entry in os.fsdecode(shell.stdout).split("\0"))
        variables = {k: v for k, _, v in entries if k.isidentifier() and k not in _SHELLS_OWN}
        folders = [each for each in variables.pop("PYTHONPATH", "").split(":") if each]
        # A script's status is only that of its last command, so judge it by its effect.
        if not any(Path(each, "popart").is_dir() for each in folders):
            said = os.fsdecode(shell.stderr).strip()
            raise NotAnSdk(f"its enable scripts do not put popart on PYTHONPATH. {said}".strip())
        return variables, folders


def find(root: Path) -> Sdk:
    """The SDK at `root`, or the only one in it, as unpacking its archive leaves it."""
    if not root.exists():
        raise NotAnSdk("there is no such file or folder")
    if not root.is_dir():
        raise NotAnSdk(UNRELATED if root.name.startswith("popart-") else "it is not a folder")
    poplar, popart = (_only(root, part, f"{part}-*") for part in ("poplar", "popart"))
    if not poplar:
        if inner := _only(root, "poplar_sdk-*"):
            return find(inner)
        if (root / "enable.sh").exists():
            raise NotAnSdk(f"it is one part of an SDK; give the folder above, {root.parent}")
        if (root / "__init__.py").exists() or any(any(root.glob(p)) for p in _PYPI_TRACES):
            raise NotAnSdk(f"it is a Python package. {UNRELATED}")
    if not poplar or not popart:
        raise NotAnSdk(f"it has no {'popart' if poplar else 'poplar'}-* folder")
    sdk = Sdk(poplar, popart)
    for needed in (*sdk.enable_scripts, sdk.package):
        if not needed.is_file():
            raise NotAnSdk(f"it lacks {needed.relative_to(root)}")
    return sdk


def _only(root: Path, *patterns: str) -> Path | None:
    # Some installations add a link without the version.
    found = {path.resolve(): path for each in patterns for path in root.glob(each) if path.is_dir()}
    if len(found) > 1:
        names = " and ".join(sorted(path.name for path in found.values()))
        raise NotAnSdk(f"it holds both {names}; there must be only one")
    return next(iter(found.values()), None)


def _describe(root: Path) -> dict[str, object]:
    sdk = find(root)
    variables, python_folders = sdk.enable({"PATH": _SYSTEM_PATH})
    return {
        "version": sdk.version(),
        "variables": variables,
        "python_folders": python_folders,
        "files_read": [str(path) for path in (*sdk.enable_scripts, sdk.package)],
    }


if __name__ == "__main__":
    try:
        print(json.dumps(_describe(Path(sys.argv[1])), sort_keys=True))
    except (NotAnSdk, OSError) as error:
        sys.exit(str(error))
