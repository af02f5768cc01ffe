"""Stand-ins for what tests and Bazel leave behind. tests/report uses the real things."""

import json
import os
import zipfile

PICTURE = {
    "input_set": 0,
    "output": "y",
    "shape": [2, 3],
    "counts": [3, 0, 1, 0, 2, 0, 0, 0],
    "map": ["004", "024"],
    "axes": ["44", "024"],
}


FINDING = {
    **dict.fromkeys(["op_type", "node", "cause", "level"]),
    "name": "001_Relu",
    "culprit": "optimizer",
    "passes": ["Fuse"],
    "case": "c",
    "count": 2,
    "backend": "ort",
    "verdict": "mismatch",
    "message": "wrong",
    "evidence": [],
    "repro": "/sandbox/001_Relu",
    "repro_nodes": 1,
    "script_fails": True,
    "workaround": {},
    "versions": {},
    "out_of_time": False,
    "causes": [
        {"verdict": "mismatch", "gist": "", "passes": None, "operator": "", "subject": "relu"}
        | {"trigger": {}, "traits": [], "operators": []}
    ],
}


def hunt(*findings, **more):
    return {"version": 1, "backend": "ort", "tried": 9, "known": [], "findings": findings} | more


def comparison(outcome, **more):
    return {"version": 1, "outcome": outcome, "input_sets": 1, "outputs": []} | more


def record(case, verdict="pass", backend="ort", gap=None, **more):
    """`gap` is the reason of a known gap that covers the verdict."""
    fields = {"case": case, "backend": backend, "verdict": verdict}
    fields["expected"] = verdict == "pass" or gap is not None
    if gap is not None:
        known = {"verdicts": [verdict], "message": "x", "link": "", "predicted": False}
        fields["known_gap"] = known | {"reason": gap}
    return fields | more


class Logs:
    """A workspace's test logs. Tests are in its root package, and named `<suite>_<backend>`."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "out/bazel-out/k8/testlogs"
        self.folder.mkdir(parents=True)
        (root / "WORKSPACE").touch()
        (root / "bazel-testlogs").symlink_to(self.folder)
        self._clock = 1000

    def part(self, place, results, zipped=False, **head):
        name = place.partition("/")[0]
        suite, _, backend = name.rpartition("_")
        fields = {"version": 1, "test": f"//:{name}", "suite": suite, "backend": backend}
        fields |= {"finished": True, "left_out": [], "problems": [], "results": results} | head
        return self.output(place, "results.json", fields, zipped)

    def output(self, place, name, fields, zipped=False):
        path = self.folder / place / "test.outputs" / ("outputs.zip" if zipped else name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if zipped:
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr(name, json.dumps(fields))
        else:
            path.write_text(json.dumps(fields))
        return self._stamp(path)

    def run(self, *targets, exit_name="SUCCESS"):
        """Writes the build events of a run of `targets`, each made by `target`."""
        configuration = {"makeVariable": {"BINDIR": "bazel-out/k8/bin"}}
        events = [
            {"id": {"started": {}}, "started": {"command": "test"}},
            {"id": {"pattern": {"pattern": ["//..."]}}},
            {"id": {"workspace": {}}, "workspaceInfo": {"localExecRoot": str(self.root / "out")}},
            {"id": {"configuration": {"id": "c"}}, "configuration": configuration},
            *(event for events in targets for event in events),
        ]
        if exit_name:
            finished = {"exitCode": {"name": exit_name}, "finishTimeMillis": "0"}
            events.append({"id": {"buildFinished": {}}, "finished": finished})
        path = self.root / "bazel-test-events.json"
        path.write_text("".join(json.dumps(e, separators=(",", ":")) + "\n" for e in events))
        return self._stamp(path)

    def _stamp(self, path):
        self._clock += 1
        os.utime(path, (self._clock, self._clock))
        return path


def target(name, status="PASSED", kind="_backend_test", overall=None, **result):
    """A target's events. `status` may be by (shard, run), with None for a part that never ended."""
    subject = {"label": name if ":" in name else f"//:{name}", "configuration": {"id": "c"}}
    events = [{"id": {"targetConfigured": subject}, "configured": {"targetKind": f"{kind} rule"}}]
    completed = {"id": {"targetCompleted": subject}}
    if status == "SKIPPED":
        return [*events, completed | {"aborted": {"reason": "SKIPPED"}}]
    if status == "FAILED_TO_BUILD":
        return [*events, completed | {"completed": {}}]
    statuses = status if isinstance(status, dict) else {(1, 1): status}
    ids = [{"testResult": subject | {"shard": shard, "run": run}} for shard, run in statuses]
    events.append(completed | {"completed": {"success": True}, "children": ids})
    for each, word in zip(ids, statuses.values(), strict=True):
        payload = {"testResult": {"status": word, **result}} if word else {"aborted": {}}
        events.append({"id": each, **payload})
    return [*events, {"id": {"testSummary": subject}, "testSummary": {"overallStatus": overall}}]
