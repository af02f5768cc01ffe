"""The rewrite that makes a model's noise an input, so that every run of it gets the same.

Noise of a fixed shape is an input of that shape. Any other is read from a pool, round and round,
so that it serves every shape that the model comes to. docs/models.md has the rest.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from touchstone.cases import graphs, inputs, random_nodes, rewriting
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.random_nodes import RandomNode
from touchstone.cases.rewriting import Rewritten, Unfit
from touchstone.numerics.values import Tensor

# A prime, so that no axis of a tensor is in step with it.
POOL = 16381
# How much further into the pool each turn of a loop starts.
_STRIDE = 6257
_LARGEST_INPUT = 2**22
_LABELS_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Noise:
    """A new input, and the law that its values follow."""

    name: str
    label: str
    law: Literal["normal", "uniform", "gumbel"]
    parameters: tuple[float, float]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that any generator would give."""
        first, second = self.parameters
        if self.law == "uniform":
            return first, second - (second - first) * 2**-24
        reach = 9 if self.law == "normal" else 40
        return first - reach * second, first + reach * second

    def draw(self, rng: np.random.Generator) -> Tensor:
        first, second = self.parameters
        if self.law == "uniform":  # Of 24 bits, so that float32 rounds none up to 1.
            second, unit = second - first, rng.random(self.shape, np.float32).astype(float)
        else:
            unit = getattr(rng, self.law)(size=self.shape)
        return np.asarray(first + second * unit).astype(self.dtype)


def rewrite(case: Case, folder: Path) -> Iterator[Rewritten]:
    """The case with its noise among its inputs, if it draws any. Raises Unfit."""
    path = case.models[Format.ONNX]
    model, noises = lift(model_files.load_graph(path))
    if not noises:
        return
    input_sets = tuple(
        {**given, **{n.name: n.draw(inputs.stream((case.seed or 0, i), n.name)) for n in noises}}
        for i, given in enumerate(case.input_sets)
    )
    lifted = rewriting.with_graph(case, model, folder)
    lifted = dataclasses.replace(lifted, input_sets=input_sets, original=path)
    shown = [f"{each.label} reads the input {each.name!r}" for each in noises[:_LABELS_SHOWN]]
    more = f", and so do {len(noises) - len(shown)} more" * (len(noises) > len(shown))
    yield Rewritten(case, lifted, (Note(NoteKind.LIFTED_NOISE, ", ".join(shown) + more),))


def lift(original: onnx.ModelProto) -> tuple[onnx.ModelProto, list[Noise]]:
    """A copy that draws nothing, and its new inputs. Raises Unfit."""
    model = random_nodes.inlined(original)
    taken = {info.name for info in model.graph.input} | {t.name for t in model.graph.initializer}
    taken.update(name for node in graphs.all_nodes(model) for name in (*node.input, *node.output))
    prefixes = {name.partition("/")[0] for name in taken}
    names = (name for i in itertools.count() if (name := f"noise_{i}") not in prefixes)
    opset = random_nodes.opset(model)
    stand_ins = [_StandIn(each, next(names), opset) for each in random_nodes.find(model)]
    for stand_in in stand_ins:
        stand_in.take_place()
        noise = stand_in.noise
        element = helper.np_dtype_to_tensor_dtype(noise.dtype)
        model.graph.input.append(helper.make_tensor_value_info(noise.name, element, noise.shape))
    return model, [each.noise for each in stand_ins]


