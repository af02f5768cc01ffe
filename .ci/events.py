"""Reads Bazel's build events for `run`: `events.py outcomes|all_cached FILE`."""

import json
import sys
from pathlib import Path
from typing import Any

Events = list[dict[str, Any]]


def outcomes(events: Events) -> bool:
    """Prints a line for each test. Bazel succeeds when it skips them all, but this does not."""
    statuses = []
    for event in events:
        if "testSummary" in event:
            statuses.append(event["testSummary"].get("overallStatus"))
            label = event["id"]["testSummary"]["label"]
            print("PASSED" if statuses[-1] == "PASSED" else "FAILED", label)
        elif event.get("aborted", {}).get("reason") == "SKIPPED":
            print("SKIPPED", event["id"].get("targetCompleted", {}).get("label"))
    return bool(statuses)


def all_cached(events: Events) -> bool:
    """Whether the cache had every action but Bazel's internal ones, which write files and links."""
    (metrics,) = (event["buildMetrics"] for event in events if "buildMetrics" in event)
    counts = {each["name"]: each["count"] for each in metrics["actionSummary"]["runnerCount"]}
    spawned = counts["total"] - counts["internal"]
    hits: int = counts.get("remote cache hit", 0)
    print(f"The remote cache had {hits} of {spawned} actions and tests.")
    return 0 < hits == spawned


if __name__ == "__main__":
    command = {"outcomes": outcomes, "all_cached": all_cached}[sys.argv[1]]
    lines = Path(sys.argv[2]).read_text(encoding="utf-8").splitlines()
    sys.exit(not command([json.loads(line) for line in lines]))
