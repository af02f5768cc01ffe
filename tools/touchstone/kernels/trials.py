"""Makes the calls on which a kernel is tried, each of which its reference takes."""

import dataclasses
import functools
import math

import torch

from touchstone.cases import inputs
from touchstone.cases.torch_calls import INTERLEAVED, Call, Made, upstream_of
from touchstone.kernels import dimensions, tensors, variations
from touchstone.kernels.dimensions import Dimension, Shapes
from touchstone.kernels.reference import Cost, Reference
from touchstone.kernels.variations import CALL, SEED, Variation
from touchstone.numerics.refusals import Refused, refusing, require


@dataclasses.dataclass(frozen=True)
class Trial:
    """One call.

    Attributes:
        dense: The same values with no layouts, for the oracle, since torch has faults there too.
        made: What the reference gives for it, in its own types.
        cost: That of the reference's forward pass.
    """

    variation: Variation
    call: Call
    dense: Call
    made: Made
    cost: Cost


class Trials:
    """The given call, and its variations. Raises Refused if the reference does not take the call.

    Attributes:
        may_change_values: False if no call may have other values than the given one.
    """

    def __init__(self, reference: Reference, call: Call, seed: int) -> None:
        self.reference, self._seed, self.may_change_values = reference, seed, True
        effects = reference.observe(dataclasses.replace(call, differentiated=())).effects
        written = tuple(name for name in call.tensors if f"writes to {name}" in effects)
        self._call = dataclasses.replace(call, written=written)
        self.given = self._completed(self._call, {}, math.inf)
        require(self.given.made.results, "it returns no tensor, and writes none")

    @functools.cached_property
    def dimensions(self) -> list[Dimension]:
        def takes(shapes: Shapes) -> bool:
            call = dataclasses.replace(self._call, differentiated=())
            try:
                with refusing("the variation"):
                    self.reference.forward(variations.at_shapes(call, shapes, None))
            except Refused:
                return False
            return True

        return dimensions.find(variations.shapes_of(self._call), takes)

    @property
    def given_sizes(self) -> dict[str, int]:
        return {each.key: each.size for each in self.dimensions}

    def without_given_sizes(self, variation: Variation) -> Variation:
        same = {k for k, n in variations.sizes_in(variation).items() if self.given_sizes[k] == n}
        return {key: value for key, value in variation.items() if key not in same}

    def make(self, variation: Variation, most_work: float = math.inf) -> Trial:
        """Raises Refused if the reference raises, or gives a NaN or an infinity that is new."""
        if not variation:
            return self.given
        found = self.dimensions if variations.sizes_in(variation) else []
        require(variations.elements(self._call, found, variation) <= most_work, "it is too large")
        with refusing("the variation"):  # torch lacks many operators for the rarer types.
            call = variations.applied(self._call, found, variation, self._seed_of(variation))
        trial = self._completed(call, variation, most_work)
        for name, y in trial.made.results.items():
            usual = self.given.made.results.get(name, torch.zeros(()))
            require(_lost(y) <= _lost(usual), f"{name} is not finite")
        require(
            not any(x.startswith("writes") for x in trial.made.effects), "it writes another input"
        )
        if history := variation.get(CALL):
            other = self._other(variation, found, history == INTERLEAVED)
            call = variations.with_history(trial.call, str(history), other)
            trial = dataclasses.replace(trial, call=call)
        return trial

    def _other(self, variation: Variation, found: list[Dimension], is_between: bool) -> Call:
        """The call that comes before a repeated one, or in the middle of an interleaved one."""
        sizes = variations.sizes_in(variation)
        call = variations.applied(self._call, found, sizes, self._seed_of(variation))
        if not (is_between and self.may_change_values):
            return call
        floats = {
            n: x
            for n, x in variations.arguments(call).items()
            if tensors.may_change(x, tensors.SIGNED)
        }
        others = {name: tensors.other(x) for name, x in floats.items()}
        return dataclasses.replace(call, tensors=call.tensors | others)

    def _completed(self, call: Call, variation: Variation, most_work: float) -> Trial:
        """Adds a random upstream gradient for each output that takes one."""
        outputs, cost = self.reference.forward(call, most_work)
        upstreams = {
            upstream_of(name): tensors.drawn(inputs.stream(self._seed_of(variation), name), y)
            for name, y in outputs.items()
            if y.requires_grad
        }
        del outputs  # A large call's graph is as large as all else together.
        device = next(iter(call.devices.values()), "cpu")
        call = dataclasses.replace(
            call,
            tensors=call.tensors | upstreams,
            devices=call.devices | dict.fromkeys(upstreams, device),
            differentiated=call.differentiated if upstreams else (),
        )
        call = variations.with_layouts(call, variation)
        made, dense = self.reference.observe(call), call
        if call.layouts:
            values = {name: call.laid_out(name).cpu() for name in call.layouts}
            dense = dataclasses.replace(call, tensors=call.tensors | values, layouts={})
            if not self._is_alike(made, dense):
                require(not variation, "its results depend on the layout")
                dense = call
        return Trial(variation, call, dense, made, cost)

    def _is_alike(self, made: Made, dense: Call) -> bool:
        """Whether the reference means the same in any layout, as one with `as_strided` does not."""
        try:
            results = self.reference.observe(dense).results
        except Refused:
            return False
        for name, y in results.items():
            a, b = (each.to(torch.complex64) for each in (y, made.results.get(name, y)))
            # Rounding is far less than this. NaN comes from a gap, which torch should not read.
            if a.shape != b.shape or (
                (a - b).abs().nan_to_num(0).sum() > a.abs().nan_to_num(0, 0).sum() / 8
            ):
                return False
        return True

    def _seed_of(self, variation: Variation) -> list[int]:
        return [self._seed, int(variation.get(SEED, 0))]


def _lost(y: torch.Tensor) -> set[str]:
    y = y.float() if y.element_size() == 1 else y
    return {kind for kind, where in (("nan", y.isnan()), ("inf", y.isinf())) if where.any()}
