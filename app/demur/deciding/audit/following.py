"""Labels for an adaptive gate. Each counts against the decision as it was served, however late it comes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.deciding.audit.labels import LabelledBundle, judged_by, require_usable_labels
from demur.deciding.calibration.adaptive import WHOLE, rule_of
from demur.deciding.calibration.version import Version
from demur.deciding.gates.wrappers import AdaptiveGate
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags, Floats
from demur_core.calibration.adaptive import Labels, Rule


class Followed(NamedTuple):
    """What some labels tell the adaptive version that decided, by segment."""

    version: int
    rule: Rule
    alpha: float
    by_segment: dict[str, Labels]


def to_follow(version: Version, labelled: Sequence[LabelledBundle], runtime: Runtime) -> Followed:
    """Judge the items, and leave out those of segments that have no gate."""
    require_usable_labels(labelled, version)
    definition = version.usable_definition()
    rule, gate = rule_of(definition.guarantee), definition.gate
    judged = judged_by(version, labelled, runtime)[1]
    rows_by_segment = {WHOLE: np.arange(len(labelled))}
    if gate.description.segments and judged.items.segments is not None:
        rows_by_segment = judged.items.segments.members()
    by_segment = {}
    for segment, rows in rows_by_segment.items():
        if isinstance(own := gate.for_segment(segment), AdaptiveGate):
            bundles = [labelled[row] for row in rows.tolist()]
            by_segment[segment] = _labels(rule, own, judged.take(rows), bundles)
    return Followed(version.number, rule, definition.guarantee.alpha, by_segment)


def _labels(
    rule: Rule, gate: AdaptiveGate, judged: DecisionsWithTruth, labelled: Sequence[LabelledBundle]
) -> Labels:
    items, _, truth = judged
    contents = [each.record.content() for each in labelled]
    served = [content.decisions[0] for content in contents]
    answered = np.array(["reason" not in decision for decision in served])
    scores, n_seen = gate.gate.least_thresholds(items, truth), [content.n_seen for content in contents]
    if rule == "error":
        return Labels(scores, truth.wrong, answered, answered, answered & truth.wrong, n_seen)

    if items.classes is not None and truth.classes is not None:
        exposed = np.array(["set" in decision for decision in served])
        pairs = zip(served, items.classes.named(truth.classes), strict=True)
        missed = np.array([true not in decision.get("set", ()) for decision, true in pairs])
    else:
        assert truth.targets is not None
        exposed = np.array(["interval" in decision for decision in served])
        missed = _lie_outside(truth.targets, served)
    return Labels(scores, np.zeros(len(served), np.bool_), answered, exposed, exposed & missed, n_seen)


def _lie_outside(targets: Floats, served: Sequence[dict[str, Any]]) -> Flags:
    """Flag the rows with a target outside its interval. An end that was served as null bounds nothing."""
    ends = np.full((*targets.shape, 2), np.nan)
    for row, decision in enumerate(served):
        if "interval" in decision:
            ends[row] = np.array(decision["interval"], np.float64).reshape(-1, 2)
    return np.asarray(((targets < ends[..., 0]) | (targets > ends[..., 1])).any(axis=1))
