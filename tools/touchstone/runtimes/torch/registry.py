"""Which function implements which versions of which operator.

An operator is a plain function. Its inputs are positional, with None for one left out, and it
returns a value, or a tuple of them. Its attributes are keywords, with the defaults of the schema
filled in; `Literal` lists the values that it implements. It may also ask for these keywords:

    output_count    how many outputs the node has
    generator       the node's own random stream, seeded by its `seed` attribute if it has one
"""

import collections
import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from touchstone.runtimes.errors import Unsupported

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    versions: range
    any_type: bool
    parameters: Mapping[str, inspect.Parameter]

    def takes(self, attribute: str) -> bool:
        """Whether the function takes an attribute, by name or through `**attributes`."""
        kinds = (each.kind for each in self.parameters.values())
        return attribute in self.parameters or inspect.Parameter.VAR_KEYWORD in kinds

    def check(self, attributes: Mapping[str, Any]) -> None:
        """Refuses an attribute, or a value of one, that the function was not written for."""
        for name, value in attributes.items():
            if not self.takes(name):
                raise Unsupported(f"attribute {name} is not implemented")
            annotation: Any = name in self.parameters and self.parameters[name].annotation
            if typing.get_origin(annotation) is Literal and value not in annotation.__args__:
                raise Unsupported(f"{name}={value!r} is not implemented")


_kernels: dict[tuple[str, str], list[Kernel]] = collections.defaultdict(list)


def operator(
    name: str, first: int, last: int, *, domain: str = "", any_type: bool = False
) -> Callable[[F], F]:
    """Registers a function for the versions of an operator from `first` to `last`.

    Only a function that declares `any_type` is given the types that torch lacks.
    """

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters
        _kernels[domain, name].append(
            Kernel(function, range(first, last + 1), any_type, parameters)
        )
        return function

    return register


def kernels(domain: str, name: str) -> list[Kernel]:
    return _kernels.get((domain, name), [])