class _StandIn:
    """The nodes that do one random node's work, on noise that they are given."""

    noise: Noise

    def __init__(self, random: RandomNode, name: str, opset: int) -> None:
        self._random, self._name, self._opset = random, name, opset
        self._nodes: list[onnx.NodeProto] = []
        is_double = random.operand_type == TensorProto.DOUBLE
        self._working = TensorProto.DOUBLE if is_double else TensorProto.FLOAT
        node = random.node
        if node.op_type not in random_nodes.SHAPED and not any(node.input[:1]):
            raise Unfit(f"{random.label} has no input")
        if random.result_type not in helper.get_all_tensor_dtypes():
            raise Unfit(f"{random.label} has no valid dtype")
        builders: dict[str, Callable[..., None]] = {
            "Bernoulli": self._coin,
            "Multinomial": self._choice,
            "Dropout": self._dropout,
        }
        builders.get(node.op_type, self._plain)(*node.input)

    def take_place(self) -> None:
        nodes = self._random.graph.node
        index = next(i for i, node in enumerate(nodes) if node.output == self._random.node.output)
        del nodes[index]
        for node in reversed(self._nodes):
            nodes.insert(index, node)

    def _plain(self, like: str = "") -> None:
        random = self._random
        law: Any = "normal" if "Normal" in random.node.op_type else "uniform"
        noise = self._read(like, random.fixed_shape, law, random.parameters, random.result_type)
        self._give(0, "Identity", noise)

    def _coin(self, x: str) -> None:
        chance = self._within_one(
            self._cast(x, self._random.operand_type, self._working), "Greater"
        )
        hit = self._add("Less", self._read(x, self._random.fixed_shape), chance)
        self._give(0, "Cast", hit, to=self._random.result_type)

    def _choice(self, x: str) -> None:
        """The largest of the logits plus Gumbel noise is a draw from their softmax."""
        random = self._random
        samples = random.attributes.get("sample_size", 1)
        logits = self._cast(x, random.operand_type, TensorProto.FLOAT)
        rows = self._add("Reshape", logits, self._constant([0, 1, -1]))
        if samples > 1:
            rows = self._add("Tile", rows, self._constant([1, samples, 1]))
        shape = (fixed[0], samples, fixed[-1]) if (fixed := random.fixed_shape) else None
        noisy = self._add("Add", rows, self._read(rows, shape, "gumbel", element=TensorProto.FLOAT))
        self._give(0, "Cast", self._add("ArgMax", noisy, axis=2, keepdims=0), to=random.result_type)

    def _dropout(self, x: str, ratio: str, training: str) -> None:
        random, working = self._random, self._working
        rate = self._add("Cast", training, to=working)
        if random.ratio is None:
            rate = self._add("Mul", rate, self._add("Cast", ratio, to=working))
            rate = self._within_one(rate, "GreaterOrEqual")
        else:
            rate = self._add("Mul", rate, self._constant(random.ratio, working))
        mask = self._add("GreaterOrEqual", self._read(x, random.fixed_shape), rate)
        kept = self._add("Mul", x, self._add("Cast", mask, to=random.operand_type))
        share = self._add("Sub", self._constant(1, working), rate)
        self._give(0, "Div", kept, self._cast(share, working, random.operand_type))
        if any(random.node.output[1:]):
            self._give(1, "Identity", mask)

    def _within_one(self, chance: str, above: str) -> str:
        """The same values; but, as with the node itself, no result unless they are chances."""
        zero, one = (self._constant(value, self._working) for value in (0, 1))
        outside = self._add("Or", self._add("Less", chance, zero), self._add(above, chance, one))
        index = self._add("Cast", outside, to=TensorProto.INT64)
        ones = self._add("Gather", self._constant([1], self._working), index)
        self._nodes[-1].name = f"{self._random.label} needs chances from 0 to 1"
        return self._add("Mul", chance, ones)

    def _read(
        self,
        like: str,
        shape: tuple[int, ...] | None,
        law: Literal["normal", "uniform", "gumbel"] = "uniform",
        parameters: tuple[float, float] = (0, 1),
        element: int | None = None,
    ) -> str:
        """Noise in the shape of `like`, or in `shape` where that is known."""
        random, dtype = self._random, helper.tensor_dtype_to_np_dtype(element or self._working)
        if shape is not None and not random.turns and 0 < math.prod(shape) <= _LARGEST_INPUT:
            self.noise = Noise(self._name, random.label, law, parameters, shape, dtype)
            return self._name
        self.noise = Noise(self._name, random.label, law, parameters, (POOL,), dtype)
        sizes = self._add("Shape", like) if like else self._constant(shape)
        count = self._add("Size", like) if like else self._constant(math.prod(shape or ()))
        places = self._count_to(count)
        for depth, turn in enumerate(random.turns, 1):
            start = self._add("Mul", turn, self._constant(pow(_STRIDE, depth, POOL)))
            places = self._add("Add", places, start)
        flat = self._add("Gather", self._name, self._wrapped(places))
        return self._add("Reshape", flat, sizes, **({"allowzero": 1} if self._opset >= 14 else {}))

    def _count_to(self, count: str) -> str:
        if self._opset >= 11:
            return self._add("Range", self._constant(0), count, self._constant(1))
        if self._opset < 9:
            raise Unfit(
                f"before opset 9, noise of no fixed shape cannot be fed to {self._random.label}"
            )
        ones = self._add(
            "ConstantOfShape",
            self._add("Reshape", count, self._constant([1])),
            value=numpy_helper.from_array(np.ones(1, np.float32)),
        )
        return self._add("NonZero", ones)

    def _wrapped(self, places: str) -> str:
        pool = self._constant(POOL)
        if self._opset >= 10:
            return self._add("Mod", places, pool)
        return self._add("Sub", places, self._add("Mul", self._add("Div", places, pool), pool))

    def _cast(self, x: str, source: int, target: int) -> str:
        return x if source == target else self._add("Cast", x, to=target)

    def _constant(
        self, value: float | Sequence[int] | None, element: int = TensorProto.INT64
    ) -> str:
        stored = element if self._opset >= 9 else TensorProto.FLOAT  # Older ones are all floats.
        tensor = numpy_helper.from_array(np.array(value, helper.tensor_dtype_to_np_dtype(stored)))
        return self._cast(self._add("Constant", value=tensor), stored, element)

    def _add(self, operator: str, *operands: str, **attributes: Any) -> str:
        output = f"{self._name}/{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, operands, [output], **attributes))
        return output

    def _give(self, index: int, operator: str, *operands: str, **attributes: Any) -> None:
        self._add(operator, *operands, **attributes)
        self._nodes[-1].output[0] = self._random.node.output[index]
