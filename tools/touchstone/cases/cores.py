"""How many threads or processes are worth running at once."""

import os


def usable() -> int:
    """On Linux, `taskset` or a container may allow fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
