"""Runs a model in an onnxruntime session. docs/engines.md lists the options."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

from touchstone.runtimes.child import PartlyRun, Request
from touchstone.runtimes.errors import Failed, TooNew, Unavailable, Unsupported
from touchstone.runtimes.onnxruntime import optimizers, ort_values
from touchstone.runtimes.onnxruntime.settings import needs_cuda, providers_of

if TYPE_CHECKING:
    from touchstone.numerics.values import Values


CPU = "CPUExecutionProvider"

_OPERATORS_SHOWN = 5

_LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
_OPTIONS = {
    *("providers", "provider_options", "optimization_level"),
    *("disabled_optimizers", "session_options", "session_config"),
}
_NEWEST_OPSET = re.compile(r"official support for domain (\S+) is till opset (\d+)")
_NEWEST_IR = re.compile(r"max supported IR version: (\d+)")
_NOT_IMPLEMENTED = re.compile(r"NOT_IMPLEMENTED|not a registered function/op|No Op registered for")
# A model whose float input `x` is its output. It runs no kernel, so no faulty one can stop it.
_NO_NODES = bytes.fromhex("0807 3a16 5a090a017812040a020801 62090a017812040a020801 4202100d")


def run(request: Request) -> list[Values] | PartlyRun:
    _check(request.options)
    if which := request.options.get("list_optimizers"):  # Names in place of outputs.
        listing = optimizers.applied if which == "applied" else optimizers.names
        return [{"names": np.array(listing(_logging(str(request.model), request.options)), object)}]
    try:
        session = _open(str(request.model), request.options)
        placement = describe_placement(session, providers_of(request.options))
        output_sets = [ort_values.run(session, inputs) for inputs in request.input_sets]
        return PartlyRun(output_sets, placement) if placement else output_sets
    except Exception as error:
        message = str(error).replace(str(request.model), request.model.name).strip()
        if found := _NEWEST_OPSET.search(message):
            domain = "" if found[1] == "ai.onnx" else found[1]
            raise TooNew(found[0], {"opsets": {domain: int(found[2])}}) from error
        if found := _NEWEST_IR.search(message):
            raise TooNew(found[0], {"ir_version": int(found[1])}) from error
        if _NOT_IMPLEMENTED.search(message):
            raise Unsupported(message) from error
        raise


def warm_up() -> None:
    """A first session registers every kernel. Do that once, and not in every fork."""
    ort_values.run(_open(_NO_NODES, {}), {"x": np.zeros(1, np.float32)})


def _check(options: Mapping[str, Any]) -> None:
    """Rejects unknown names, which onnxruntime would ignore, so that the run would seem to pass."""
    for key in options.keys() - _OPTIONS - {"list_optimizers"}:
        raise ValueError(f"unknown option {key!r}; the options are {sorted(_OPTIONS)}")
    providers, by_provider = providers_of(options), options.get("provider_options", {})
    if not isinstance(by_provider, dict) or not all(type(x) is dict for x in by_provider.values()):
        raise Failed(f"provider_options holds an object for each provider, not {by_provider!r}")
    for name in by_provider.keys() - set(providers):
        raise Failed(f"provider_options names {name!r}, but the providers are {providers}")
    if disabled := options.get("disabled_optimizers"):
        if not isinstance(disabled, list) or not all(isinstance(each, str) for each in disabled):
            raise Failed(f'disabled_optimizers is a list like ["DivMulFusion"], not {disabled!r}')
        start = _logging(_NO_NODES, options)
        for name in optimizers.unknown(disabled, start):
            near = difflib.get_close_matches(name, optimizers.names(start))
            advice = f"; the nearest are {near}" if near else ""
            raise Failed(f"this onnxruntime has no optimiser {name!r} to disable{advice}")


def _logging(model: str | bytes, options: Mapping[str, Any]) -> Callable[[], object]:
    """A function that opens a session, which logs every optimiser for its providers and config."""
    kept = ("providers", "provider_options", "session_config")
    chosen = {key: options[key] for key in kept if key in options}
    return functools.partial(_open, model, {**chosen, "session_options": {"log_severity_level": 1}})


def _open(model: str | bytes, options: Mapping[str, Any]) -> ort.InferenceSession:
    providers = providers_of(options)
    for missing in set(providers) - set(ort.get_available_providers()):
        raise Unavailable(f"this onnxruntime has no {missing}")
    if needs_cuda(options) and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # onnxruntime does not find pip's CUDA and cuDNN by itself.
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1  # Tests run side by side, a core each.
    if (level := str(options.get("optimization_level", "all"))) not in _LEVELS:
        raise ValueError(f"unknown optimization_level {level!r}; the levels are {list(_LEVELS)}")
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[level])
    for name, value in options.get("session_options", {}).items():
        setattr(settings, name, value)
    for name, value in options.get("session_config", {}).items():
        settings.add_session_config_entry(name, value)
    record_placement(settings, providers)
    session = ort.InferenceSession(
        model,
        settings,
        [(name, options.get("provider_options", {}).get(name, {})) for name in providers],
        disabled_optimizers=options.get("disabled_optimizers"),
        enable_fallback=False,
    )
    # A provider that fails to load is dropped with a warning, and the CPU would pass in its name.
    for dropped in set(providers) - set(session.get_providers()):
        raise Unavailable(f"onnxruntime could not load {dropped}")
    return session


def record_placement(settings: ort.SessionOptions, providers: Sequence[str]) -> None:
    """Has the session record which provider gets each node, for `describe_placement`."""
    if set(providers) - {CPU}:
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")


def describe_placement(session: ort.InferenceSession, providers: Sequence[str]) -> str | None:
    """Which provider runs which nodes, or None if the first provider runs them all.

    onnxruntime silently gives the CPU any node that a provider declines. This raises Unsupported if
    the first provider has no node at all.
    """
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
