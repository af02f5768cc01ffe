"""How much of a model a provider ran. Without a word, onnxruntime gives the rest to the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import onnxruntime as ort

from touchstone.runtimes.errors import Unsupported

CPU = "CPUExecutionProvider"

_OPERATORS_SHOWN = 5


def record(settings: ort.SessionOptions, providers: Sequence[str]) -> None:
    """Has the session keep what `share` needs."""
    if set(providers) - {CPU}:
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")


def share(session: ort.InferenceSession, providers: Sequence[str]) -> str | None:
    """Who runs what, unless the first provider runs it all. Raises Unsupported if that has none."""
    if not set(providers) - {CPU}:
        return None
    tested = providers[0]
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return f"this onnxruntime is too old to say how much of the model {tested} ran, if any"
    given: dict[str, list[str]] = {name: [] for name in providers}
    for part in session.get_provider_graph_assignment_info():
        given.setdefault(part.ep_name, []).extend(node.op_type for node in part.get_nodes())
    total, own = sum(map(len, given.values())), len(given.pop(tested))
    if not own:
        raise Unsupported(f"{tested} was given no node, so none of the model would run on it")
    if own == total and tested != CPU:
        return None
    others = (f"{name} ran {_summary(operators)}" for name, operators in given.items())
    return "; ".join([f"{tested} ran {own} of {total} nodes", *others])


def _summary(operators: Sequence[str]) -> str:
    names = sorted(set(operators))
    shown = names[:_OPERATORS_SHOWN] + ["..."] * (len(names) > _OPERATORS_SHOWN)
    return f"{len(operators)} ({', '.join(shown)})" if operators else "none"
