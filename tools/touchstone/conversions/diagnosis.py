"""What there is to say of the worst input set: who is guilty, who loses most, and what helps."""

import functools
from collections.abc import Iterator, Mapping

from touchstone.conversions import causes, keep_precise, ranges, ranking
from touchstone.conversions.comparison import NAME_THEM, Layer, Outcome, Share
from touchstone.conversions.judge import Finding
from touchstone.conversions.losses import Loss
from touchstone.conversions.mishaps import Cause, Kind

_MOST_NOTED = 3


class Diagnosis:
    def __init__(self, finding: Finding, shrinks: Mapping[str, float], is_thorough: bool) -> None:
        """`shrinks` say how much each output's error must shrink to meet the user's thresholds."""
        self._study, self._outcome, self._shrinks = finding.study, finding.outcome, shrinks
        self._is_thorough = is_thorough or bool(shrinks) or not finding.study.is_heavy
        self._losses = self._study.losses if self._study.has_outputs else []

    @functools.cached_property
    def guilty(self) -> Loss | None:
        return self._study.guilty() if self._outcome is Outcome.DIFFERENT and self._losses else None

    @functools.cached_property
    def cause(self) -> Cause | None:
        if self._outcome is not Outcome.DIFFERENT:
            return None
        if not self._study.has_outputs:
            return causes.of_failure(self._study)
        return causes.of_loss(self._study, self.guilty)

    @functools.cached_property
    def kept(self) -> list[str] | None:
        """The nodes to leave in float32. None if some are called for, and none will do."""
        if self.cause and self.cause.kind is Kind.RANGE and self.cause.dtype is not None:
            return ranges.nodes_to_keep(self._study, self.cause.dtype)
        if self._shrinks and self._groups:
            return keep_precise.nodes_to_keep(self._study, self._groups, self._shrinks)
        return []

    def layers(self) -> list[Layer]:
        return [ranking.layer(self._study, loss) for loss in self._losses]

    def shares(self) -> list[Share]:
        total = sum(group.loss for group in self._groups)
        return [Share(group.members, group.loss / total) for group in self._groups if group.loss]

    def notes(self) -> Iterator[str]:
        glaring = [x for x in self._losses if x.is_glaring and self._outcome is Outcome.LOSSY]
        for loss in glaring[:_MOST_NOTED]:
            yield f"too little to show at the outputs: {causes.of_loss(self._study, loss)}"
        if self.kept is None:
            yield "no set of nodes to leave in float32 was found to be enough"
        elif code := keep_precise.naming_code(self.kept, self._study):
            yield NAME_THEM + code

    @functools.cached_property
    def _groups(self) -> list[ranking.Group]:
        if self._outcome is Outcome.LOSSY:  # Unexplained losses may be large, and undo each other.
            members = [i for i, x in enumerate(self._losses) if x.change and not x.is_unexplained]
        elif self._outcome is Outcome.DIFFERENT and self._shrinks and self._study.is_finite:
            members = [i for i, x in enumerate(self._losses) if x.change]
        else:
            return []
        experiments = ranking.THOROUGH if self._is_thorough else ranking.QUICK
        return ranking.rank(self._study, members, experiments)
