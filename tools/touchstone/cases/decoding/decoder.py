"""Recognises a decoder with a cache, and the part that each input plays, by exporters' names.

It also computes the inputs that follow from the number of tokens.
"""

import dataclasses
import enum
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases import graphs, signature
from touchstone.cases.errors import InputError
from touchstone.cases.signature import Port
from touchstone.numerics.values import Tensor, is_float

# What an additive mask hides with. Every float type holds it, and no score makes up for it.
_HIDDEN = -1e4


class InputRole(enum.Enum):
    """An input that follows from how many tokens there are. Its value matches the usual names."""

    MASK = r"(decoder_)?(attention_|attn_)?mask"
    POSITIONS = r"(decoder_)?(position_ids|positions)"
    PLACES = r"cache_positions?|input_pos"
    USES_CACHE = r"use_cache_branch"
    PAST_LENGTH = r"past_seq(uence)?_len(gth)?"
    TOTAL_LENGTH = r"total_seq(uence)?_len(gth)?"
    LAST_PLACE = r"seqlens_k"


# The likeliest first: beside a decoder's own, `input_ids` are its encoder's.
_TOKENS = ("decoder_input_ids", "input_ids", "tokens", "inputs_embeds", "input_embeds")
# Not `past_values` or `past_time_features`, which are a forecaster's.
_CACHE = re.compile(
    r"past([._]\d+)?|past[._](key|value|kv|conv|ssm)([._].*)?|.+\.\d+\.(\w+coder\.)?(key|value)"
    r"|(.+_)?(key|value|k|v|kv)_cache([._]\d+)"
)
_FILLER = {"past", "present", "cache", "new", "in", "out", "output"}
_LENGTH = re.compile(r"past|seq|len|total")
_OF_ENCODER = re.compile(r"encoder|cross")


@dataclasses.dataclass(frozen=True)
class Slot:
    """One input of the cache.

    Attributes:
        present: The output that holds its next value.
        axis: The axis along which it holds tokens. A recurrent state has none.
    """

    port: Port
    present: Port | None
    axis: int | None

    @property
    def is_cross(self) -> bool:
        """Whether it holds the encoder's tokens, and so does not grow."""
        return bool(_OF_ENCODER.search(self.port.name))

    @property
    def batch_axis(self) -> int:
        """GPT-2's exports stack keys and values on a first axis."""
        return int(len(self.port.shape or ()) == 5 and dimension(self.port, 0) == 2)

    @property
    def is_buffer(self) -> bool:
        """Whether it keeps its size, and is filled in place."""
        size = dimension(self.port, self.axis)
        if isinstance(size, int):
            after = self.present and dimension(self.present, self.axis)
            return not isinstance(after, int) or after == size
        return "max" in (size or "")


@dataclasses.dataclass(frozen=True)
class Decoder:
    """A model that takes new tokens, and a cache of what it made of earlier ones.

    Attributes:
        tokens: The input with their ids or embeddings, along axis 1.
        roles: The role of each input that has one, by name.
        logits: The output that scores the next token.
        counts_mask: Whether it reads only the mask's sum, so that no hole in it would be seen.
        head_size: The size of an attention head, for a cache that leaves its last size open.
    """

    inputs: Sequence[Port]
    tokens: Port
    slots: Sequence[Slot]
    roles: Mapping[str, InputRole]
    logits: str | None
    counts_mask: bool = False
    head_size: int | None = None

    @property
    def growing(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.axis is not None and not slot.is_cross]

    @property
    def is_buffered(self) -> bool:
        return any(slot.is_buffer for slot in self.growing)

    def playing(self, role: InputRole) -> Port | None:
        return next((port for port in self.inputs if self.roles.get(port.name) is role), None)

    def beside_tokens(self) -> list[Port]:
        """The tokens, and other inputs with something for each of them, such as its type."""
        length = dimension(self.tokens, 1)
        taken = {self.tokens.name, *self.roles, *(slot.port.name for slot in self.slots)}
        others = (p for p in self.inputs if p.name not in taken and not self.is_encoders(p))
        return [self.tokens, *(p for p in others if length and dimension(p, 1) == length)]

    def is_encoders(self, port: Port) -> bool:
        is_whole = self.tokens.name.startswith("decoder_")
        is_plain = port.name in ("input_ids", "attention_mask")
        return bool(_OF_ENCODER.search(port.name)) or (is_whole and is_plain)


