"""A torch module that can be run in float64 many times, each as if it were the first."""

import collections
import contextlib
import copy
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from touchstone.cases import torch_programs, writes
from touchstone.cases.torch_tensors import from_numpy, numpy_dtype
from touchstone.numerics.floats import DType, round_to
from touchstone.numerics.operation import Bounds
from touchstone.numerics.refusals import Refused, require
from touchstone.numerics.runs import NoisyRun, Visitor
from touchstone.numerics.values import Tensor, Values
from touchstone.oracle.eager.calls import Shadows
from touchstone.oracle.eager.dataflow import Dataflow
from touchstone.oracle.eager.mode import WideMode


class Program:
    """The counterpart of the ONNX `Evaluator`. Its runs leave the module as they found it.

    After the names of the module's results, `output_names` may have names from `cases.writes`.

    Attributes:
        written: Such a name for each input and buffer that a run has written so far.
        bounds: In the latest run, the range of each output whose operator has one.
    """

    def __init__(self, module: torch.nn.Module, output_names: Sequence[str]) -> None:
        self._module = module
        self._output_names = [name for name in output_names if not writes.is_write(name)]
        self._write_names = [name for name in output_names if writes.is_write(name)]
        self.written: list[str] = []
        self.bounds: dict[str, Bounds] = {}
        self._shadows = Shadows()  # Shared by the runs, so that weights are widened once.
        self._sorts_unstably = False

    def run(self, inputs: Values) -> Values:
        """The outputs, rounded to the types that the module returns."""
        outputs = self._run(inputs, None)
        return {name: round_to(wide, dtype) for name, (wide, dtype) in outputs.items()}

    def run_wide(self, inputs: Values, visitor: Visitor) -> Values:
        """The outputs, with floats left in float64."""
        return {name: wide for name, (wide, _) in self._run(inputs, visitor).items()}

    def trace(self, inputs: Values) -> Dataflow:
        """Which operator feeds which on these inputs."""
        self._run(inputs, lambda operation: operation.outputs, flow=(flow := Dataflow()))
        return flow

    def other_orders(self, inputs: Values) -> Iterator[Values]:
        """After a run: the wide outputs with ties in ONNX's order, if torch's is unspecified."""
        if self._sorts_unstably:
            outputs = self._run(inputs, None, stable_sorts=True)
            yield {name: wide for name, (wide, _) in outputs.items()}

    def _run(
        self,
        inputs: Values,
        visitor: Visitor | None,
        *,
        stable_sorts: bool = False,
        flow: Dataflow | None = None,
    ) -> dict[str, tuple[Tensor, DType]]:
        arguments = [from_numpy(value) for value in inputs.values()]
        # Views, which keep their shapes whatever `unsqueeze_` does to the arguments.
        fed = {writes.of_input(n): x.detach() for n, x in zip(inputs, arguments, strict=True)}
        before = fed | self._buffers()
        mode = WideMode(
            self._shadows,
            visitor,
            coarse_scalars=isinstance(visitor, NoisyRun),
            stable_sorts=stable_sorts,
            flow=flow,
        )
        if flow:
            flow.start(arguments)
        with plain_kernels(), attributes_restored(self._module):
            try:
                with mode:
                    result = self._module(*arguments)
                results = [y for y in pytree.tree_leaves(result) if y is not None]
                outputs = list(map(self._read, results))
                pairs = zip(self._output_names, results, strict=False)
                ranges = {name: mode.bounds_of(y) for name, y in pairs if torch.is_tensor(y)}
                self.bounds = {name: each for name, each in ranges.items() if each}
                if flow:
                    flow.finish(results)
                after = fed | self._buffers()
                written = {name: self._read(after[name]) for name in self._write_names}
                self.written += [
                    name
                    for name, tensor in before.items()
                    if name not in self.written and _is_written(tensor, after.get(name), mode)
                ]
            finally:
                mode.undo_writes()
        self._sorts_unstably |= mode.sorted_unstably
        require(
            len(outputs) == len(self._output_names),
            f"the module returns {len(outputs)} outputs, but {len(self._output_names)} are named",
        )
        return dict(zip(self._output_names, outputs, strict=True)) | written

    def _buffers(self) -> dict[str, torch.Tensor]:
        """The module's buffers, each under one name only, though submodules may share one."""
        names = {id(x): (name, x) for name, x in torch_programs.buffers(self._module).items()}
        return {writes.of_buffer(name): buffer for name, buffer in names.values()}

    def _read(self, output: object) -> tuple[Tensor, DType]:
        if isinstance(output, bool | int | float):
            return np.asarray(output), numpy_dtype(torch.tensor(output).dtype)
        if not isinstance(output, torch.Tensor):
            raise Refused(f"the module returns a {type(output).__name__}, which is not a tensor")
        wide = self._shadows.read(output).numpy(force=True)
        return wide.copy(), numpy_dtype(output.dtype)


def _is_written(before: torch.Tensor, after: torch.Tensor | None, mode: WideMode) -> bool:
    """Export turns an assignment to a buffer into a copy, which keeps its shape and its type."""
    if after is None or (after.shape, after.dtype) != (before.shape, before.dtype):
        return False
    return after is not before or mode.has_written(before)


@contextlib.contextmanager
def plain_kernels() -> Iterator[None]:
    """Turns off the fused kernels, which hide their steps or lack float64, and extra threads."""
    threads = torch.get_num_threads()
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    mkldnn = torch.backends.mkldnn.enabled
    narrow_attention = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()  # type: ignore[no-untyped-call]
    # Attention's steps then have its own type, as those of a flash kernel or an export may.
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    torch.set_num_threads(1)  # The order of a sum, and so its last bits, depend on the count.
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with torch.inference_mode(False), torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mkldnn.enabled = mkldnn
        torch.backends.mha.set_fastpath_enabled(fast_attention)
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(narrow_attention)
        torch.set_num_threads(threads)


@contextlib.contextmanager
def attributes_restored(module: torch.nn.Module) -> Iterator[None]:
    """Undoes assignments, such as a counter's or a cache's; buffers live in such a dict too."""
    containers = [
        container
        for part in module.modules()
        for container in (vars(part), *vars(part).values())
        if type(container) in (dict, list, collections.OrderedDict)
    ]
    saved = [copy.copy(container) for container in containers]
    try:
        yield
    finally:
        for container, contents in zip(containers, saved, strict=True):
            if isinstance(container, list):
                container[:] = contents
            else:
                container.clear()
                container.update(contents)
