"""A close look at a pair on one input set: experiments that put its losses into the original."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import onnx

from touchstone.cases.errors import InputError
from touchstone.cases.graphs import module_path
from touchstone.conversions import formats, losses, modules, sites
from touchstone.conversions.channels import Channels
from touchstone.conversions.fidelity import ErrorMetric
from touchstone.conversions.losses import Change, SiteLoss
from touchstone.conversions.node_anomalies import Anomaly, AnomalyKind
from touchstone.conversions.pair import ModelPair
from touchstone.conversions.sites import MatchedSite
from touchstone.conversions.trace import ModelTrace, at_sites
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.numerics.runs import HEAVY
from touchstone.numerics.values import Tensor, Values, is_float, leaves
from touchstone.oracle.graph.evaluator import Follower

T = TypeVar("T")

# An output is further than the formats explain if its error is this many times both what is left
# without the unexplained losses, and what other roundings give. They then make half of its energy.
_FURTHER = 1.4
# Or if a glaring loss is felt: without it, the error would be under this share of what it is.
_FELT = 0.9
_FEWEST = 32  # Fewer elements could do that by chance.
# A loss that alone makes this share of that error is the culprit.
_CULPRIT_SHARE = 0.3
_MOST_SUSPECTS = 32
# An error is told from the others at an output if it is this many times what they add by chance.
_SURE = 6
# Noise is drawn this often; but less for a heavy model, whose large tensors each give many draws.
_RUNS, _HEAVY_RUNS = 8, 2
_SINGLE = np.dtype(np.float32)
_TOGETHER = 8  # Experiments at once, each of which holds its own tensors.

# How many experiments a ranking gets. A heavy model's is quick, unless the whole is asked for.
QUICK, THOROUGH = 12, 160
_WAYS = 4  # A group of losses is split into this many.
_NEGLIGIBLE = 0.01  # A group with a smaller share of the loss is not split.


class Study:
    """Runs both models, and does the rest when asked. Raises Refused if the original has no result.

    Attributes:
        refusal: Why the converted model has none, in which case `actual` is empty.
        observed: The converted model's errors, as `metric` gives them.
    """

    def __init__(self, pair: ModelPair, inputs: Values) -> None:
        self.pair, self.inputs = pair, inputs
        self.own_inputs = pair.original.taken(inputs)
        self.traces = (
            ModelTrace(pair.original.graph),
            ModelTrace(pair.converted.graph, keeps_tensors=True),
        )
        self.reference = self.traces[0].run(pair.original.evaluator, self.own_inputs)
        self.actual: Values = {}
        self.refusal: Refused | None = None
        try:
            outputs = self.traces[1].run(pair.converted.evaluator, pair.feed(inputs))
            self.actual = {name: outputs[twin] for name, twin in pair.outputs.items()}
        except Refused as refusal:
            self.refusal = refusal
        except InputError as misfit:  # The converted model fixes a size that was open.
            self.refusal = Undefined(str(misfit))
        self.metric = ErrorMetric(self.reference)
        self.observed = self.metric.errors(self.actual)
        self.is_heavy = self.traces[0].work > HEAVY
        self.is_finite = bool(np.isfinite(self.observed).all())

    @property
    def has_outputs(self) -> bool:
        """Whether the converted model gives tensors of the original's shapes."""
        shapes = {label: y.shape for label, y in leaves(self.actual)}
        return not self.refusal and shapes == {n: y.shape for n, y in self.metric.reference.items()}

    @property
    def lost_numbers(self) -> list[Anomaly]:
        """Where the converted model makes an infinity or a NaN, or a float vanishes."""
        anomalies = self.traces[1].anomalies.values()
        return [
            cause for cause in anomalies if cause.kind in (AnomalyKind.RANGE, AnomalyKind.NO_NUMBER)
        ]

    def unrounded(self) -> Values:
        """The converted model's outputs in exact arithmetic."""
        outputs = self.pair.converted.evaluator.run_wide(self.pair.feed(self.inputs))
        return {name: outputs[twin] for name, twin in self.pair.outputs.items()}

    @functools.cached_property
    def sites(self) -> list[MatchedSite]:
        return sites.all_sites(self.pair, self.own_inputs, self.traces)

    @functools.cached_property
    def losses(self) -> list[SiteLoss]:
        runs = _HEAVY_RUNS if self.is_heavy else _RUNS
        return losses.measure(self.pair, self.inputs, self.traces, self.sites, runs)

    @functools.cached_property
    def predicted(self) -> Tensor:
        """The errors that the formats would make by themselves."""
        draws = itertools.zip_longest(*(loss.noises for loss in self.losses))
        names = [loss.site.original for loss in self.losses]
        plans = [{n: c for n, c in zip(names, each, strict=True) if c} for each in draws]
        errors = np.reshape(self._run(plans), (len(plans), len(self.observed)))
        is_number = np.isfinite(errors)
        squares = np.square(np.where(is_number, errors, 0)).sum(0)
        return np.asarray(np.sqrt(squares / np.maximum(is_number.sum(0), 1)))

    @functools.cached_property
    def is_further(self) -> Tensor:
        """For each entry of the errors, whether it is further off than the formats explain."""
        covered = {loss.site.original for loss in self.losses}
        # An output that is no site has no noise of its own, so its type's rounding stands in.
        uncovered = (twin for name, twin in self.pair.outputs.items() if name not in covered)
        dtypes = [self.traces[1].dtypes.get(name, _SINGLE) for name in uncovered]
        least = max(map(formats.fair_error, filter(is_float, [_SINGLE, *dtypes])))
        is_further = self.observed > _FURTHER * np.maximum(
            self.predicted, least * self.metric.signals
        )
        explained = [loss for loss in self.losses if not loss.is_unexplained]
        if not dtypes and len(explained) == len(self.losses):
            is_further[:] = False
        elif is_further.any():
            is_further &= self.observed > _FURTHER * self.effects([explained])[0]
        is_further |= ~np.isfinite(self.observed)
        return np.asarray(is_further if is_further.any() else self._is_felt())

    def _is_felt(self) -> Tensor:
        """For each entry, whether it would be clearly better without one of the glaring losses.

        That is not so of a loss that a later one undoes, as when a scale is moved between layers.
        Clipping does not count either, which some calibration does on purpose.
        """
        glaring = [x for x in self.losses if x.is_glaring and not x.is_clipping][: _TOGETHER - 1]
        if not glaring:
            return np.zeros(len(self.observed), bool)
        trials = ([x for x in self.losses if x is not each] for each in (None, *glaring))
        with_all, *without = self.effects(trials)
        is_better = np.min(without, axis=0) < _FELT * np.minimum(with_all, self.observed)
        is_sure = (self.metric.counts >= _FEWEST) & (self.observed > self.predicted)
        return np.asarray(is_better & is_sure)

    @functools.cached_property
    def wrong_channels(self) -> tuple[SiteLoss, Channels] | None:
        """The first channels that are far off, and whose error gets through to the outputs."""
        found = losses.wrong_channels(self.pair, self.inputs, self.traces[1], self.losses)
        off = [loss for loss in self.losses if loss.is_unexplained or loss.site in found]
        for loss in [loss for loss in off if loss.site in found][:_TOGETHER]:
            if self._does_harm(loss, found[loss.site].mask(), may_be_paired=len(off) > 1):
                return loss, found[loss.site]
        return None

    def _does_harm(self, loss: SiteLoss, part: Tensor, *, may_be_paired: bool) -> bool:
        """Whether a part of a loss adds to the outputs' error.

        A converter may move a channel's scale from one layer to another. The two losses then undo
        each other, and the outputs would be worse without either.
        """
        if not loss.change or (delta := loss.change.delta) is None:
            return False
        own, rest = (
            dataclasses.replace(loss, change=Change(np.where(kept, delta, 0)))
            for kept in (part, ~part)
        )
        others = [each for each in self.losses if each is not loss]
        alone, with_it, without = self.effects([[own], [*others, loss], [*others, rest]])
        is_felt = alone > formats.fair_error(_SINGLE) * self.metric.signals
        graph = self.pair.original.graph
        maker = graph.maker[loss.site.original]
        later = (graph.nodes[i].output[0] for i in graph.layers(range(maker + 1, len(graph.nodes))))
        held = self.traces[1].tensors[loss.site.converted].ravel()[part]
        is_dead = held.size > 1 and (held == held[0]).all()  # No scale brings that back.
        if is_dead or not (may_be_paired or any(maker in graph.behind(name) for name in later)):
            return bool(is_felt.any())
        is_sure = alone * np.sqrt(self.metric.counts) > _SURE * without
        return bool((is_felt & is_sure & (with_it**2 - without**2 > alone**2 / 2)).any())

    def culprit(self) -> SiteLoss | None:
        """The first unexplained loss that does much of the harm, or else that which does most."""
        if not self.is_further.any() and self.pair.formats.are_narrow and self.wrong_channels:
            return self.wrong_channels[0]
        changed = [loss for loss in self.losses if loss.change]
        suspects = [loss for loss in changed if loss.is_unexplained][:_MOST_SUSPECTS]
        if len(suspects) < 2:
            return max(changed, key=lambda loss: loss.excess, default=None)
        entries = self.is_further if self.is_further.any() else self.observed > 0
        # Where an output is lost, any effect of the size of its signal is as bad.
        harm = np.minimum(
            self.observed, np.where(self.metric.signals > 0, self.metric.signals, np.inf)
        )
        shares: list[float] = []
        for batch in _batches(suspects, _TOGETHER // 2):
            for effect in self.effects([[loss] for loss in batch]):
                shares.append(np.nan_to_num(effect[entries] / harm[entries], nan=1).max(initial=0))
                if shares[-1] >= _CULPRIT_SHARE:
                    return suspects[len(shares) - 1]
        return suspects[int(np.argmax(shares))]

    def effects(self, groups: Iterable[Iterable[SiteLoss]]) -> list[Tensor]:
        """For each group, the errors at the original's outputs if it had only those losses."""
        return self._run([{x.site.original: x.change for x in each if x.change} for each in groups])

    def follow(self, followers: Sequence[Follower]) -> list[Tensor]:
        """The errors of other runs of the original."""
        evaluator, errors = self.pair.original.evaluator, list[Tensor]()
        for batch in _batches(followers, _TOGETHER):
            errors += map(
                self._errors, evaluator.run_together(self.own_inputs, formats.as_declared, batch)[1]
            )
        return errors

    def _run(self, plans: Sequence[Mapping[str, Change]]) -> list[Tensor]:
        def follower(plan: Mapping[str, Change]) -> Follower:
            graph = self.pair.original.graph
            start = min((graph.maker[name] for name in plan), default=len(graph.nodes))
            return Follower(at_sites(plan, lambda name, x: plan[name](x)), (start,))

        return self.follow([follower(plan) for plan in plans])

    def node_of(self, loss: SiteLoss) -> onnx.NodeProto:
        """The original's node that stands for a loss: the heaviest since the sites before."""
        graph, stops = self.pair.original.graph, {site.original for site in self.sites}
        return graph.nodes[graph.heaviest(graph.stretch(loss.site.original, stops))]

    def _errors(self, result: Callable[[], Values]) -> Tensor:
        try:
            return self.metric.errors(result())
        except (Refused, ValueError, IndexError):  # A change has tipped a size, or made a NaN.
            return self.metric.errors({})


def _batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class LossGroup(NamedTuple):
    """Losses by their indices in the study, and what they alone do to the outputs."""

    members: tuple[int, ...]
    loss: float


def rank(study: Study, members: Sequence[int], experiments: int) -> list[LossGroup]:
    """Shares out the loss at the outputs among groups of layers, the worst group first.

    Each experiment tries one group's loss alone. The worst group is split for as long as the
    experiments last.
    """
    whole = study.metric.loss(study.observed)
    groups = [LossGroup(tuple(members), whole)] if members else []
    paths = {index: module_path(study.node_of(study.losses[index])) for index in members}
    while experiments > 0:
        open_ = [g for g in groups if len(g.members) > 1 and g.loss >= _NEGLIGIBLE * whole]
        if not open_:
            break
        groups.remove(worst := max(open_, key=lambda group: group.loss))
        parts = _split(worst.members, [paths[index] for index in worst.members])
        effects = study.effects([study.losses[index] for index in part] for part in parts)
        groups += map(LossGroup, parts, map(study.metric.loss, effects))
        experiments -= len(parts)
    return sorted(groups, key=lambda group: -group.loss)


def _split(members: Sequence[int], paths: Sequence[str]) -> list[tuple[int, ...]]:
    """Divides a group where one module ends and the next starts, or evenly if there is only one."""
    runs = modules.runs(paths)
    runs = runs if runs[1:] else [[position] for position in range(len(members))]
    size = 1 if any(paths) and len(runs) <= 2 * _WAYS else math.ceil(len(runs) / _WAYS)
    return [tuple(members[i] for run in some for i in run) for some in _batches(runs, size)]
