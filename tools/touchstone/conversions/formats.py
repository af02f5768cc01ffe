"""A model's narrow formats, and how to run it with other roundings that are just as fair.

Nobody can tell from a stored code which way it was rounded. But to move one code in twelve by one
step gives an error of the same size, so such a run shows how much error the formats explain.
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from touchstone.cases import graphs, signature, traits
from touchstone.numerics import runs
from touchstone.numerics.floats import DType, is_wide, limits, precision, round_to
from touchstone.numerics.operation import QUANTISERS, Rounding
from touchstone.numerics.values import Tensor, Value, dtype_name, is_float
from touchstone.oracle.graph.evaluator import Step
from touchstone.oracle.graph.operations import hook_for
from touchstone.oracle.graph.operators.quantized import accuracy
from touchstone.oracle.graph.operators.quantized.blocks import unpack
from touchstone.oracle.graph.protos import dtype_of, read_tensor

# Rounds each result to its declared type, where it may overflow.
_to_declared_types = hook_for(runs.stepwise_run)

# One code in this many is moved by a step.
_ODDS = 12
# Calibration sees only some inputs, so others may take a tensor this many times as far.
MILD_CLIP = 2
_MILD_CLIPPING = {MILD_CLIP: 0.01, 1.5: 0.25}  # For each reach, the share that may clip.

# MatMulBnb4's FP4 codes, from the least value to the greatest. Those of its NF4 are in order.
_FP4 = np.array([11, 10, 13, 12, 15, 14, 9, 8, 0, 1, 6, 7, 4, 5, 2, 3], np.uint8)


class Perturbation(np.random.Generator):
    """Draws which codes move by a step. With `is_full`, every code does."""

    def __init__(self, seed: int, *, is_full: bool = False) -> None:
        super().__init__(np.random.PCG64(seed))
        self.is_full = is_full


@dataclasses.dataclass(frozen=True)
class Storage:
    """How a tensor is held: as floats, or as codes that stand for `(code - zero) * scale`."""

    dtype: DType
    scale: float = 1
    zero: float = 0

    @property
    def span(self) -> tuple[float, float]:
        ends = float(limits(self.dtype).min), float(limits(self.dtype).max)
        return (ends[0] - self.zero) * self.scale, (ends[1] - self.zero) * self.scale

    @property
    def is_narrow(self) -> bool:
        return self.dtype.itemsize < 4

    def real(self, codes: Tensor) -> Tensor:
        return np.asarray((codes.astype(np.float64) - self.zero) * self.scale)

    def rounded(self, values: Tensor) -> Tensor:
        """The real values that these become when they are stored in this way."""
        codes = values / self.scale + self.zero
        if not is_float(self.dtype):
            codes = np.clip(np.rint(codes), limits(self.dtype).min, limits(self.dtype).max)
        return self.real(round_to(codes, self.dtype))

    def clips_mildly(self, overshoots: Tensor) -> bool:
        """Whether the clipping is no worse than honest calibration can give.

        `overshoots` say how far past the span each element of a tensor is.
        """
        reach = 1 + overshoots.max(initial=0) / max(map(abs, self.span))
        count = np.count_nonzero(overshoots > self.scale)
        return any(
            reach <= most and count <= max(share * overshoots.size, 2)
            for most, share in _MILD_CLIPPING.items()
        )

    def __str__(self) -> str:
        return dtype_name(self.dtype)


def as_declared(step: Step) -> list[Value]:
    """A hook that rounds as the model says: to each type, and as coarsely as a node asks."""
    is_whole_node = step.operator and step.operator.coarseness(step.node)
    if is_whole_node and step.node.op_type == "MatMulNBits":
        a, *others = step.inputs
        y = step.compute([_coarse_activations(np.asarray(a), step.node), *others])[0]
        return [round_to(np.asarray(y), np.dtype(step.output_dtypes[0]))]
    return _to_declared_types(step)


def _coarse_activations(a: Tensor, node: onnx.NodeProto) -> Tensor:
    attributes = {each.name: each.i for each in node.attribute}
    if (level := attributes["accuracy_level"]) != accuracy.INT8:
        return round_to(a, np.dtype(accuracy.COARSE[level]))
    step = accuracy.int8_steps(a, attributes["block_size"])
    return np.asarray(np.rint(a / np.where(step == 0, 1, step)) * step)


class Formats:
    """What is narrow in a converted model."""

    def __init__(self, converted: onnx.ModelProto, original: onnx.ModelProto) -> None:
        self._model = converted
        is_double = np.dtype(np.float64) in (p.dtype for p in signature.outputs(original))
        self._wide_bytes = 8 if is_double else 4
        self._unchanged = {_identity(tensor) for tensor in graphs.all_tensors(original)}
        self._readers = {
            node.input[index]: node
            for node in graphs.all_nodes(converted)
            for index in traits.of(node.op_type).code_operands
            if index < len(node.input)
        }

    @functools.cached_property
    def are_narrow(self) -> bool:
        ports = (*signature.inputs(self._model), *signature.outputs(self._model))
        nodes = list(graphs.all_nodes(self._model))
        dtypes = [port.dtype for port in ports if port.dtype is not None]
        dtypes += [
            dtype_of(a.i) for node in nodes for a in node.attribute if a.name == "to" and a.i
        ]
        dtypes += [dtype_of(t.data_type) for t in graphs.all_tensors(self._model) if t.data_type]
        return self.has_codes or any(map(self._is_narrow_float, dtypes))

    @property
    def has_codes(self) -> bool:
        """Whether the model is quantised."""
        weights = (dtype_of(tensor.data_type) for tensor, _ in self._rounded(self._model))
        operators = map(traits.of, graphs.operators(self._model))
        return any(each.has_scales for each in operators) or any(map(is_code, weights))

    def perturbed(self, rng: Perturbation) -> onnx.ModelProto:
        """A copy whose narrow weights are as far from the model's as those are from the truth."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for tensor, reader in self._rounded(model):
            codes = read_tensor(tensor)
            if is_float(codes.dtype):
                codes = _perturb_floats(codes, rng)
            elif reader and traits.of(reader.op_type).bits_attribute and codes.dtype == np.uint8:
                codes = _perturb_packed(codes, reader, rng)
            elif (codes != codes.flat[:1]).any():  # One number is exact, whatever its scale.
                codes = _perturb(codes, rng, int(limits(codes.dtype).min), limits(codes.dtype).max)
            tensor.CopyFrom(numpy_helper.from_array(codes, tensor.name))
        return model

    def _rounded(
        self, model: onnx.ModelProto
    ) -> Iterator[tuple[onnx.TensorProto, onnx.NodeProto | None]]:
        for tensor in graphs.all_tensors(model):
            if not tensor.data_type or (tensor.name and _identity(tensor) in self._unchanged):
                continue
            dtype, reader = dtype_of(tensor.data_type), self._readers.get(tensor.name)
            if self._is_narrow_float(dtype) or (reader and is_code(dtype)):
                yield tensor, reader

    def _is_narrow_float(self, dtype: DType) -> bool:
        return is_float(dtype) and dtype.itemsize < self._wide_bytes


