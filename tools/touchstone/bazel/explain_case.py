"""`touchstone explain` on a case of a backend test: `BACKEND GOLDENS CASE [FLAG]...`."""

import sys

from touchstone.cli import main

if __name__ == "__main__":
    backend, goldens, *rest = sys.argv[1:]
    if not rest:
        sys.exit("Name a case: bazel run <test>.explain -- CASE")
    sys.argv[1:] = ["explain", goldens, f"--case={rest[0]}", f"--backend={backend}", *rest[1:]]
    main.run()
