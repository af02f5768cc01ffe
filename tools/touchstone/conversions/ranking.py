"""Shares out the loss at the outputs among the layers, by trying each one's loss alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from touchstone.cases.graphs import name_of
from touchstone.conversions import fidelity
from touchstone.conversions.comparison import Layer
from touchstone.conversions.losses import Loss
from touchstone.conversions.study import Study

# How many experiments a heavy model gets, unless the whole ranking is wanted.
QUICK, THOROUGH = 12, 160
_WAYS = 4
_NEGLIGIBLE = 0.01


class Group(NamedTuple):
    """Losses by their indices in the study, and what they alone do to the outputs."""

    members: tuple[int, ...]
    loss: float


def rank(study: Study, members: Sequence[int], experiments: int) -> list[Group]:
    """The worst first. Groups are split, the worst first, for as long as the experiments last."""
    whole = study.gauge.loss(study.observed)
    groups = [Group(tuple(members), whole)] if members else []
    while experiments > 0:
        open_ = [g for g in groups if len(g.members) > 1 and g.loss >= _NEGLIGIBLE * whole]
        if not open_:
            break
        groups.remove(worst := max(open_, key=lambda group: group.loss))
        size = math.ceil(len(worst.members) / _WAYS)
        parts = [worst.members[i : i + size] for i in range(0, len(worst.members), size)]
        effects = study.effects([study.losses[index] for index in part] for part in parts)
        groups += map(Group, parts, map(study.gauge.loss, effects))
        experiments -= len(parts)
    return sorted(groups, key=lambda group: -group.loss)


def layer(study: Study, loss: Loss) -> Layer:
    flow, stops = study.pair.original.flow, {site.original for site in study.sites}
    node = flow.nodes[flow.heaviest(flow.stretch(loss.site.original, stops))]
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
    )