def dimension(port: Port, axis: int | None) -> signature.Dimension:
    shape = port.shape or ()
    return shape[axis] if axis is not None and -len(shape) <= axis < len(shape) else None


def is_cache(name: str) -> bool:
    return bool(_CACHE.fullmatch(name))


def follows(name: str) -> bool:
    """Whether an input follows from the tokens, so that it can be left out."""
    return is_cache(name) or any(re.fullmatch(role.value, name) for role in InputRole)


def find(inputs: Sequence[Port], outputs: Sequence[Port]) -> Decoder | None:
    known = [port for port in inputs if port.shape is not None and port.dtype is not None]
    past = [port for port in known if is_cache(port.name) and len(port.shape or ()) >= 3]
    roles = {p.name: role for p in known for role in InputRole if re.fullmatch(role.value, p.name)}
    rest = [p for p in known if p not in past and p.name not in roles and len(p.shape or ()) >= 2]
    named = (port for name in _TOKENS for port in rest if port.name == name)
    ids = (port for port in rest if port.dtype is not None and port.dtype.kind == "i")
    tokens = next(named, None) or next((p for p in ids if not _OF_ENCODER.search(p.name)), None)
    if not (past and tokens):
        return None
    if tokens.name.startswith("decoder_"):
        roles.pop("attention_mask", None)
    logits = next((port.name for port in outputs if "logits" in port.name), None)
    slots = [Slot(p, present, _token_axis(p)) for p, present in _paired(past, outputs, logits)]
    return Decoder(inputs, tokens, slots, roles, logits)


def of_model(model: onnx.ModelProto) -> Decoder | None:
    """The decoder that a model is, if any, with what its attention nodes say of their inputs."""
    found = find(signature.inputs(model), signature.outputs(model))
    if not found:
        return None
    nodes = list(graphs.all_nodes(model))
    grouped = [node for node in nodes if node.op_type == "GroupQueryAttention"]
    if not grouped:
        return found
    lengths = dict(
        zip(grouped[0].input[5:7], (InputRole.LAST_PLACE, InputRole.TOTAL_LENGTH), strict=False)
    )
    fed = {p.name: lengths[p.name] for p in found.inputs if p.name in lengths}
    head_size = _head_size(grouped[0], nodes, model.graph)
    return dataclasses.replace(
        found, roles={**found.roles, **fed}, counts_mask=True, head_size=head_size
    )


def for_steps(found: Decoder | None) -> Decoder:
    """Raises InputError unless there is a cache that can be fed forward."""
    if not found:
        raise InputError(
            "steps are for a decoder with a cache, but the model does not take both tokens and "
            "an input such as 'past_key_values.0.key'. Export it with its past, or leave steps out"
        )
    for slot in found.slots:
        if not slot.present and not slot.is_cross:
            raise InputError(
                f"steps feed the cache forward, but no output holds the next {slot.port.name!r}"
            )
    return found


def _paired(
    past: Sequence[Port], outputs: Sequence[Port], logits: str | None
) -> Iterator[tuple[Port, Port | None]]:
    """Each cache input with its output: by name, or else by order, as the cache comes last."""
    by_words = {_words(port.name): port for port in outputs}
    presents = [by_words.get(_words(port.name)) for port in past]
    rest = [port for port in outputs[1:] if port.name != logits]
    if not any(presents) and len(rest) == len(past):
        presents = list(rest)
    return zip(past, presents, strict=True)


def _words(name: str) -> tuple[str, ...]:
    """What `past_key_values.0.key` and `present.0.key` have in common."""
    words = re.findall(r"[a-z]+|\d+", name.replace("key_values", ""))
    return tuple(word for word in words if word not in _FILLER)


