"""`touchstone explain` on a case of a backend test: `BACKEND GOLDENS TIMEOUT CASE [FLAG]...`."""

import sys

from touchstone.cli import main

if __name__ == "__main__":
    backend, goldens, timeout, *rest = sys.argv[1:]
    if not rest:
        sys.exit("Name a case: bazel run <test>.explain -- CASE")
    flags = [f"--case={rest[0]}", f"--timeout={timeout}", *[f"--backend={backend}"] * bool(backend)]
    sys.argv[1:] = ["explain", goldens, *flags, *rest[1:]]
    main.run()
