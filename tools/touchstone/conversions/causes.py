"""Puts into words what the converted model does wrong, and at which node."""

import math
from collections.abc import Iterator, Sequence

import onnx

from touchstone.cases import graphs, traits
from touchstone.cases.graphs import name_of
from touchstone.conversions import constants, sites
from touchstone.conversions.losses import SiteLoss
from touchstone.conversions.node_anomalies import Anomaly, AnomalyKind, clips
from touchstone.conversions.study import Study
from touchstone.numerics.values import describe, leaves
from touchstone.oracle.graph.protos import plain_value

_LONGEST_WORDS = 120


def of_failure(study: Study) -> Anomaly | None:
    """The cause of a converted model's having no result, or a result of another shape."""
    if study.refusal:
        stopped = (
            n
            for n in study.pair.converted.graph.nodes
            if str(study.refusal).startswith(f"node {name_of(n)!r}")
        )
        reason = str(study.refusal).partition("): ")[2]
        if "NaN" in reason and study.lost_numbers:
            return study.lost_numbers[0]
        return next((Anomaly(node, f"has no result: {reason}") for node in stopped), None)
    actual = dict(leaves(study.actual))
    for label, y in study.metric.reference.items():
        if label not in actual or actual[label].shape != y.shape:
            got, wanted = describe(actual.get(label)), describe(y)
            return _first_of_another_shape(study, _output_of(study, label), got, wanted)
    return None


def _output_of(study: Study, label: str) -> str:
    """The converted model's output for a tensor of the original's, even in a sequence."""
    return study.pair.outputs[max(filter(label.startswith, study.pair.outputs), key=len)]


def _first_of_another_shape(study: Study, output: str, got: str, wanted: str) -> Anomaly | None:
    ours, theirs = study.traces
    nodes = [theirs.graph.nodes[index] for index in theirs.graph.behind(output)]
    for node in nodes:
        for name in ours.sketches.keys() & theirs.sketches.keys() & {*node.output}:
            if (a := ours.sketches[name].shape) != (b := theirs.sketches[name].shape):
                return Anomaly(node, f"gives the shape {list(b)}, where the original has {list(a)}")
    got, wanted = (text.removeprefix("float64") for text in (got, wanted))
    return Anomaly(nodes[-1], f"gives {got}, where the original has {wanted}") if nodes else None


def of_loss(study: Study, loss: SiteLoss | None) -> Anomaly | None:
    """The cause of a loss.

    `loss` is None if the two models agree at every site, given the same values.
    """
    if loss and (loss.is_unexplained or study.is_finite):
        return _Stretch(study, loss).cause()
    if born := [cause for cause in study.lost_numbers if cause.kind is AnomalyKind.NO_NUMBER]:
        return born[0]
    label, graph = study.metric.labels[int(study.observed.argmax())], study.pair.converted.graph
    index = graph.maker.get(_output_of(study, label))
    return None if index is None else Anomaly(graph.nodes[index], f"gives another {label!r}")