def rounded_otherwise(step: Step, rng: Perturbation) -> list[Value]:
    """A step's results with floats unrounded and codes perturbed. Values out of range stay lost."""
    op_traits = traits.of(step.node.op_type)
    is_quantiser = op_traits.quantises and op_traits.has_scales
    outputs = list(_to_declared_types(step))
    for index, (exact, y) in enumerate(zip(exact_outputs(step), outputs, strict=True)):
        dtype = step.output_dtypes[index]
        if not isinstance(y, np.ndarray) or not isinstance(exact, np.ndarray) or dtype is None:
            continue
        if index == 0 and is_code(dtype) and _rounds_to_codes(step):
            outputs[0] = _perturb_result(step, y, rng)
        elif index == 0 and is_quantiser and dtype.itemsize == 1 and is_float(dtype):
            outputs[0] = _perturb_floats(round_to(y, dtype), rng)
        elif is_float(dtype) and exact is not y:
            outputs[index] = np.where(np.isfinite(y) & (y != 0), exact, y)
    return outputs


def exact_outputs(step: Step) -> list[Value]:
    """A step's results before any rounding. For a cast between floats, that is its operand."""
    dtypes = (*step.input_dtypes[:1], *step.output_dtypes)
    if step.node.op_type in ("Cast", "CastLike") and all(
        d is not None and is_float(d) for d in dtypes
    ):
        return step.inputs[:1]
    return step.outputs


