"""A scratch copy of the repository, in which to time Bazel."""

import collections
import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

MAIN_JOB = "//backends/..."


@dataclasses.dataclass(frozen=True)
class BazelRun:
    """One Bazel command.

    Attributes:
        executed: The seconds that each action took, by its kind and target.
        peaks_mb: The most memory that each of its Python programs held, by module.
    """

    seconds: float
    executed: dict[tuple[str, str], float]
    peaks_mb: dict[str, float]


class Checkout:
    def __init__(self, root: Path, pinned: Sequence[str], env: dict[str, str]) -> None:
        self.root = root
        self._output_base = root.parent / "out"
        self._command = [*pinned, "./bazelw", f"--output_base={self._output_base}", "--nohome_rc"]
        self._env = os.environ | env

    def bazel(self, verb: str, *arguments: str) -> None:
        command = [*self._command, verb, *arguments]
        done = subprocess.run(command, cwd=self.root, env=self._env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")

    def install(self, *targets: str) -> None:
        """Fetches what `targets` need, and stops the server, so that the next command is cold."""
        self.bazel("build", "--nobuild", *targets)
        self.bazel("shutdown")

    def timed(self, verb: str, *arguments: str) -> BazelRun:
        profile = self.root.parent / "profile.json"
        flags = [f"--profile={profile}", "--experimental_profile_include_target_label"]
        os.sync()  # Else this command pays for writing out what the last one made or deleted.
        with _watching_memory(self._output_base) as peaks:
            started = time.monotonic()
            self.bazel(verb, *flags, "--noslim_profile", *arguments)
            seconds = time.monotonic() - started
        return BazelRun(seconds, _executed(profile), dict(peaks))

    def append(self, name: str, text: str) -> None:
        with (self.root / name).open("a") as file:
            file.write(text)


@contextlib.contextmanager
def checkout(cache: str = "", cores: int = 2) -> Iterator[Checkout]:
    """A copy of the working tree that runs on `cores`, and with --config=ci writes to `cache`."""
    source = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=source, text=True)
    with tempfile.TemporaryDirectory(prefix="touchstone-speed-") as scratch:
        root = Path(scratch, "checkout")
        for name in tracked.split("\0")[:-1]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, root / name)
        env = {"TOUCHSTONE_REMOTE_CACHE": cache, "TOUCHSTONE_REMOTE_UPLOAD": "true"}
        copy = Checkout(root, pinned_to(cores), env)
        try:
            yield copy
        finally:
            copy.bazel("clean", "--expunge")


@contextlib.contextmanager
def empty_cache(server: str, cores: int = 2) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="touchstone-cache-") as folder:
        command = [*pinned_to(cores), server, folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                yield process.stdout.readline().strip()
            finally:
                process.terminate()


def pinned_to(cores: int) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]


def _executed(profile: Path) -> dict[tuple[str, str], float]:
    events = json.loads(profile.read_text())["traceEvents"]
    return {
        (event["args"]["mnemonic"], event["args"]["target"].lstrip("@")): event["dur"] / 1e6
        for event in events
        if event.get("cat") == "action processing"
        and event.get("args", {}).get("mnemonic", "").startswith(("Touchstone", "TestRunner"))
    }


@contextlib.contextmanager
def _watching_memory(output_base: Path) -> Iterator[dict[str, float]]:
    """Collects the peaks, in MB, of the modules that run on a Python under `output_base`."""
    peaks: dict[str, float] = collections.defaultdict(float)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            for process in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError, IndexError):  # It has ended meanwhile.
                    if (process / "exe").readlink().is_relative_to(output_base):
                        words = (process / "cmdline").read_text().split("\0--\0")[1]
                        module = words.partition("\0")[0]
                        kib = (process / "status").read_text().split("VmHWM:")[1].split()[0]
                        peaks[module] = max(peaks[module], int(kib) / 1024)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
