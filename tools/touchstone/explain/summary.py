"""An explanation, for a terminal and as JSON."""

import textwrap
from typing import Any

from touchstone.explain import repro, script_files
from touchstone.explain.explanation import Explanation, Repro
from touchstone.verdicts import terminal


def text(found: Explanation) -> str:
    """An explanation for a terminal."""
    rows = [("culprit", found.culprit), ("node", found.node), ("passes", ", ".join(found.passes))]
    rows.append(("level", found.level and f"fails from {found.level} up"))
    rows.append(("workaround", found.workaround_text))
    rows += [("evidence" if index == 0 else "", line) for index, line in enumerate(found.evidence)]
    rows += [("repro", _folder(found.repro)), ("cause", _folder(found.cause))]
    lines = [terminal.describe(found.result)] if found.result else []
    for label, value in rows:
        if value:
            lines.append(f"{label:<12}{textwrap.indent(str(value), ' ' * 12).lstrip()}")
    return terminal.printable("\n".join(lines))


def record(found: Explanation) -> dict[str, Any]:
    """An explanation as the fields of its JSON."""
    result = found.result
    return {
        "culprit": found.culprit,
        "op_type": found.node and found.node.op_type,
        "node": found.node and found.node.name,
        "passes": found.passes,
        "repro": found.repro and str(found.repro.path),
        "repro_nodes": found.repro and found.repro.nodes,
        "script_fails": found.repro and found.repro.script_fails,
        "cause": found.cause and str(found.cause.path),
        "level": found.level,
        "workaround": found.workaround,
        "precision": found.precision,
        "evidence": found.evidence,
        "out_of_time": found.out_of_time,
        "case": result and result.case,
        "backend": result and result.backend,
        "verdict": result and result.verdict,
        "message": result and result.message,
        "versions": result and result.versions,
    }


def _folder(written: Repro | None) -> str:
    if not written:
        return ""
    size = f"{written.nodes} node{'s' * (written.nodes != 1)}, " if written.nodes else ""
    script = f"{script_files.SCRIPT} {'fails too' if written.script_fails else 'did not fail so'}"
    return f"{written.path} ({size}{script}, {repro.REPORT})"
