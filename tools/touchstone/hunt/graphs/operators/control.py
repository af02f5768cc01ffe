"""Branches, loops and sequences."""

from collections.abc import Sequence

import numpy as np

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators.family import MATRICES, NOT_SCALAR, OperatorFamily
from touchstone.hunt.knobs import InvalidChoices

FAMILY = OperatorFamily()


@FAMILY.add("If", types_of="Add")
def branch(g: Builder, op: str, x: Value) -> Value:
    taken = np.array(g.pick("taken", True, False)).reshape(g.pick("condition", (), (1,)))
    condition = g.graph.constant(taken) if g.flag("constant") else g.graph.input(taken)
    other = g.like(x)
    with g.exactly():
        yes, _ = g.graph.body(lambda: [_combine(g, x, other)])
        no, _ = g.graph.body(lambda: [g.pick("otherwise", x, other)])
    return g.graph.node(op, [condition], {"then_branch": yes, "else_branch": no}, like=[x])[0]


@FAMILY.add("Loop", ranks=(3, 2, 1, 0), types_of="Add")
def loop(g: Builder, op: str, x: Value) -> Value:
    other, turns, stops = g.like(x), g.pick("turns", 2, 1, 3), g.flag("stops early")
    limit = (g.graph.input if g.flag("turns are fed") else g.graph.constant)(np.array(turns))
    going = g.graph.constant(np.array(True))

    def turn(number: Value, goes_on: Value, state: Value) -> Sequence[Value]:
        after = _combine(g, state, other)
        return g.Less(number, 1) if stops else goes_on, after, g.pick("kept", after, state, x)

    with g.exactly():
        body, _ = g.graph.body(turn, limit, going, x)
    kept = x.sized(min(turns, 2) if stops else turns, *x.shape)
    last, each = g.graph.node(op, [limit, going, x], {"body": body}, [True] * 2, like=[x, kept])
    g.shown.append(each)
    return last


@FAMILY.add("Scan", ranks=MATRICES, types_of="Add")
def scan(g: Builder, op: str, x: Value) -> Value:
    if g.opset < 9 or not x.size:
        raise InvalidChoices("the first Scan has a batch axis, and none says what no steps give")
    axis, backwards = g.pick("axis", 0, 1), g.pick("backwards", 0, 1)
    row = x.sized(*np.delete(x.shape, axis).tolist())
    with g.exactly():
        first = g.like(row)
        body, _ = g.graph.body(lambda state, item: [_combine(g, state, item)] * 2, row, row)
    attributes = {"body": body, "num_scan_inputs": 1, "scan_input_directions": [backwards]}
    attributes |= {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    last, each = g.graph.node(op, [first, x], attributes, [True] * 2, like=[row, x])
    g.shown.append(last)
    return each


@FAMILY.add("SequenceAt", "SequenceLength", "ConcatFromSequence", ranks=NOT_SCALAR, types_of="Abs")
def sequence(g: Builder, op: str, x: Value) -> Value:
    with g.exactly():
        if g.flag("split") and x.size:
            items = g.SplitToSequence(x, axis=g.axis(x))
        else:
            items = g.SequenceConstruct(x, g.like(x))
            edit, place = g.pick("edit", "", "insert", "erase"), g.pick("place", None, 0, -1)
            if edit == "insert":
                items = g.SequenceInsert(items, g.like(x), place)
            elif edit == "erase":
                items = g.SequenceErase(items, place)
        if op == "SequenceAt":
            return g.SequenceAt(items, g.pick("at", 0, -1))
        if op == "SequenceLength":
            return g.SequenceLength(items)
        return g.ConcatFromSequence(items, axis=g.axis(x, "joint"), new_axis=g.pick("new", None, 1))


def _combine(g: Builder, x: Value, y: Value) -> Value:
    return g.op(g.pick("body", "Add", "Mul", "Sub"), x, y)
