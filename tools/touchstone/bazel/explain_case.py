"""`touchstone explain` on a case of a backend test: `BACKEND GOLDENS CASE [FLAG]...`."""

import sys

from touchstone.cli import main
from touchstone.runtimes.process import DEFAULT_TIMEOUT

if __name__ == "__main__":
    backend, goldens, *rest = sys.argv[1:]
    if not rest:
        sys.exit("Name a case: bazel run <test>.explain -- CASE")
    flags = [f"--case={rest[0]}", f"--backend={backend}", f"--timeout={DEFAULT_TIMEOUT}"]
    sys.argv[1:] = ["explain", goldens, *flags, *rest[1:]]
    main.run()
