"""Reads from a classical model which values would test it: its thresholds, categories and so on."""

import collections
import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.cases import signature
from touchstone.cases.draws import Draw
from touchstone.cases.signature import Port
from touchstone.cases.tabular import tracing
from touchstone.cases.tabular.draws import EVERY, Column, Entries, Table
from touchstone.cases.tabular.tracing import ColumnSource, Row

# Each row reaches one leaf of each tree, so a test needs many.
ROWS = 256

# Neural networks end in these operators too, so they alone do not call for `ROWS` rows.
_LABELLING = ("ArrayFeatureExtractor", "ZipMap")
# A value this far from a threshold, relatively, changes side by a small fault but not by rounding.
_NEAR = 1e-4
_MOST_CONSTANTS = 2**14
_MAP_SIZE = 8
_SET_MODES = ("BRANCH_EQ", "BRANCH_NEQ", 4, 5)
_MEMBER = 6


def is_classical(model: onnx.ModelProto) -> bool:
    nodes = model.graph.node
    return any(node.domain == tracing.DOMAIN and node.op_type not in _LABELLING for node in nodes)


def draws(model: onnx.ModelProto) -> dict[str, Draw]:
    """The draw of each input about which the model says something."""
    if not is_classical(model):
        return {}
    ports = signature.inputs(model)
    keys = {port.name: _keys(port, model) for port in ports if port.entries}
    tables = {port.name: _columns(port, keys.get(port.name)) for port in ports}
    rows: dict[str, Row] = {
        name: [*map(ColumnSource, each.values())] for name, each in tables.items()
    }
    constants = {
        tensor.name: onnx.numpy_helper.to_array(tensor).ravel().tolist()
        for tensor in model.graph.initializer
        if math.prod(tensor.dims) <= _MOST_CONSTANTS and not tensor.external_data
    }
    for node in model.graph.node:
        # A node that is not valid gives no hint. To say what is wrong with it is the oracle's job.
        with contextlib.suppress(LookupError, TypeError, ValueError), np.errstate(all="ignore"):
            _visit(node, rows, constants)
    found: dict[str, Draw] = {}
    for name, columns in tables.items():
        table = Table({i: c for i, c in columns.items() if c != Column(takes_nan=c.takes_nan)})
        if keys.get(name):
            found[name] = Entries(keys[name], table)
        elif table.columns:
            found[name] = table
    return found


def _keys(port: Port, model: onnx.ModelProto) -> Sequence[int | str]:
    for node in model.graph.node:
        if port.name in node.input and node.domain == tracing.DOMAIN:
            given = tracing.attributes_of(node)
            size = given.get("max_map", 1) if given.get("map_form") == "SPARSE" else _MAP_SIZE
            numbers = range(min(size, _MOST_CONSTANTS))
            return given.get("string_vocabulary") or given.get("int64_vocabulary") or numbers
    return ()


def _columns(port: Port, keys: Sequence[object] | None) -> dict[int, Column]:
    width = (None, *(port.shape or ()))[-1] if keys is None else len(keys)
    if not isinstance(width, int) or width > _MOST_CONSTANTS:
        return {EVERY: Column()}
    return {place: Column() for place in range(width)}