class _Stretch:
    """The nodes of both models that lead from earlier sites to a site with an unexplained loss."""

    def __init__(self, study: Study, loss: SiteLoss) -> None:
        self._loss, (self._original, self._converted) = loss, study.traces
        self._study = study
        self._ours, self._theirs = (each.graph for each in study.traces)
        stops = ({site[side] for site in study.sites} for side in (0, 1))
        self._our_nodes = self._ours.stretch(loss.site.original, next(stops))
        nodes = self._theirs.stretch(loss.site.converted, next(stops))
        layers = self._theirs.layers(nodes)
        # The result of a right layer would be a site, so of several layers the first is wrong.
        self._is_one_layer = len(layers) < 2
        self._nodes = [i for i in nodes if self._is_one_layer or i < layers[1]]
        self._acting = [i for i in self._nodes if self._computes(i)] or self._nodes[-1:]

    def cause(self) -> Anomaly | None:
        if not self._nodes:
            return None
        node = self._theirs.nodes[self._main()]
        found = (*self._attributes(), *self._anomalies(), *self._constants(), *self._omissions())
        if not self._loss.is_of_masks and math.isfinite(self._loss.excess):
            found = tuple(cause for cause in found if not cause.may_be_a_mask) or found
        return found[0] if found else Anomaly(node, self._symptom())

    def _computes(self, index: int) -> bool:
        node = self._theirs.nodes[index]
        is_real = any(name in self._converted.sketches for name in node.output)
        own = traits.of(node.op_type)
        is_real = is_real or own.zero_point_offset is not None  # A sum of products of codes.
        return self._theirs.varies(index) and is_real and not own.converts

    def _main(self) -> int:
        heaviest = self._theirs.heaviest(self._acting)
        return heaviest if self._is_one_layer or self._theirs.weight(heaviest) else self._acting[0]

    def _anomalies(self) -> Iterator[Anomaly]:
        last = max(self._acting)
        for index in self._nodes:
            cause = self._converted.anomalies.get(index)
            # A quantiser also clips when an earlier node gives it wrong values.
            if cause and not (cause.kind is AnomalyKind.CLIP and self._is_misfed(index)):
                yield cause
        if self._loss.is_clipping and self._is_one_layer:
            writers = [
                i for i in self._nodes if self._theirs.nodes[i].output[0] in self._converted.levels
            ]
            storage = self._converted.sketches[self._loss.site.converted].storage
            node = self._theirs.nodes[max(writers, default=last)]
            yield Anomaly(node, clips(storage, self._loss.reach), AnomalyKind.CLIP)

    def _twins(self) -> Iterator[tuple[onnx.NodeProto, onnx.NodeProto]]:
        """Nodes of the original and of the converted model that are alone of their operator."""
        for theirs in (self._theirs.nodes[i] for i in self._acting):
            ours = [self._ours.nodes[i] for i in self._our_nodes]
            ours = [node for node in ours if node.op_type == theirs.op_type]
            if len(ours := [node for node in ours if node.name == theirs.name] or ours) == 1:
                yield ours[0], theirs

    def _attributes(self) -> Iterator[Anomaly]:
        for ours, theirs in self._twins():
            wanted, given = (
                {a.name: plain_value(a) for a in n.attribute if a.type not in (a.GRAPH, a.TENSOR)}
                for n in (ours, theirs)
            )
            for name in sorted(wanted.keys() & given.keys()):
                if wanted[name] != given[name]:
                    words = f"has {name}={given[name]}, where the original has {wanted[name]}"
                    is_short = len(words) < _LONGEST_WORDS
                    yield Anomaly(
                        theirs, words if is_short else f"differs from the original in {name}"
                    )

    def _is_misfed(self, index: int) -> bool:
        """Whether a node's first operand is already wrong, or may be."""
        fed = self._converted.sketches.get(self._theirs.nodes[index].input[0])
        is_at_site = self._is_one_layer and index >= max(self._acting) and bool(fed)
        return is_at_site or bool(fed and not sites.is_known(fed, self._original))

    def _constants(self) -> Iterator[Anomaly]:
        for node, name, counterparts in self._counterparts():
            if not (given := constants.find(self._theirs, name)):
                continue
            wanted = (constants.find(self._ours, each) for each in counterparts)
            alike = [each for each in wanted if each and each.values.size == given.values.size]
            if len(alike) == 1 and (found := constants.difference(alike[0], given)):
                is_mask = found.clamped_to is not None and given.values.max() <= 0
                kind = AnomalyKind.OTHER if found.clamped_to is None else AnomalyKind.RANGE
                words = f"reads {name!r}, which {found.words}"
                yield Anomaly(node, words, kind, found.clamped_to, is_mask)

    def _counterparts(self) -> Iterator[tuple[onnx.NodeProto, str, Sequence[str]]]:
        """Each input of the converted model's nodes, with the original's that it may stand for."""
        for ours, theirs in self._twins():
            for wanted, given in zip(ours.input, theirs.input, strict=False):
                yield theirs, given, [wanted]
        # A bias may have been moved into a node of its own.
        inputs = [name for i in self._our_nodes for name in self._ours.nodes[i].input]
        for node in (self._theirs.nodes[index] for index in self._acting):
            yield from ((node, name, inputs) for name in node.input if node.op_type == "Add")

    def _omissions(self) -> Iterator[Anomaly]:
        """An operator that the converted model has dropped. The node named is the original's."""
        kinds = " ".join(self._theirs.nodes[i].op_type for i in self._nodes)
        ours = [self._ours.nodes[i] for i in self._our_nodes if self._ours.varies(i)]
        if self._is_one_layer and len(ours) == len(self._acting) + 1:
            unary = [node for node in ours if len(self._ours.varying & {*node.input}) == 1]
            missing = [node for node in unary if node.op_type not in kinds]
            is_dropped = self._loss.is_offset or (missing and missing[0] is ours[0])
            if len(missing) == 1 and is_dropped:
                yield Anomaly(
                    missing[0], "of the original has no counterpart in the converted model"
                )

    def _symptom(self) -> str:
        loss, counterpart = self._loss, self._ours.nodes[self._ours.heaviest(self._our_nodes)]
        original = f"the original's {graphs.describe(counterpart)}"
        study = self._study
        is_of_channels = loss.suspects and study.pair.formats.are_narrow
        if is_of_channels and (wrong := study.wrong_channels) and wrong[0] is loss:
            return f"is far off from {original} in {wrong[1]}, which its formats do not explain"
        if self._is_one_layer and loss.gain is not None:
            return f"gives {loss.gain:.6g} times what {original} does, as a wrong scale would"
        if self._is_one_layer and loss.is_offset:
            return f"is off from {original} by a constant for each channel, as with a wrong bias"
        if not self._is_one_layer:
            return "is the first node whose result is like none of the original's"
        return (
            f"computes something else than {original}: from the same inputs its SNR is "
            f"{loss.snr_db:.1f} dB, where its formats predict {loss.predicted_snr_db:.1f} dB"
        )