def _token_axis(port: Port) -> int | None:
    shape = port.shape or ()
    for axis, size in list(enumerate(shape))[1:]:
        if isinstance(size, str) and _LENGTH.search(size):
            return axis
    if re.search("conv|ssm", port.name):
        return None
    usual = len(shape) - 2
    first = 2 if len(shape) == 5 else 1
    open_axes = (a for a in (usual, *range(first, len(shape))) if not isinstance(shape[a], int))
    return next(open_axes, usual)


def _head_size(
    attention: onnx.NodeProto, nodes: Sequence[onnx.NodeProto], graph: onnx.GraphProto
) -> int | None:
    """From the width of the attention's result, as it is declared or as a product takes it."""
    result = attention.output[0]
    declared = (Port.of(v) for v in (*graph.value_info, *graph.output) if v.name == result)
    widths = [dimension(port, -1) for port in declared]
    for node in (node for node in nodes if node.input[:1] == [result]):
        widths += [a.i for a in node.attribute if a.name == "K"]
        if node.op_type == "MatMul":
            widths += [t.dims[0] for t in graph.initializer if t.name == node.input[1]]
    heads = next((a.i for a in attention.attribute if a.name == "num_heads"), 0)
    return next((width // heads for width in widths if heads and isinstance(width, int)), None)


def token_counters(decoder: Decoder, visible: Tensor, new: int, width: int) -> dict[str, Tensor]:
    """The inputs that follow from the number of tokens: masks, positions, lengths and flags.

    Args:
        visible: For each row and each token so far, whether it is no padding.
        new: How many of those tokens, at the end, are not yet in the cache.
        width: The mask's, which is more than the tokens if the cache is a buffer.
    """
    roles = ((port, decoder.roles.get(port.name)) for port in decoder.inputs)
    return {port.name: _counter(port, role, visible, new, width) for port, role in roles if role}


def _counter(port: Port, role: InputRole, visible: Tensor, new: int, width: int) -> Tensor:
    batch, total = visible.shape
    rank = len(port.shape or ())
    places = np.arange(total - new, total)
    match role:
        case InputRole.MASK:
            value = _mask(port, visible, places, width)
        case InputRole.POSITIONS:
            value = np.maximum(visible.cumsum(1) - 1, 0)[:, total - new :]
            value = value if rank > 1 else value[0]
        case InputRole.PLACES:
            value = places if rank < 2 else np.tile(places, (batch, 1))
        case InputRole.LAST_PLACE:
            value = (visible.sum(1) - 1).reshape(-1, *[1] * (rank - 1))
        case InputRole.TOTAL_LENGTH:
            value = np.array(total)
        case InputRole.PAST_LENGTH:
            value = np.array(total - new)
        case InputRole.USES_CACHE:
            value = np.array(total > new)
    return _fitted(value, port)


def _mask(port: Port, visible: Tensor, places: Tensor, width: int) -> Tensor:
    """A mask of more than two axes is causal too, and one of floats is then additive."""
    mask = np.pad(visible, [(0, 0), (0, max(width - visible.shape[1], 0))])
    if (rank := len(port.shape or ())) <= 2:
        return mask
    causal = mask[:, None] & (np.arange(mask.shape[1]) <= places[:, None])
    causal = np.expand_dims(causal, tuple(range(1, rank - 2)))
    is_added = port.dtype is not None and is_float(port.dtype)
    return np.where(causal, 0, _HIDDEN) if is_added else causal


def _fitted(value: Tensor, port: Port) -> Tensor:
    """The value in the port's type and rank. A port that holds one position gets the first."""
    declared = port.shape or ()
    value = value[(0,) * max(value.ndim - len(declared), 0)]
    value = np.array(value, port.dtype, ndmin=len(declared))
    if declared[-1:] == (1,):
        value = value[..., :1]
    sizes = zip(declared, value.shape, strict=True)
    try:
        return np.broadcast_to(value, [d if isinstance(d, int) else n for d, n in sizes]).copy()
    except ValueError as error:
        raise InputError(
            f"input {port.name!r} is {port}, but the tokens and the cache ask for "
            f"{list(value.shape)}"
        ) from error