def _visit(node: onnx.NodeProto, rows: dict[str, Row], constants: dict[str, Any]) -> None:
    given = tracing.attributes_of(node)
    row = rows.get(node.input[0], ()) if node.input else ()
    made = tracing.through(node, given, rows, constants)
    if made is None and not node.op_type.startswith("TreeEnsemble"):
        for trace in filter(None, (t for name in node.input for t in rows.get(name, ()))):
            trace.column.takes_nan &= trace.is_filled
    traced = [(place, trace) for place, trace in enumerate(row) if trace]
    match node.op_type:
        case "Constant":
            constants[node.output[0]] = given["value"]
        case "DictVectorizer":
            made = row
        case "TreeEnsemble" | "TreeEnsembleClassifier" | "TreeEnsembleRegressor":
            _note_trees(given, dict(traced))
        case "Binarizer":
            for _, trace in traced:
                _note_thresholds(trace, [given.get("threshold", 0)])
            made = [None] * len(row)
        case "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual":
            bounds = constants[node.input[1]]
            for place, trace in traced:
                _note_thresholds(trace, [bounds[place]] if len(bounds) == len(row) else bounds)
        case "CategoryMapper" | "LabelEncoder" | "OneHotEncoder":
            made = _note_categories(node.op_type, given, row)
        case "Imputer":
            is_float = "imputed_value_floats" in given
            gap = given.get("replaced_value_float" if is_float else "replaced_value_int64", 0)
            fills = np.resize(
                given["imputed_value_floats" if is_float else "imputed_value_int64s"], len(row)
            )
            for place, trace in traced:
                trace.column.gaps += [gap] * (trace.is_exact or math.isnan(gap))
                trace.column.plausible += trace.back([fills[place]])
        case "Scaler":
            for trace in filter(None, made or ()):
                trace.column.plausible[:] = trace.back([-2, -0.7, 0, 0.7, 2])
        case "SVMClassifier" | "SVMRegressor" if given.get("support_vectors"):
            count = given.get("n_supports") or sum(given["vectors_per_class"])
            vectors = np.reshape(given["support_vectors"], (count, -1))
            for place, trace in traced:
                trace.column.typical += trace.back(vectors[:, place])
        case "LinearClassifier":
            _note_boundary(given, traced, len(row))
    if made is not None:
        rows[node.output[0]] = made


def _note_thresholds(trace: ColumnSource, thresholds: Sequence[float]) -> None:
    trace.column.thresholds += trace.back(thresholds)
    trace.column.beside += trace.back(np.outer(thresholds, [1 - _NEAR, 1 + _NEAR]))
    trace.column.exact += trace.back(thresholds) * trace.is_exact


def _note_trees(given: Mapping[str, Any], traces: Mapping[int, ColumnSource]) -> None:
    thresholds: dict[int, list[float]] = collections.defaultdict(list)
    members: dict[int, list[float]] = collections.defaultdict(list)
    listed = iter(given.get("membership_values", ()))
    values = given.get("nodes_splits") or given["nodes_values"]
    for mode, feature, value in zip(
        given["nodes_modes"], given["nodes_featureids"], values, strict=True
    ):
        if mode == _MEMBER:
            while not math.isnan(member := next(listed, math.nan)):
                members[feature].append(member)
        elif mode != "LEAF":
            (members if mode in _SET_MODES else thresholds)[feature].append(value)
    expects_nan = any(given.get("nodes_missing_value_tracks_true", ()))
    for feature, trace in traces.items():
        _note_thresholds(trace, thresholds[feature] + members[feature] * bool(thresholds[feature]))
        if members[feature] and not thresholds[feature]:
            trace.column.categories += trace.back([*members[feature], max(members[feature]) + 1])
        trace.column.gaps += [math.nan] * expects_nan


def _note_categories(operator: str, given: Mapping[str, Any], row: Row) -> Row:
    """Returns the columns that the node makes, which follow no input's."""
    lists = [x for name, x in given.items() if name.startswith(("cats_", "keys_", "classes_"))]
    if "classes_strings" in given:
        lists.append([*range(len(given["classes_strings"]))])
    for trace in filter(None, row):
        if trace.is_exact:
            if not given.get("zeros", 1):
                trace.column.categories.clear()
            if not trace.column.is_closed:
                trace.column.categories += [key for keys in lists for key in keys]
            trace.column.is_closed |= not given.get("zeros", 1)
    return [None] * len(row) * (len(lists[0]) if operator == "OneHotEncoder" else 1)


def _note_boundary(
    given: Mapping[str, Any], traced: Sequence[tuple[int, ColumnSource]], width: int
) -> None:
    """Where nothing else is known: around a point at which the classes' scores are about level."""
    weights = np.reshape(given["coefficients"], (len(given["intercepts"]), width))
    sizes = np.abs(weights).max(0)
    sizes = np.maximum(sizes, sizes.max() / 1000)
    if not (np.isfinite(sizes).all() and sizes.all()):
        return
    centre = np.linalg.lstsq(weights / sizes, np.negative(given["intercepts"]), rcond=0.01)[0]
    reach = np.array([-3, 3]) / math.sqrt(width)
    for place, trace in traced:
        if len(set(trace.column.plausible)) < 2:
            trace.column.plausible[:] = trace.back((centre[place] + reach) / sizes[place])
