"""Evaluates an ONNX model in float64, keeping track of the type that each value is declared as."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from touchstone.numerics.faults import Place
from touchstone.numerics.floats import narrow, wide_dtype, widen
from touchstone.numerics.refusals import refusing, require
from touchstone.numerics.values import Values, leaves
from touchstone.oracle.graph import lockstep
from touchstone.oracle.graph.lockstep import Follower, LockstepRun
from touchstone.oracle.graph.prepared import WATCHDOG, PreparedGraph
from touchstone.oracle.graph.protos import Type, Typed
from touchstone.oracle.graph.steps import Hook, Step

__all__ = ["WATCHDOG", "Evaluator", "Follower", "GraphOutputs", "Hook", "Place", "Step"]


class GraphOutputs(dict[str, Typed]):
    """What one run of a model gave."""

    def declared(self) -> Values:
        """The outputs, rounded to their declared types."""
        return {
            name: narrow(y, type_.dtype) if type_ else None for name, (y, type_) in self.items()
        }

    def wide(self) -> Values:
        """The outputs, with floats left in float64."""
        return {name: output.value for name, output in self.items()}


class Evaluator:
    """A model that is prepared once and run many times. Whatever it cannot answer is `Refused`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self._graph = PreparedGraph.of(model)
        self._weights = lockstep.WeightReader(self._graph)
        self._input_types = {}
        for info in model.graph.input:
            with refusing(f"input {info.name!r}"):
                self._input_types[info.name] = Type.from_proto(info.type)

    def run(self, inputs: Values, hook: Hook | None = None) -> Values:
        """The graph's outputs, rounded to their declared types."""
        return self.run_together(inputs, hook, ())[0].declared()

    def run_wide(self, inputs: Values, hook: Hook | None = None) -> Values:
        """The graph's outputs, with floats left in float64."""
        return self.run_together(inputs, hook, ())[0].wide()

    def run_together(
        self,
        inputs: Values,
        hook: Hook | None,
        followers: Sequence[Follower],
        on_stretch: Callable[[], None] = lambda: None,
    ) -> tuple[GraphOutputs, list[Callable[[], Values]]]:
        """Runs the model once with `hook` and once for each follower, node by node together.

        Each weight is then read only once for all the runs.

        Args:
            on_stretch: See `lockstep.run`.

        Returns:
            The outputs of the run with `hook`; and for each follower, a function that gives its
            outputs in float64, or raises the error that stopped that follower.
        """
        arguments = self._arguments(inputs)
        leader, *others = (
            LockstepRun(self._graph, arguments, each) for each in (Follower(hook), *followers)
        )
        with np.errstate(all="ignore"):  # Infinities and NaN are results like any other.
            lockstep.run(leader, others, self._weights, on_stretch)
        return self._outputs(leader), [functools.partial(self._wide, run) for run in others]

    def _wide(self, run: LockstepRun) -> Values:
        return self._outputs(run).wide()

    def _outputs(self, run: LockstepRun) -> GraphOutputs:
        if run.error:
            raise run.error
        outputs = GraphOutputs({name: run.frame.values[name] for name in self._graph.outputs})
        for info in self._graph.proto.output:
            if element := info.type.tensor_type.elem_type:
                declared = onnx.helper.tensor_dtype_to_np_dtype(element)
                dtype = outputs[info.name].dtype
                require(
                    dtype == declared,
                    f"output {info.name!r} is declared as {declared} but is {dtype}",
                )
        return outputs

    def _arguments(self, inputs: Values) -> dict[str, Typed]:
        for name in inputs:
            require(name in self._input_types, f"the model has no input {name!r}")
        defaults = self._graph.constants.keys() | self._graph.weights.keys()
        fed = [name for name in self._input_types if name in inputs or name not in defaults]
        return {name: self._argument(name, inputs) for name in fed}

    def _argument(self, name: str, inputs: Values) -> Typed:
        type_ = self._input_types[name]
        require(name in inputs or "optional_type" in type_.containers, f"input {name!r} is missing")
        value = widen(inputs.get(name))
        tensors = [*leaves({name: value})]
        for label, tensor in tensors[1::2] if type_.keys else tensors:
            require(
                tensor.dtype == wide_dtype(type_.dtype),
                f"input {label!r} is not of its declared type, {type_.dtype}",
            )
        return Typed(value, type_)
