"""Explains the worst input set: the node at fault, the layers that lose most, and what helps."""

import functools
from collections.abc import Iterator, Mapping

from touchstone.cases.graphs import module_path, name_of
from touchstone.conversions import causes, fidelity, keep_precise
from touchstone.conversions.comparison import NAME_THEM, ComparisonOutcome, Layer, Share
from touchstone.conversions.judge import SetOutcome
from touchstone.conversions.losses import SiteLoss
from touchstone.conversions.node_anomalies import Anomaly, AnomalyKind
from touchstone.conversions.study import QUICK, THOROUGH, LossGroup, Study, rank

_MOST_NOTED = 3


class Diagnosis:
    def __init__(
        self, finding: SetOutcome, shrinks: Mapping[str, float], is_thorough: bool
    ) -> None:
        """`shrinks` say how much each output's error must shrink to meet the user's thresholds."""
        self._study, self._outcome, self._shrinks = finding.study, finding.outcome, shrinks
        self._is_thorough = is_thorough or bool(shrinks) or not finding.study.is_heavy
        self._losses = self._study.losses if self._study.has_outputs else []

    @functools.cached_property
    def culprit(self) -> SiteLoss | None:
        return (
            self._study.culprit()
            if self._outcome is ComparisonOutcome.DIFFERENT and self._losses
            else None
        )

    @functools.cached_property
    def cause(self) -> Anomaly | None:
        if self._outcome is not ComparisonOutcome.DIFFERENT:
            return None
        if not self._study.has_outputs:
            return causes.of_failure(self._study)
        return causes.of_loss(self._study, self.culprit)

    @functools.cached_property
    def kept(self) -> list[str] | None:
        """The nodes to leave in float32. None if some are called for, and none will do."""
        if self.cause and self.cause.kind is AnomalyKind.RANGE and self.cause.dtype is not None:
            return keep_precise.for_range(self._study, self.cause.dtype)
        if self._shrinks and self._groups:
            return keep_precise.for_thresholds(self._study, self._groups, self._shrinks)
        return []

    def layers(self) -> list[Layer]:
        return [_layer(self._study, loss) for loss in self._losses]

    def shares(self) -> list[Share]:
        total = sum(group.loss for group in self._groups)
        return [Share(group.members, group.loss / total) for group in self._groups if group.loss]

    def notes(self) -> Iterator[str]:
        glaring = [
            x for x in self._losses if x.is_glaring and self._outcome is ComparisonOutcome.LOSSY
        ]
        for loss in glaring[:_MOST_NOTED]:
            yield f"too little to show at the outputs: {causes.of_loss(self._study, loss)}"
        if self.kept is None:
            yield "no set of nodes to leave in float32 was found to be enough"
        elif code := keep_precise.naming_code(self.kept, self._study):
            yield NAME_THEM + code

    @functools.cached_property
    def _groups(self) -> list[LossGroup]:
        if (
            self._outcome is ComparisonOutcome.LOSSY
        ):  # Unexplained losses may be large, and undo each other.
            members = [i for i, x in enumerate(self._losses) if x.change and not x.is_unexplained]
        elif (
            self._outcome is ComparisonOutcome.DIFFERENT and self._shrinks and self._study.is_finite
        ):
            members = [i for i, x in enumerate(self._losses) if x.change]
        else:
            return []
        experiments = THOROUGH if self._is_thorough else QUICK
        return rank(self._study, members, experiments)


def _layer(study: Study, loss: SiteLoss) -> Layer:
    """The figures of one site, under the name of the original's node for it."""
    node = study.node_of(loss)
    ours, theirs = (t.sketches.get(name) for t, name in zip(study.traces, loss.site, strict=True))
    snr = loss.snr_db
    if ours and theirs and ours.sample.shape == theirs.sample.shape:
        error = fidelity.size(fidelity.errors(ours.sample, theirs.sample))
        snr = fidelity.decibels(fidelity.signal(ours.sample), error)
    storage = theirs and theirs.storage
    return Layer(
        *(name_of(node), node.op_type, snr, loss.snr_db, loss.predicted_snr_db),
        format=str(storage or "exact"),
        reach=loss.reach,
        span=storage.span if storage else loss.reach,
        module=module_path(node),
    )
