"""Gross faults, each in one node of a copy of an ONNX model."""

import copy
from collections.abc import Iterator

import onnx

from touchstone.cases import graphs

# Each operator is replaced by the next of its line.
_FAMILIES = """
    Add Sub, Mul Div, Min Max, And Or, Greater Less, Equal GreaterOrEqual, Tanh Erf Sigmoid,
    Sin Cos, Exp Softplus, Log Sqrt, Abs Neg, Sign Softsign, Floor Round, Relu LeakyRelu Elu,
    Gelu HardSwish HardSigmoid, Softmax LogSoftmax, ReduceSum ReduceMean, ReduceMax ReduceMin,
    ReduceL1 ReduceL2 ReduceSumSquare ReduceProd, ArgMax ArgMin, MaxPool AveragePool,
    GlobalMaxPool GlobalAveragePool, SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss
"""
_SIBLINGS = {
    name: family[(index + 1) % len(family)]
    for family in map(str.split, _FAMILIES.split(","))
    for index, name in enumerate(family)
}
_OTHER_WORD = {b"add": b"mul", b"max": b"min", b"sum": b"mean", b"linear": b"nearest"}


def mutants(model: onnx.ModelProto) -> Iterator[tuple[str, str, onnx.ModelProto]]:
    """Each fault's kind, its place, and the model that has it. Some are invalid, or harmless."""
    for index, node in enumerate(graphs.all_nodes(model)):
        for kind, changed in _changes(node):
            mutant = copy.deepcopy(model)
            list(graphs.all_nodes(mutant))[index].CopyFrom(changed)
            yield kind, f"{node.op_type} {node.output[0]!r}", mutant


def _changes(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.NodeProto]]:
    if node.op_type in _SIBLINGS:
        sibling = copy.deepcopy(node)
        sibling.op_type = _SIBLINGS[node.op_type]
        yield "a sibling operator", sibling
    if len(node.input) > 1 and all(node.input):
        swapped = copy.deepcopy(node)
        first = int(node.op_type == "Where")
        swapped.input[first], swapped.input[first + 1] = node.input[first + 1], node.input[first]
        yield "swapped operands", swapped
    if len(node.output) == 1:
        for name in filter(None, node.input[-2:] if node.op_type == "Where" else node.input[:1]):
            yield "a dropped node", onnx.helper.make_node("Identity", [name], node.output)
    for index, attribute in enumerate(node.attribute):
        changed = copy.deepcopy(node)
        _change(changed.attribute[index])
        if changed.attribute[index] != attribute:
            yield "a changed attribute", changed


def _change(attribute: onnx.AttributeProto) -> None:
    match attribute.type:
        case attribute.FLOAT:
            attribute.f *= 2
        case attribute.INT:
            attribute.i = attribute.i - 1 if attribute.i else 1
        case attribute.INTS:
            attribute.ints[0] = attribute.ints[0] - 1 if attribute.ints[0] else 1
        case attribute.STRING:
            attribute.s = _OTHER_WORD.get(attribute.s, attribute.s)
