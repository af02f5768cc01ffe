"""Makes a module that was given only a prompt into a decoder that can be exported for steps."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from touchstone.authoring.torch import caches
from touchstone.cases import torch_tensors
from touchstone.cases.decoding import first
from touchstone.cases.decoding.decoder import Decoder, InputRole, find, for_steps
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputPlan
from touchstone.cases.signature import Port
from touchstone.numerics.values import Values

# Sizes for the example, which must differ, and be neither 0 nor 1, for export to keep them dynamic.
_PAST, _NEW = 5, 3


def with_cache(inputs: Values, module: torch.nn.Module, parameter: str) -> Values:
    """The inputs with an empty cache, shaped like the one that `module` returns for them."""
    with torch.no_grad():
        result = module(*map(torch_tensors.from_numpy, inputs.values()))
    named = {
        f"{parameter}.{getattr(path[-1], 'key', '')}": leaf
        for path, leaf in pytree.tree_leaves_with_path(result)
        if path
    }
    returned = {name: leaf for name, leaf in named.items() if caches.is_part(name)}
    if not returned:
        raise InputError("steps are for a decoder with a cache, but the module returns none")
    if any(".encoder." in name for name in returned):
        raise InputError(f"for steps of an encoder-decoder, give its filled cache as {parameter!r}")
    return inputs | {n: torch_tensors.to_numpy(x[..., :0, :]) for n, x in returned.items()}


def lengths_open(ports: Sequence[Port]) -> list[Port]:
    """The ports, with a dynamic size wherever one step differs from the next."""
    decoder = _decoder(ports)
    axes = {port.name: (1, "new") for port in decoder.beside_tokens()[:1]}
    axes |= {"token_type_ids": (1, "new")}
    axes |= {slot.port.name: (slot.axis or 0, "past") for slot in decoder.growing}
    sizes = {InputRole.MASK: "past + new", InputRole.POSITIONS: "new", InputRole.PLACES: "new"}
    axes |= {name: (-1, sizes[role]) for name, role in decoder.roles.items() if role in sizes}
    batch = (decoder.beside_tokens()[0].shape or [None])[0]

    def opened(port: Port) -> Port:
        shape = list(port.shape or ())
        if port.name in axes:
            axis, shape[axis] = axes[port.name]
        if isinstance(batch, str) and caches.is_part(port.name):
            shape[0] = batch
        return dataclasses.replace(port, shape=tuple(shape))

    return list(map(opened, ports))


def example(ports: Sequence[Port], inputs: Mapping[str, Any]) -> Values:
    """Example inputs for export, whose lengths all differ. The tokens come from `inputs`."""
    decoder = _decoder(ports)
    grown = {slot.port.name for slot in decoder.growing} | {*decoder.roles}
    spec: dict[str, Any] = {name: Draw() if name in grown else x for name, x in inputs.items()}
    for port in decoder.beside_tokens():
        spec[port.name] = np.take(inputs[port.name], range(_NEW), 1, mode="wrap")
    plan, _ = first.planned(decoder, InputPlan([spec], {"past": _PAST}), steps=1)
    (values,), _ = plan.make(ports)
    return values


def _decoder(ports: Sequence[Port]) -> Decoder:
    """The decoder that has these inputs. They stand in for its outputs, which are not used."""
    return for_steps(find(ports, ports))
