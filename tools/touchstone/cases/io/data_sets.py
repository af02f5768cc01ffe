"""The `test_data_set_N` folders of a case, with their `input_N.pb` and `output_N.pb`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from touchstone.cases import signature
from touchstone.cases.errors import InputError
from touchstone.cases.io import protos
from touchstone.cases.io.protos import Kind
from touchstone.cases.signature import Port
from touchstone.numerics.values import Values


def name(index: int) -> str:
    return f"test_data_set_{index}"


def find(folder: Path) -> list[Path]:
    """A case's data sets. onnx_test_runner takes them under any name, so we do too."""
    found = {path.parent for path in folder.glob("*/*put_*.pb")} | {
        *folder.glob("test_data_set_*/")
    }
    visible = (path for path in found if not path.name.startswith("."))
    return sorted(visible, key=lambda path: (len(path.name), path.name))


def write(folder: Path, role: str, values: Values, kinds: Mapping[str, Kind]) -> None:
    """Writes both the order and the names, since some runners bind by one and some by the other."""
    folder.mkdir(exist_ok=True)
    for index, (port, kind) in enumerate(kinds.items()):
        if port in values:
            (folder / f"{role}_{index}.pb").write_bytes(protos.serialize(port, values[port], kind))


def read_ports(folder: Path, role: str, ports: Sequence[Port]) -> Values:
    """As `read`, for another tool's files, which may or may not give inputs that have a default."""
    required = signature.required(ports)
    count = len([*folder.glob(f"{role}_*.pb")])
    if len(required) < count < len(ports):  # Only their names can tell which are there.
        return dict(protos.read(folder / f"{role}_{i}.pb", Kind.TENSOR) for i in range(count))
    return read(
        folder, role, {p.name: p.kind for p in (ports if count > len(required) else required)}
    )


def read(folder: Path, role: str, kinds: Mapping[str, Kind], *, partial: bool = False) -> Values:
    """The inputs or outputs, by their stored names if those are the model's, else in order."""
    paths = {port: folder / f"{role}_{index}.pb" for index, port in enumerate(kinds)}
    if (extra := folder / f"{role}_{len(kinds)}.pb").exists():
        raise InputError(f"{extra}: the model has only {len(kinds)} {role}s")
    stored = {
        port: protos.read(path, kinds[port])
        for port, path in paths.items()
        if not partial or path.exists()
    }
    by_name = dict(stored.values())
    if by_name.keys() == stored.keys():
        return {port: by_name[port] for port in stored}
    return {port: value for port, (_, value) in stored.items()}
