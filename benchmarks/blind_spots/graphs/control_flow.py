"""Branches, loops and scans."""

from collections.abc import Callable
from typing import Any

from benchmarks.blind_spots.graphs.builder import (
    BOOL,
    FLOAT,
    INT64,
    GraphFamily,
    Term,
    bools,
    cast,
    floats,
    ints,
    let,
    mean,
    op,
    total,
    w,
)

GRAPHS = add = GraphFamily("control flow")
X, STEPS = floats(3, 4), floats(6, 4)
TURNS = ints(6)


def branch(condition: Term, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return op.If(condition, then_branch=op.body(then), else_branch=op.body(otherwise))


def repeat(turns: object, start: object, step: Callable[..., Any], go: object = None) -> Any:
    body = op.body(lambda i, c, s: (op.Identity(c), step(i, s)), INT64, BOOL, FLOAT)
    return op.Loop(turns, go, start, body=body)


def until(start: Term, step: Callable[..., Any], goes_on: Callable[..., Any]) -> Any:
    body = op.body(lambda i, c, s: let(step(s), lambda n: (goes_on(n), n)), INT64, BOOL, FLOAT)
    return op.Loop(30, goes_on(start), start, body=body)


def scan(start: object, steps: Term, step: Callable[..., Any], **attributes: Any) -> Any:
    body = op.body(lambda s, x: let(step(s, x), lambda n: (n, op.Identity(n))), FLOAT, FLOAT)
    return op.Scan(start, steps, body=body, num_scan_inputs=1, results=2, **attributes)


add(
    "flag",
    lambda x, c: branch(c, lambda: op.Tanh(x), lambda: op.Relu(x @ w(4, 4))),
    x=X,
    flag=bools(),
)
add(
    "sign_of_sum",
    lambda x: branch(op.Greater(total(x), 0.0), lambda: op.Exp(x), lambda: x * x),
    x=X,
)
add(
    "rescue",
    lambda x: let(
        op.ReduceL2(x, keepdims=0),
        lambda n: branch(op.Greater(n, 5.0), lambda: x / n * 5.0, lambda: op.Identity(x)),
    ),
    x=X,
)
add(
    "nested_flags",
    lambda x, a, b: branch(
        a, lambda: branch(b, lambda: op.Sin(x), lambda: op.Cos(x)), lambda: op.Neg(x)
    ),
    x=X,
    a=bools(),
    b=bools(),
)
add(
    "mode",
    lambda x, m: branch(op.Equal(m, 1), lambda: op.Softmax(x), lambda: op.Sigmoid(x)),
    x=X,
    mode=ints(3),
)
add(
    "both_flags",
    lambda x, a, b: branch(op.And(a, b), lambda: x @ w(4, 4), lambda: op.Erf(x)) + x,
    x=X,
    a=bools(),
    b=bools(),
)
add(
    "early_exit",
    lambda x: let(
        op.Softmax(x @ w(4, 4)),
        lambda p: branch(
            op.Greater(op.ReduceMax(p, keepdims=0), 0.9),
            lambda: op.Identity(p),
            lambda: op.Softmax(op.Tanh(x) @ w(4, 4)),
        ),
    ),
    x=X,
)
add(
    "cached",
    lambda x, past, c: mean(branch(c, lambda: op.Concat(past, x, axis=0), lambda: x * 2.0), 0),
    x=X,
    past=STEPS,
    use_cache=bools(1),
)
add("counted", lambda x, n: repeat(n, x, lambda i, s: op.Tanh(s @ w(4, 4))), x=X, n=TURNS)
add("guarded", lambda x, n, c: repeat(n, x, lambda i, s: s * 0.9 + x, c), x=X, n=TURNS, go=bools())
add("series", lambda x: repeat(5, x, lambda i, s: s * x / cast(i + 1) + 1.0), x=X)
add(
    "newton",
    lambda x: let(op.Abs(x) + 0.5, lambda a: repeat(3, a, lambda i, s: (s + a / s) * 0.5)),
    x=X,
)
add(
    "rows",
    lambda x, h: repeat(6, h, lambda i, s: op.Tanh(s @ w(4, 4) + op.Gather(x, i))),
    x=STEPS,
    h=floats(4),
)
add(
    "doubling",
    lambda x: until(x, lambda s: s * 2.0, lambda s: op.Less(op.ReduceL1(s, keepdims=0), 100.0)),
    x=X,
)
add(
    "halving",
    lambda x: until(
        x, lambda s: s * 0.5, lambda s: op.Greater(op.ReduceMax(op.Abs(s), keepdims=0), 2.0)
    ),
    x=X,
)
add(
    "alternating",
    lambda x, n: repeat(
        n, x, lambda i, s: branch(op.Equal(op.Mod(i, 2), 0), lambda: s + x, lambda: op.Sin(s))
    ),
    x=X,
    n=TURNS,
)
add(
    "nested_loops",
    lambda x, n, m: repeat(n, x, lambda i, s: repeat(m, s, lambda j, t: t * 0.99 + 0.01) - x),
    x=X,
    n=TURNS,
    m=TURNS,
)
add(
    "loop_in_branch",
    lambda x, c: branch(
        c, lambda: repeat(3, x, lambda i, s: op.Softplus(s) - 0.5), lambda: op.Abs(x)
    ),
    x=X,
    c=bools(),
)
add(
    "recurrence",
    lambda x, h: scan(h, x, lambda s, t: op.Tanh(t + s @ w(4, 4))),
    x=STEPS,
    h=floats(4),
)
add(
    "backward_returns",
    lambda x: scan([0.0] * 4, x, lambda s, t: t + s * 0.9, scan_input_directions=[1]),
    x=STEPS,
)
add("running_peak", lambda x: x - scan([-9.0] * 4, x, lambda s, t: op.Max(s, t))[1], x=STEPS)
add(
    "spikes",
    lambda x: scan(
        [0.0] * 4, x, lambda s, t: let(s + t, lambda v: op.Where(op.Greater(v, 3.0), 0.0, v))
    ),
    x=STEPS,
)
