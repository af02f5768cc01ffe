"""Makes the graph of a recipe: a pattern with its knobs turned, or one grown at random."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from touchstone.cases import graphs
from touchstone.hunt.graphs import tensors
from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators.family import RandomOperator
from touchstone.hunt.graphs.operators.table import OPERATORS
from touchstone.hunt.graphs.patterns.family import OPSETS, Pattern
from touchstone.hunt.graphs.patterns.table import PATTERNS
from touchstone.hunt.knobs import InvalidChoices, Knobs
from touchstone.numerics.values import Values

RANDOM = "random"
OPSET, TYPE, TAIL, FOLLOWED = "opset", "type", "tail", "followed"
STEPS = tuple(f"step {number}" for number in range(1, 7))
STEP_OPTIONS = (None, *OPERATORS.values())

_LOCAL = "local"


def build(choices: Knobs) -> tuple[onnx.ModelProto, Values]:
    """The model and its inputs. Raises InvalidChoices."""
    subject = choices.recipe.subject
    pattern = _RANDOM if subject == RANDOM else PATTERNS[subject]
    g = Builder(choices, choices.pick(OPSET, pattern.opsets), choices.pick(TYPE, pattern.types))
    made = pattern.make(g)
    outputs = [made] if isinstance(made, Value) else [*made]
    if subject != RANDOM and g.seldom(TAIL, False, True):
        with g.scope(TAIL):
            outputs[0] = g.pick("operator", *OPERATORS.values()).apply(g, outputs[0])
    elif subject != RANDOM and g.flag(FOLLOWED):  # Many passes leave a graph's outputs alone.
        outputs = [g.graph.node("Neg", [y], {})[0] if y.dtype.kind == "f" else y for y in outputs]
    outputs = list({y.name: y for y in (*outputs, *g.shown)}.values())
    place = g.seldom("within", _as_it_is, _in_branch, _in_function)
    return g.graph.finish(place(g, outputs))


def _grow(g: Builder) -> Sequence[Value]:
    """A step that does not fit is left out, so that any of them can be."""
    for name in STEPS:
        if operator := g.pick(name, *STEP_OPTIONS):
            shown = len(g.shown)
            with g.scope(name):
                try:
                    g.pool.append(_step(g, operator))
                except InvalidChoices:
                    del g.shown[shown:]
    read = {name for node in g.graph.nodes for name in graphs.names_read(node)}
    return [y for y in g.pool if y.name not in read] or g.pool[-1:]


def _step(g: Builder, operator: RandomOperator) -> Value:
    fitting = [x for x in reversed(g.pool) if operator.fits(x, g.opset)]
    x = g.pick("operand", None, *fitting[:1] * 4, *fitting[1:3])
    return operator.apply(g, x or operator.new_input(g))


def _as_it_is(g: Builder, outputs: Sequence[Value]) -> Sequence[Value]:
    return outputs


def _in_branch(g: Builder, outputs: Sequence[Value]) -> Sequence[Value]:
    """The inputs and the weights stay outside, where a pass must look for them."""
    if g.opset < 11 and any(size < 1 for y in outputs for size in y.shape):
        raise InvalidChoices("both branches must then give the same shapes")
    nodes, g.graph.nodes = g.graph.nodes, []

    def taken() -> Sequence[Value]:
        g.graph.nodes += nodes
        return outputs

    def zeros() -> Sequence[Value]:
        shapes = [[max(size, 1) for size in y.shape] for y in outputs]
        return [
            g.graph.constant(np.zeros(s, y.dtype)) for s, y in zip(shapes, outputs, strict=True)
        ]

    branches = {"then_branch": g.graph.body(taken)[0], "else_branch": g.graph.body(zeros)[0]}
    condition = (g.graph.constant if g.flag("known branch") else g.graph.input)(np.array(True))
    return g.graph.node("If", [condition], branches, [True] * len(outputs), like=outputs)


def _in_function(g: Builder, outputs: Sequence[Value]) -> Sequence[Value]:
    nodes, names = g.graph.nodes, [y.name for y in outputs]
    made = {name for node in nodes for name in node.output}
    if not made.issuperset(names) or any(node.domain for node in nodes):
        raise InvalidChoices("a function must make its outputs, from operators that it imports")
    taken = sorted({name for node in nodes for name in graphs.names_read(node)} - made)
    opsets = [helper.make_opsetid("", g.opset)]
    g.graph.functions.append(helper.make_function(_LOCAL, "Block", taken, names, nodes, opsets))
    g.graph.nodes = [helper.make_node("Block", taken, names, domain=_LOCAL)]
    return outputs


_RANDOM = Pattern(_grow, tensors.TYPES, OPSETS, 0)
