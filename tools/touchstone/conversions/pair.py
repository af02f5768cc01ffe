"""Two models, with each input and output of the original paired with one of the other's."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from touchstone.cases import signature, traits
from touchstone.cases.errors import InputError
from touchstone.cases.io import files
from touchstone.cases.signature import Port
from touchstone.conversions.formats import Formats
from touchstone.conversions.layers import LayeredGraph
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Values, describe, is_float
from touchstone.oracle.graph.evaluator import Evaluator


class LoadedModel:
    """One model of a pair, ready to run on the oracle. Raises Refused."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.graph, self.evaluator = model, LayeredGraph(model), Evaluator(model)

    def taken(self, inputs: Values) -> Values:
        """Those of the inputs that the model has. An exporter drops any that nothing reads."""
        return {i.name: inputs[i.name] for i in self.model.graph.input if i.name in inputs}


@dataclasses.dataclass(frozen=True)
class PortPairing:
    """The converted model's port for each name of the original's, with notes on them."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    notes: list[str]


class ModelPair:
    """The original and the converted model, which take the same inputs.

    The converted model gets a node in front of each input whose type has changed.
    """

    def __init__(
        self,
        original: onnx.ModelProto,
        converted: onnx.ModelProto,
        pairing: PortPairing,
        own_inputs: Values,
    ) -> None:
        """`own_inputs` are those that the converted model does not share."""
        self._pairing, self._own_inputs = pairing, own_inputs
        self.inputs = {name: port.name for name, port in pairing.inputs.items()}
        self.outputs = {name: port.name for name, port in pairing.outputs.items()}
        model = onnx.ModelProto()
        model.CopyFrom(converted)
        for ours in signature.inputs(original):
            theirs = pairing.inputs.get(ours.name)
            if theirs and ours.dtype is not None and theirs.dtype != ours.dtype:
                self.inputs[ours.name] = _convert_input(model, theirs, ours.dtype)
        self.original = LoadedModel(original)
        with files.blame("the oracle refuses the converted model", Refused):
            self.converted = LoadedModel(model)
        self.formats = Formats(model, original)
        self.is_narrowed = self.formats.are_narrow and not Formats(original, original).are_narrow

    def feed(self, inputs: Values) -> Values:
        """The original's inputs, for the converted model."""
        for name, port in self._pairing.inputs.items():
            if name in inputs and not dataclasses.replace(port, dtype=None).fits(inputs[name]):
                found = describe(inputs[name])
                raise InputError(f"input {name!r} is {found}, but the converted model takes {port}")
        shared = {fed: inputs[name] for name, fed in self.inputs.items() if name in inputs}
        return shared | self._own_inputs


def pair_ports(
    ours: tuple[Sequence[Port], Sequence[Port]], converted: onnx.ModelProto
) -> PortPairing:
    """Pairs the original's inputs and outputs, `ours`, with the other's. Raises InputError."""
    theirs = signature.all_inputs(converted), signature.outputs(converted)
    pairing = PortPairing({}, {}, [])
    try:
        _pair_role("input", ours[0], theirs[0], pairing.inputs, pairing.notes)
        _pair_role("output", ours[1], theirs[1], pairing.outputs, pairing.notes)
    except InputError as error:
        table = _side_by_side(ours, theirs)
        raise InputError(f"the models cannot be paired: {error}\n{table}") from None
    return pairing


def fixed_sizes(ours: Sequence[Port], pairing: PortPairing) -> list[str]:
    """As `--shape` flags, the sizes that only the converted model fixes."""
    flags = {}
    for port in ours:
        theirs = pairing.inputs[port.name].shape if port.name in pairing.inputs else None
        for size, fixed in zip(port.shape or (), theirs or (), strict=False):
            if isinstance(size, str) and isinstance(fixed, int):
                flags[size] = str(fixed)
            elif size is None and theirs and all(isinstance(each, int) for each in theirs):
                flags[port.name] = "x".join(map(str, theirs))
    return [f"{name}={size}" for name, size in flags.items()]


