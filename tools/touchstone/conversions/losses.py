"""The error that the converted model adds at each site, and whether its formats explain that.

The original is run with the converted model's values put in at every site. What it then computes
for the next site differs only by what the converted model did in between. The converted model is
run in the same way with other roundings, which shows how large that difference should be.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from touchstone.conversions import channels, constants, fidelity, formats
from touchstone.conversions.channels import Channels
from touchstone.conversions.layers import LayeredGraph
from touchstone.conversions.pair import ModelPair
from touchstone.conversions.sites import MatchedSite
from touchstone.conversions.trace import ModelTrace, at_sites
from touchstone.numerics.floats import finite
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Value, Values, is_float
from touchstone.oracle.graph.evaluator import Evaluator

# A site's error may be this many times its noise. The margin grows with the spread between draws,
# and for a tensor of few elements.
_MARGIN, _PER_SPREAD, _PER_ROOT = 1.5, 3, 4
_GLARING = 3  # An error of this many times the most that is explained leaves no doubt.
_FULL_PERTURBATIONS = 8
# A difference this many times its result would cancel that result's digits, so it is not added.
_CANCELS = 1e3
_MASKED = -1e4  # A score under this is a mask.


@dataclasses.dataclass(frozen=True)
class Change:
    """What to do to a tensor: add `delta`, then put `values` at the flat `places`."""

    delta: Tensor | None = None
    places: Tensor | None = None
    values: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        changed = np.array(x if self.delta is None else x + self.delta.reshape(x.shape))
        if self.places is not None:
            changed.flat[self.places] = self.values
        return changed


@dataclasses.dataclass(frozen=True)
class SiteLoss:
    """The error that the converted model adds at one site.

    Attributes:
        change: Turns the original's result into the converted model's. None if they are the same.
        noises: Other errors that the formats might as well have made.
        excess: The error, as a multiple of the most that the formats explain.
        reach: The least and the greatest of the original's results.
        storage_change: What would be left of `change` if only the result itself were rounded.
        storage_share: That, as a share of the error's energy.
        is_clipping: Whether most of the error is in values beyond a quantiser's range.
        is_of_masks: Whether most of it is in values that are hugely negative in both models.
        gain: The multiple of the original's result that the converted model's is, if it is one.
        is_offset: Whether the error is the same along all axes but one, as a bias is.
        suspects: The channels that seem far further off than the formats explain.
    """

    site: MatchedSite
    snr_db: float
    predicted_snr_db: float
    change: Change | None = None
    noises: Sequence[Change] = ()
    excess: float = 0
    reach: tuple[float, float] = (0, 0)
    storage_change: Change | None = None
    storage_share: float = 0
    is_clipping: bool = False
    is_of_masks: bool = False
    gain: float | None = None
    is_offset: bool = False
    suspects: Sequence[Channels] = ()

    @property
    def is_unexplained(self) -> bool:
        return self.excess > 1

    @property
    def is_glaring(self) -> bool:
        """Whether the error is far past what is explained, and not only in the size of a mask."""
        return self.excess > _GLARING and not self.is_of_masks


def measure(
    pair: ModelPair,
    inputs: Values,
    traces: tuple[ModelTrace, ModelTrace],
    sites: Sequence[MatchedSite],
    runs: int,
) -> list[SiteLoss]:
    """The loss at each site that the original reaches. `runs` is how often the noise is drawn."""
    converted = traces[1]
    twins = {site.original: site for site in sites if site.converted in converted.tensors}
    perturbations = map(formats.Perturbation, range(runs))
    noises = [_noise(pair, inputs, converted, [*twins.values()], rng) for rng in perturbations]
    losses = []

    def force(name: str, ours: Tensor) -> Tensor:
        site = twins[name]
        if (theirs := converted.in_place_of(site.converted, ours)) is ours:
            return ours
        drawn = [each.pop(site.converted).ravel() for each in noises if site.converted in each]
        losses.append(_SiteComparison(site, traces, ours, theirs, drawn).loss())
        return theirs

    with contextlib.suppress(Refused):  # It may have no result for a faulty model's values.
        pair.original.evaluator.run_wide(pair.original.taken(inputs), at_sites(twins, force))
    return losses


def wrong_channels(
    pair: ModelPair, inputs: Values, converted: ModelTrace, losses: Sequence[SiteLoss]
) -> dict[MatchedSite, Channels]:
    """The suspect channels that no further draw of the noise explains. Few last two draws."""
    left = [(loss.site, each) for loss in losses for each in loss.suspects]
    for seed in range(_FULL_PERTURBATIONS):
        if left:
            rng = formats.Perturbation(seed, is_full=True)
            noise = _noise(pair, inputs, converted, [loss.site for loss in losses], rng)
            left = [(s, each.tried(noise[s.converted])) for s, each in left if s.converted in noise]
            left = [(site, each) for site, each in left if each.indices.size]
    # For each site, the axis along which the fewest elements are wrong.
    return dict(sorted(left, key=lambda x: -x[1].indices.size / x[1].shape[x[1].axis]))


def _noise(
    pair: ModelPair,
    inputs: Values,
    converted: ModelTrace,
    sites: Sequence[MatchedSite],
    rng: formats.Perturbation,
) -> dict[str, Tensor]:
    found = {}

    def force(name: str, perturbed: Tensor) -> Tensor:
        held = converted.tensors[name]
        if held.shape == perturbed.shape:
            noise = fidelity.errors(converted.real(name, held), converted.real(name, perturbed))
            found[name] = finite(noise.real.astype(np.float32))
        return held

    names = {site.converted: site for site in sites}
    hook = at_sites(names, force, lambda step: formats.rounded_otherwise(step, rng))
    with contextlib.suppress(Refused):
        fed = {name: _mirrored(name, x, converted) for name, x in pair.feed(inputs).items()}
        Evaluator(pair.formats.perturbed(rng)).run_wide(fed, hook)
    return found


def _mirrored(name: str, x: Value, converted: ModelTrace) -> Value:
    """An input with its mildly clipped values put as far inside the range as they were outside.

    An input is no site, so this is how its clipping comes to count as noise.
    """
    readers = (converted.graph.nodes[index] for index in converted.graph.readers[name])
    for node in (node for node in readers if node.op_type == "QuantizeLinear"):
        if (storage := converted.levels.get(node.output[0])) and isinstance(x, np.ndarray):
            overshoots = x - np.clip(x, *storage.span)
            return x - 2 * overshoots if storage.clips_mildly(np.abs(overshoots)) else x
    return x


class _SiteComparison:
    """The two models' values at one site, from the same values at the sites before it."""

    def __init__(
        self,
        site: MatchedSite,
        traces: tuple[ModelTrace, ModelTrace],
        ours: Tensor,
        theirs: Tensor,
        noises: Sequence[Tensor],
    ) -> None:
        self._site, self._noises, self._shape = site, noises, ours.shape
        self._ours, self._theirs = ours.ravel(), theirs.ravel()
        self._errors = fidelity.errors(self._ours, self._theirs)
        self._sketches = [t.sketches.get(name) for t, name in zip(traces, site, strict=True)]
        self._storage = self._sketches[1].storage if self._sketches[1] else None
        self._bounds = _bounds(traces[0].graph, site.original)
        self._dtype = traces[0].dtypes.get(site.original, np.dtype(np.float32))

    def loss(self) -> SiteLoss:
        signal, error = fidelity.signal(self._ours), fidelity.size(self._errors)
        noise = _mean_size([fidelity.size(each) for each in self._noises])
        snr, predicted = fidelity.decibels(signal, error), fidelity.decibels(signal, noise)
        plain = SiteLoss(self._site, snr, predicted)
        if not is_float(self._ours.dtype):
            places = np.flatnonzero(self._errors)
            change = Change(None, places, self._theirs[places]) if error else None
            # Noise that tips no label in a few runs may yet tip one in another.
            return dataclasses.replace(plain, change=change, excess=error / (2 * noise + 0.5))
        values, shrink = finite(self._ours), self._shrink()
        plain = dataclasses.replace(
            plain,
            reach=(float(values.min(initial=0)), float(values.max(initial=0))),
            noises=[Change(each * shrink) for each in self._noises] if noise else [],
        )
        return self._with_error(plain, error, shrink) if error else plain

    def _with_error(self, plain: SiteLoss, error: float, shrink: float) -> SiteLoss:
        is_clipped, is_excused = self._clipping()
        errors = np.where(is_excused, 0, self._errors)
        is_masked = (self._ours <= _MASKED) & (self._theirs <= _MASKED)
        plain = dataclasses.replace(plain, suspects=self._suspects(errors, is_clipped | is_masked))
        if (excess := self._excess(errors)) <= 1:
            storage_change, storage_share = self._of_storage(error)
            return dataclasses.replace(
                plain,
                change=self._change(shrink),
                excess=excess,
                storage_change=storage_change,
                storage_share=storage_share,
            )
        return dataclasses.replace(
            plain,
            change=self._change(1),
            excess=excess,
            is_clipping=_is_mostly(np.where(is_clipped, 0, errors), errors),
            is_of_masks=_is_mostly(np.where(is_masked, 0, errors), errors),
            gain=fidelity.gain(self._ours, self._theirs),
            is_offset=self._is_offset(),
        )

    def _suspects(self, errors: Tensor, is_left_out: Tensor) -> list[Channels]:
        sizes = np.abs(errors)
        if self._storage and self._storage.is_narrow:  # That much is known to be rounding.
            sizes = np.maximum(sizes - np.abs(self._rounding), 0)
        values, sizes = (np.where(is_left_out, 0, x) for x in (np.abs(self._ours), sizes))
        return [*channels.suspects(values.reshape(self._shape), sizes, self._noises)]

    def _excess(self, errors: Tensor) -> float:
        fair, steps = formats.fair_error(self._dtype), np.broadcast_to(0.0, errors.shape)
        if self._storage and not is_float(self._storage.dtype):  # This much is known for certain.
            steps = np.where(np.abs(self._rounding) <= self._storage.scale, self._rounding, 0)

        def excess(view: slice | Tensor) -> float:
            wrong = errors[view]
            sizes = [fidelity.size(each[view]) for each in self._noises] or [0.0]
            margin = _MARGIN + _PER_ROOT / math.sqrt(max(wrong.size, 1))
            noise = max(_mean_size(sizes), fidelity.size(steps[view]))
            most = margin * noise + _PER_SPREAD * float(np.std(sizes))
            most += fair * fidelity.signal(self._ours[view])
            error = fidelity.size(wrong)
            return error / most if most else math.inf if error else 0

        return max(map(excess, fidelity.views(self._ours)))

    @functools.cached_property
    def _rounding(self) -> Tensor:
        """The error of the original's result, were it only stored as the converted model's is."""
        assert self._storage
        return finite(fidelity.errors(self._ours, self._storage.rounded(self._ours)))

    def _of_storage(self, error: float) -> tuple[Change | None, float]:
        if not (self._storage and self._storage.is_narrow):
            return None, 0
        share = min(fidelity.size(self._rounding) / error, 1) ** 2
        return Change(self._rounding.astype(np.float32)), share

    def _clipping(self) -> tuple[Tensor, Tensor]:
        """Where a quantiser has clipped, and where that is to be expected of a healthy one."""
        storage, nowhere = self._storage, np.zeros((), bool)
        if not storage or (is_float(storage.dtype) and storage.scale == 1):
            return nowhere, nowhere
        held = np.clip(self._ours, *storage.span)
        is_clipped = (held != self._ours) & (np.abs(self._theirs - held) <= storage.scale)
        # Calibration leaves out what a Relu would cut off anyway.
        overshoots = np.abs(np.clip(self._ours, *self._bounds) - np.clip(held, *self._bounds))
        is_felt = is_clipped & (overshoots > storage.scale)
        is_mild = storage.clips_mildly(np.where(is_felt, overshoots, 0))
        return is_felt, is_clipped if is_mild else is_clipped & ~is_felt

    def _shrink(self) -> float:
        """The factor that undoes the growth of errors where an earlier fault inflated values."""
        ours, theirs = (
            float(np.quantile(np.abs(finite(s.sample)), 0.9)) if s else 0 for s in self._sketches
        )
        return ours / theirs if theirs > _MARGIN * ours > 0 else 1

    def _change(self, shrink: float) -> Change:
        sizes = np.abs(self._errors)
        if sizes.max() <= _CANCELS:
            return Change((shrink * self._errors).astype(np.float32))
        is_kept = np.isfinite(sizes) & (sizes <= _CANCELS * np.maximum(np.abs(self._theirs), 1))
        places = np.flatnonzero(~is_kept)
        return Change(np.where(is_kept, shrink * self._errors, 0), places, self._theirs[places])

    def _is_offset(self) -> bool:
        errors = self._errors.reshape(self._shape)
        others = [(*range(axis), *range(axis + 1, errors.ndim)) for axis in range(errors.ndim)]
        return any(
            _is_mostly(errors - errors.mean(axes, keepdims=True), errors)
            for axes in others
            if math.prod(self._shape[axis] for axis in axes) > 1
        )


def _bounds(graph: LayeredGraph, name: str) -> tuple[float, float]:
    """The bounds that a tensor is cut to, if its only reader is a Relu or a Clip."""
    readers = [graph.nodes[index] for index in graph.readers[name]]
    if len(readers) != 1 or readers[0].op_type not in ("Relu", "Clip"):
        return -math.inf, math.inf
    ends = {"min": 0 if readers[0].op_type == "Relu" else -math.inf, "max": math.inf}
    ends |= {each.name: each.f for each in readers[0].attribute}
    for end, given in zip(("min", "max"), readers[0].input[1:], strict=False):
        if constant := constants.find(graph, given):
            ends[end] = constant.values.item()
    return ends["min"], ends["max"]


def _is_mostly(rest: Tensor, errors: Tensor) -> bool:
    """Whether little of the errors is left in `rest`."""
    return fidelity.size(rest) < fidelity.size(errors) / 3


def _mean_size(sizes: Sequence[float]) -> float:
    return math.hypot(*sizes) / math.sqrt(max(len(sizes), 1))
