"""A cache of the transformers library, as plain tensors: `past_key_values.0.key` and so on."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from touchstone.cases.errors import InputError

PRESENT = "present"
# The names that transformers has used for a cache, as an argument and as a result.
_NAMES = ("past_key_values", "cache", "cache_params")
_STATES = ("conv_state", "recurrent_state")
# Export takes these as constants, and could not branch on a tensor.
_SWITCHES = ("use_cache", "return_dict")
_PART = re.compile(r"(?P<cache>\w+)\.(?P<layer>\d+)\.((?P<side>\w+coder)\.)?(?P<half>key|value)")


def is_cache(value: object) -> bool:
    # A cache exists only once this is imported.
    library = sys.modules.get("transformers.cache_utils")
    return library is not None and isinstance(value, library.Cache)


def is_part(name: str) -> bool:
    return bool(_PART.fullmatch(name))


def parameter_of(callee: Callable[..., Any]) -> str:
    """The name under which a module or a function takes its cache."""
    parameters = inspect.signature(getattr(callee, "forward", callee)).parameters
    return next((name for name in _NAMES if name in parameters), _NAMES[0])


def split(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs with each cache as its tensors; and the arguments that hold no tensor."""
    inputs, constants = dict[str, Any](), dict[str, Any]()
    for name, value in given.items():
        if is_cache(value) and (tensors := parts(value)):
            if not all(is_part(f"{name}.{part}") for part in tensors):
                raise InputError(
                    f"{name} holds a recurrent state, which can be returned but not given"
                )
            inputs |= {
                f"{name}.{part}": tensor.detach().clone() for part, tensor in tensors.items()
            }
        elif is_cache(value) or (name in _SWITCHES and isinstance(value, bool)):
            constants[name] = value
        else:
            inputs[name] = value
    return inputs, constants


def joined(inputs: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """The arguments for a module, with a new cache in place of each one's tensors."""
    arguments: dict[str, Any] = {}
    caches: dict[str, dict[str | None, dict[int, dict[str, torch.Tensor]]]] = {}
    for name, tensor in inputs.items():
        if part := _PART.fullmatch(name):
            layers = caches.setdefault(part["cache"], {}).setdefault(part["side"], {})
            layers.setdefault(int(part["layer"]), {})[part["half"]] = tensor
            arguments[part["cache"]] = None  # This holds the cache's place in the order.
        else:
            arguments[name] = tensor
    for name, sides in caches.items():
        import transformers

        if None in sides:
            arguments[name] = _dynamic_cache(sides[None])
        else:
            both = (_dynamic_cache(sides.get(side, {})) for side in ("decoder", "encoder"))
            arguments[name] = transformers.EncoderDecoderCache(*both)
    return arguments


def parts(cache: Any) -> dict[str, torch.Tensor]:
    """A cache's tensors, by names such as `0.key`, or `0.decoder.key` and `0.encoder.key`."""
    if not hasattr(cache, "cross_attention_cache"):
        return dict(_layers(cache, ""))
    own, cross = cache.self_attention_cache, cache.cross_attention_cache
    return dict((*_layers(own, "decoder."), *_layers(cross, "encoder.")))


def opened(result: Any) -> Any:
    """A module's result with each cache as a dict of tensors, or as it is if it has none."""
    if is_cache(result):
        return {PRESENT: parts(result)}
    if isinstance(result, Mapping) and any(map(is_cache, result.values())):
        return {
            (PRESENT if key in _NAMES else key): parts(value) if is_cache(value) else value
            for key, value in result.items()
        }
    if isinstance(result, tuple | list) and any(map(is_cache, result)):
        return tuple(map(opened, result))
    return result


def open_results(module: torch.nn.Module) -> None:
    """Makes the module return each cache as a dict of tensors.

    This uses a hook, since a wrapper would change the export of a module that has no cache.
    """
    if "transformers.cache_utils" in sys.modules:
        module.register_forward_hook(_open_result)


def _open_result(module: torch.nn.Module, inputs: object, result: Any) -> Any:
    return opened(result)


def _layers(cache: Any, side: str) -> Iterator[tuple[str, torch.Tensor]]:
    """A layer holds keys and values, or a state-space model's states, or both."""
    for index, layer in enumerate(cache.layers):
        kind = type(layer).__name__
        if not kind.startswith(("Dynamic", "LinearAttention")) or "Static" in kind:
            raise InputError(f"a cache with a {kind} is not supported; use a DynamicCache")
        if getattr(layer, "keys", None) is not None:
            yield f"{index}.{side}key", layer.keys
            yield f"{index}.{side}value", layer.values
        for name in _STATES:
            states = getattr(layer, f"{name}s", {}).items()
            yield from ((f"{index}.{side}{name}_{n}", x) for n, x in states if x is not None)


def _dynamic_cache(layers: Mapping[int, Mapping[str, torch.Tensor]]) -> Any:
    import transformers

    cache: Any = transformers.DynamicCache()
    for index, halves in sorted(layers.items()):
        if len(halves) != 2:
            raise InputError(f"layer {index} of the cache needs both its key and its value")
        # Only `update` makes a layer, but what it appends would be copied in every export.
        cache.update(halves["key"][..., :0, :], halves["value"][..., :0, :], index)
        cache.layers[index].keys, cache.layers[index].values = halves["key"], halves["value"]
    return cache
