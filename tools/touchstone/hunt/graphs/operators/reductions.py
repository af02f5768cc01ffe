"""Operators that work along axes."""

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators.family import NOT_SCALAR, OperatorFamily

FAMILY = OperatorFamily()


@FAMILY.add("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1")
@FAMILY.add("ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ReduceLogSum")
def reduce(g: Builder, op: str, x: Value) -> Value:
    with g.exactly():
        if op == "ReduceLogSum":
            x = g.Add(g.Abs(x), 1.25)
        elif op == "ReduceProd":  # A long product would leave its type's range.
            x = g.Sign(x)
    keepdims = g.pick("keepdims", None, 0)
    axes_are_inputs = g.opset >= (13 if op == "ReduceSum" else 18)
    over = g.pick("over", "some", "all", *["all, by an empty list", "none"] * axes_are_inputs)
    axes = g.axes(x) if over == "some" and x.rank else [] if "empty" in over else None
    noop = 1 if over == "none" else None
    return g.op(op, x, axes=axes, keepdims=keepdims, noop_with_empty_axes=noop)


@FAMILY.add("ArgMax", "ArgMin", ranks=NOT_SCALAR)
def arg_extreme(g: Builder, op: str, x: Value) -> Value:
    last = g.since(12, g.pick("last", None, 1))
    return g.op(op, x, axis=g.axis(x), keepdims=g.pick("keepdims", None, 0), select_last_index=last)


@FAMILY.add("TopK", ranks=NOT_SCALAR)
def top(g: Builder, op: str, x: Value) -> Value:
    axis = g.axis(x)
    k = min(g.pick("k", 2, 1, 99), x.shape[axis])
    largest = g.since(11, g.pick("largest", None, 0))
    values, indices = g.several(op, 2, x, k=[k] if g.opset >= 10 else k, axis=axis, largest=largest)
    g.shown.append(indices)
    return values


@FAMILY.add("CumSum", ranks=NOT_SCALAR)
def cumulative(g: Builder, op: str, x: Value) -> Value:
    exclusive, reverse = g.pick("exclusive", None, 1), g.pick("reverse", None, 1)
    with g.exactly():
        return g.op(op, x, g.axis(x), exclusive=exclusive, reverse=reverse)


@FAMILY.add("Softmax", "LogSoftmax", "Hardmax", ranks=NOT_SCALAR)
def softmax(g: Builder, op: str, x: Value) -> Value:
    return g.op(op, x, axis=g.axis(x))
