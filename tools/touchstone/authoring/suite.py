"""The object on which a model source declares its cases, and the known gaps that it can give them.

A gap on a model is a fault that every backend would show. Its `message` is a regular expression to
be found in the failure's message.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from touchstone.authoring.declaration import DEFAULT_OPSET, Declaration, Options
from touchstone.authoring.kernel_case import KernelCase, as_sets
from touchstone.authoring.onnx_case import GraphSource, OnnxCase, Opset
from touchstone.cases import case
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputSpec
from touchstone.cases.io import files
from touchstone.cases.verdict import Gap, Verdict

# By name, each a Draw or a value; or a list of such mappings, one for each input set.
Inputs = InputSpec | Sequence[InputSpec]


class Suite:
    """The cases of one source file, which names it `suite`. `Options` has the common keywords.

    `adapt` is the default of that keyword for all of its cases.
    """

    def __init__(self, *, adapt: bool = False) -> None:
        self._adapt = adapt
        self.declarations: list[Declaration] = []
        self.kernels: dict[str, KernelCase] = {}
        self._by_case: dict[str, Declaration] = {}

    def onnx(
        self,
        name: str,
        graph: GraphSource | Path,
        *,
        opset: Opset | None = None,
        inputs: Inputs | None = None,
        gap: Gap | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Declares a case on an ONNX model.

        Args:
            name: The case's name.
            graph: A GraphProto, a ModelProto, either in ONNX's text syntax, a function that
                returns one of those, or the Path of an `.onnx` file.
            opset: For a graph: the default domain's version, or the version of each domain.
            inputs: Those left out are drawn.
            gap: A fault that every backend will show.
        """
        self.add(OnnxCase(name, _caller(), options, graph, opset, _each(inputs or {}), gap))

    def torch(
        self,
        name: str,
        make: Callable[[], Callable[..., Any]],
        inputs: Inputs,
        *,
        outputs: Sequence[str] | None = None,
        call: Callable[..., Any] | None = None,
        opset: int = DEFAULT_OPSET,
        torchscript_opset: int | None = None,
        float16: bool = False,
        gaps: Mapping[str, Gap] | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Declares a case on a torch module, exported with dynamo and as a `.pt2` program.

        Args:
            name: The case's name.
            make: Returns the module, or a plain function. It runs with seeded random numbers.
            inputs: By the names of the parameters, or else in their order. A Draw needs a shape,
                in which names are dynamic. A cache of transformers stands for its tensors.
            outputs: Names for the flattened results: by default `output`, or `output_0` and on.
            call: `call(module, *inputs)`, for a module that takes its arguments in another form.
            opset: For the dynamo exporter.
            torchscript_opset: Adds the case `<name>_opset<N>`, from the TorchScript exporter.
            float16: Adds the case `<name>_float16`.
            gaps: The exporters' faults, under "dynamo", "torchscript", "float16" or "pt2".
        """
        from touchstone.authoring.torch import caches  # ONNX suites run without torch.
        from touchstone.authoring.torch.case import TorchCase

        split = [caches.split(spec) for spec in _each(inputs)]
        self.add(
            TorchCase(
                name,
                _caller(),
                options,
                make=make,
                specs=[spec for spec, _ in split],
                constants=split[0][1] if split else {},
                outputs=outputs,
                call=call,
                opset=opset,
                torchscript_opset=torchscript_opset,
                float16=float16,
                gaps=gaps or {},
            )
        )

    def kernel(
        self,
        name: str,
        reference: Callable[..., Any],
        inputs: Any,
        *,
        kernel: Callable[..., Any],
        gradients: bool | None = None,
        vary: str | Sequence[str] | None = None,
    ) -> None:
        """Declares a kernel to check against its reference. The arguments are `api.check`'s."""
        self._claim(name)
        sets = as_sets(inputs)
        self.kernels[name] = KernelCase(name, reference, sets, kernel, case.KERNEL, gradients, vary)

    def __getitem__(self, case_name: str) -> Declaration:
        return self._by_case[case_name]

    def add(self, declaration: Declaration) -> None:
        if self._adapt:
            options = Options(adapt=True) | declaration.options
            declaration = dataclasses.replace(declaration, options=options)
        for name in declaration.case_names():
            self._claim(name)
            self._by_case[name] = declaration
        self.declarations.append(declaration)

    def _claim(self, name: str) -> None:
        case.check_name(name)
        if name in self._by_case or name in self.kernels:
            raise InputError(f"there is already a case named {name!r}")


def fails_to_export(message: str, reason: str, link: str = "") -> Gap:
    """The exporter raises, or writes an invalid model. The build fails once it no longer does."""
    return _gap(Verdict.UNSUPPORTED, message, reason, link)


def exports_wrong_values(message: str, reason: str, link: str = "") -> Gap:
    """The export is valid but computes something else, so every right backend mismatches."""
    return _gap(Verdict.MISMATCH, message, reason, link)


def exports_fewer_sizes(message: str, reason: str, link: str = "") -> Gap:
    """The export has no result at some sizes that the module takes, so every backend raises."""
    return _gap(Verdict.ERROR, message, reason, link)


def wrong_expected_values(message: str, reason: str, link: str = "") -> Gap:
    """The values that came with the model are at fault, so every right backend mismatches."""
    return _gap(Verdict.MISMATCH, message, reason, link)


def _gap(verdict: Verdict, message: str, reason: str, link: str) -> Gap:
    if not (message.strip() and reason.strip()):
        raise InputError("a known gap needs a message pattern and a reason")
    with files.blame(f"the pattern {message!r}", re.error):
        re.compile(message)
    return Gap((verdict,), message, reason, link)


def _each(inputs: Inputs) -> Sequence[InputSpec]:
    each = [inputs] if isinstance(inputs, Mapping) else inputs
    if not all(isinstance(spec, Mapping) for spec in each):
        raise InputError('inputs go by name, such as {"x": Normal(shape=[2, 3])}')
    return each


def _caller() -> str:
    """The innermost top-level statement that is running: the one that declares the case."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "<unknown>"
