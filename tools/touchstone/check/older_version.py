"""Restamps a model with the newest versions that a backend accepts, where that changes nothing."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx

from touchstone.cases import graphs, rewriting
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import Rewritten


def rewrite(accepts: Mapping[str, Any], case: Case, folder: Path) -> Iterator[Rewritten]:
    model = model_files.load_graph(case.models[Format.ONNX])
    if change := restamp(model, accepts):
        note = Note(NoteKind.OLDER_OPSET, f"stamped with {change}; none of its operators differs")
        yield Rewritten(case, rewriting.with_graph(case, model, folder), (note,))


def restamp(model: onnx.ModelProto, accepts: Mapping[str, Any]) -> str | None:
    """Lowers `model`'s versions in place and says how, or gives None if that would alter it."""
    changes = []
    for domain, accepted in accepts.get("opsets", {}).items():
        imports = [*model.opset_import, *(i for f in model.functions for i in f.opset_import)]
        newer = [i for i in imports if _domain(i.domain) == domain and i.version > accepted]
        if not newer:
            continue
        stated = max(i.version for i in newer)
        operators = {n.op_type for n in graphs.all_nodes(model) if _domain(n.domain) == domain}
        if not all(_unchanged(operator, domain, accepted, stated) for operator in operators):
            return None
        for entry in newer:
            entry.version = accepted
        changes.append(f"opset {accepted}, not {stated}")
    needed = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    if needed <= accepts.get("ir_version", model.ir_version) < model.ir_version:
        changes.append(f"IR version {accepts['ir_version']}, not {model.ir_version}")
        model.ir_version = accepts["ir_version"]
    elif accepts.get("ir_version", needed) < needed:
        # The opset is too new as well, though the engine stopped at the IR version.
        newest = max(row[2] for row in onnx.helper.VERSION_TABLE if row[1] <= accepts["ir_version"])
        if accepts.get("opsets", {}).get("") != newest:
            return restamp(model, {**accepts, "opsets": {"": newest}})
    return " and ".join(changes) or None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _unchanged(operator: str, domain: str, accepted: int, stated: int) -> bool:
    if stated > onnx.defs.C.schema_version_map().get(domain, (0, 0))[1]:
        return False  # Newer than our onnx too, so there is no telling.
    if not onnx.defs.has(operator, stated, domain):
        return False
    return bool(onnx.defs.get_schema(operator, stated, domain).since_version <= accepted)