def fair_error(dtype: DType) -> float:
    """The relative error that any rewrite of a few nodes may make in a float type."""
    return max(8 * precision(dtype).inner_epsilon, precision(dtype).epsilon)


def _rounds_to_codes(step: Step) -> bool:
    rounding = step.operator and step.operator.rounding
    return rounding in (*QUANTISERS, Rounding.STEP)


def _identity(tensor: onnx.TensorProto) -> tuple[object, ...]:
    return tensor.name, tensor.data_type, *tensor.dims


def is_code(dtype: DType) -> bool:
    return "int" in dtype.name and dtype.itemsize <= 2


def _perturb(codes: Tensor, rng: Perturbation, low: int, high: int) -> Tensor:
    """Moves one code in twelve, or about one of fewer, by a step, which is inwards at the ends."""
    odds = 1 if rng.is_full else int(np.clip(codes.size, 1, _ODDS))
    draws = rng.integers(2 * odds, size=codes.size, dtype=np.uint8)
    places, perturbed = np.flatnonzero(draws < 2), codes.flatten()
    old = perturbed[places].astype(np.int64)
    new = old + 2 * draws[places].astype(np.int64) - 1
    perturbed[places] = np.where((new < low) | (new > high), 2 * old - new, new)
    return perturbed.reshape(codes.shape)


def _perturb_result(step: Step, codes: Tensor, rng: Perturbation) -> Tensor:
    """Perturbs a node's codes, but for those at either end, which were most likely clipped."""
    low, high = int(limits(codes.dtype).min), int(limits(codes.dtype).max)
    if rng.is_full:
        return _perturb(codes, rng, low, high)
    perturbed = np.where((codes == low) | (codes == high), codes, _perturb(codes, rng, low, high))
    x, scale = step.inputs[0], [*step.outputs[1:], *step.inputs[1:], None][0]
    if isinstance(x, np.ndarray) and is_wide(x) and getattr(scale, "size", 0) == 1:
        # But a plain quantiser shows which values were only too small for its first step.
        steps = np.where(codes == low, np.clip(x / scale, 0, 0.5), 0)
        perturbed[rng.random(x.shape, np.float32) < steps**2] = low + 1
    return perturbed


def _perturb_floats(values: Tensor, rng: Perturbation) -> Tensor:
    """Moves some floats to their neighbours. Whole numbers, such as exponents, count as exact."""
    bits = values.view(f"u{values.itemsize}")
    perturbed = _perturb(bits, rng, 0, np.iinfo(bits.dtype).max)
    moved = np.flatnonzero(perturbed != bits)
    old, new = (x.ravel()[moved].view(values.dtype).astype(np.float64) for x in (bits, perturbed))
    is_whole = (old == np.rint(old)).all()
    undone = moved[is_whole | (old == 0) | ~np.isfinite(old) | ~np.isfinite(new)]
    perturbed.flat[undone] = bits.flat[undone]
    return perturbed.view(values.dtype)


def _perturb_packed(packed: Tensor, reader: onnx.NodeProto, rng: Perturbation) -> Tensor:
    attributes = {each.name: each.i for each in reader.attribute}
    bits = attributes.get(traits.of(reader.op_type).bits_attribute or "", 4)
    codes = unpack(packed.reshape(-1, 1), bits)
    if reader.op_type == "MatMulBnb4" and not attributes.get("quant_type"):
        codes = _FP4[_perturb(np.argsort(_FP4)[codes], rng, 0, 15)]
    else:
        codes = _perturb(codes, rng, 0, 2**bits - 1)
    shifted = (codes[:, i] << (i * bits) for i in range(codes.shape[1]))
    return np.asarray(sum(shifted), np.uint8).reshape(packed.shape)
