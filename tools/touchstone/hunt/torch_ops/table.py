"""torch's own table of operators, OpInfo: its entries, and their samples as modules."""

import contextlib
import dataclasses
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from touchstone.authoring.torch import exporters, seeding
from touchstone.cases.errors import InputError


@dataclasses.dataclass(frozen=True)
class Sample:
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [x for x in pytree.tree_leaves((self.args, self.kwargs)) if torch.is_tensor(x)]

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> "Sample":
        rest = iter(tensors)
        parts = self.args, self.kwargs
        return Sample(*pytree.tree_map_only(torch.Tensor, lambda _: next(rest), parts))


@dataclasses.dataclass(frozen=True)
class TableEntry:
    """An operator, or one variant of it, with the types that it takes on the CPU."""

    name: str
    function: Callable[..., Any]
    types: frozenset[torch.dtype]
    _list_samples: Callable[..., Iterator[Any]]

    def samples(self, dtype: torch.dtype, seed: int) -> list[Sample]:
        """The samples. Their values are drawn, but a seed gives the same ones on any CPU."""
        with exporters.quiet(), seeding.seeded(seed):
            listed = self._list_samples("cpu", dtype, set_seed=False)
            return [Sample((each.input, *each.args), each.kwargs) for each in listed]


class SampleModule(torch.nn.Module):
    """Takes a sample's tensors, and gives the real tensors among a function's results."""

    def __init__(self, function: Callable[..., Any], sample: Sample) -> None:
        super().__init__()
        self._function, self._sample = function, sample

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        given = self._sample.with_tensors(tensors)
        results = filter(
            torch.is_tensor, pytree.tree_leaves(self._function(*given.args, **given.kwargs))
        )
        # That is the form in which an export gives a complex tensor.
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]


@functools.cache
def entries() -> Mapping[str, TableEntry]:
    """The entries by name, less those whose results torch says are uninitialised memory."""
    if not importlib.util.find_spec("expecttest"):
        raise InputError("torch's operator table needs one more package: pip install expecttest")
    with exporters.quiet(), _settings_kept():
        from torch.testing._internal.common_methods_invocations import op_db
    infos: list[Any] = [info for info in op_db if not info.has_nondeterministic_output]
    return {
        x.full_name: TableEntry(
            x.full_name, x.op, frozenset(x.supported_dtypes("cpu")), x.sample_inputs
        )
        for x in infos
    }


@contextlib.contextmanager
def _settings_kept() -> Iterator[None]:
    """The table is part of torch's tests, which freeze its flags and set Hypothesis's profile."""
    modules: dict[str, Any] = sys.modules
    hypothesis, modules["hypothesis"] = modules.get("hypothesis"), None
    try:
        with mock.patch.object(torch.backends, "disable_global_flags"):
            yield
    finally:
        del modules["hypothesis"]
        if hypothesis:
            modules["hypothesis"] = hypothesis