def _pair_role(
    role: str,
    ours: Sequence[Port],
    theirs: Sequence[Port],
    paired: dict[str, Port],
    notes: list[str],
) -> None:
    by_name = {port.name: port for port in theirs}
    paired |= {port.name: by_name[port.name] for port in ours if port.name in by_name}
    left, right = (
        [port for port in signature.required(side) if port.name not in paired]
        for side in (ours, theirs)
    )
    names = ", ".join(repr(port.name) for port in left or right)
    if left and len(left) == len(right):
        paired |= {a.name: b for a, b in zip(left, right, strict=True)}
        pairs = ", ".join(f"{a.name!r} with {paired[a.name].name!r}" for a in left)
        notes.append(f"{role}s are paired by position: {pairs}")
    elif role == "input" and left and not right:  # Simplifiers drop those that nothing reads.
        notes.append(f"the converted model does not take {names}")
    elif role == "output" and right and not left:
        notes.append(f"the original does not give {names}")
    elif left or right:
        counts = (len(signature.required(side)) for side in (ours, theirs))
        raise InputError(f"the original has {next(counts)} {role}s, and the other {next(counts)}")
    changes: dict[str, list[str]] = {}
    for port in ours:
        if (twin := paired.get(port.name)) and not _agree(port, twin):
            raise InputError(f"{role} {port.name!r} is {port} in one, and {twin} in the other")
        if twin and port.dtype is not None and twin.dtype is not None and twin.dtype != port.dtype:
            changes.setdefault(f"from {port.dtype} to {twin.dtype}", []).append(port.name)
    for change, (first, *rest) in changes.items():
        notes.append(f"{role} {first!r}{f' and {len(rest)} more' * bool(rest)} changed {change}")


def _agree(ours: Port, theirs: Port) -> bool:
    is_text = {port.dtype.kind == "O" for port in (ours, theirs) if port.dtype is not None}
    if ours.kind is not theirs.kind or len(is_text) > 1:
        return False
    if ours.shape is None or theirs.shape is None:
        return True
    sizes = zip(ours.shape, theirs.shape, strict=False)
    fixed = [(a, b) for a, b in sizes if isinstance(a, int) and isinstance(b, int)]
    return len(ours.shape) == len(theirs.shape) and all(a == b for a, b in fixed)


def _side_by_side(*models: tuple[Sequence[Port], Sequence[Port]]) -> str:
    rows = [("", "original", "converted")]
    for index, role in enumerate(("input", "output")):
        columns = [[f"{p.name!r} {p}" for p in signature.required(each[index])] for each in models]
        rows += [(role, a, b) for a, b in itertools.zip_longest(*columns, fillvalue="")]
    width = max(len(row[1]) for row in rows)
    return "\n".join(f"    {role:<8}{a:<{width}}   {b}".rstrip() for role, a, b in rows)


def _convert_input(model: onnx.ModelProto, port: Port, dtype: np.dtype[np.generic]) -> str:
    """Makes the model take `dtype` for one input, and gives that input's new name."""
    assert port.dtype is not None
    graph, given, label = model.graph, f"{port.name} as given", f"input {port.name}"
    element = helper.np_dtype_to_tensor_dtype(port.dtype)
    node = helper.make_node("Cast", [given], [port.name], label, to=element)
    for reader in graph.node if is_float(dtype) and not is_float(port.dtype) else ():
        if traits.of(reader.op_type).has_scales and port.name in reader.input:
            levels = reader.input[list(reader.input).index(port.name) + 1 :][:2]
            node = helper.make_node("QuantizeLinear", [given, *levels], [port.name], label)
            node.attribute.extend(each for each in reader.attribute if each.name == "axis")
    # After the nodes that make its scale, if that is no initializer.
    makers = [i + 1 for i, each in enumerate(graph.node) if {*each.output} & {*node.input}]
    graph.node.insert(max(makers, default=0), node)
    info = next(each for each in graph.input if each.name == port.name)
    info.name, info.type.tensor_type.elem_type = given, helper.np_dtype_to_tensor_dtype(dtype)
    return given
