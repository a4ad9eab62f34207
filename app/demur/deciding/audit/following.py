"""Labels for an adaptive gate, whose threshold follows them.

Each label counts against the decision as it was served, which its audit record holds, however late the label
comes. The threshold may have moved since, and to decide again would hide the errors that were really made.
The store applies the result to the gate's state.

A *bundle* is what the audit keeps as one record, which for an adaptive gate is one item. An item is *exposed*
if it was served an answer or, under coverage, a set or an interval. It is *lost* if that was wrong, or missed
the truth. A decision has a `reason` only if it abstained.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.deciding.audit.labels import LabelledBundle, judge_bundles, with_usable_labels
from demur.deciding.calibration.adaptive import WHOLE, rule_of
from demur.deciding.calibration.version import Version
from demur.deciding.gates.wrappers import AdaptiveGate
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags, Floats
from demur_core.calibration.adaptive import LabelledItems, Rule


class AdaptiveUpdate(NamedTuple):
    """What some labels tell the adaptive version that decided, by segment."""

    version: int
    rule: Rule
    alpha: float
    by_segment: dict[str, LabelledItems]


def adaptive_update(
    version: Version, labelled_bundles: Sequence[LabelledBundle], runtime: Runtime
) -> AdaptiveUpdate:
    """Read what the labels tell an adaptive version. Those of segments that have no gate are left out."""
    labelled_bundles = with_usable_labels(labelled_bundles, version)
    definition = version.usable_definition()
    rule = rule_of(definition.guarantee)
    _, decided, _ = judge_bundles(version, labelled_bundles, runtime)
    rows_by_segment = {WHOLE: np.arange(len(labelled_bundles))}
    if definition.gate.description.segments and decided.items.segments is not None:
        rows_by_segment = decided.items.segments.members()
    by_segment = {}
    for segment, rows in rows_by_segment.items():
        gate = definition.gate.for_segment(segment)
        if isinstance(gate, AdaptiveGate):
            bundles = [labelled_bundles[row] for row in rows.tolist()]
            by_segment[segment] = _labels(rule, gate, decided.take(rows), bundles)
    return AdaptiveUpdate(version.number, rule, definition.guarantee.alpha, by_segment)


def _labels(
    rule: Rule, gate: AdaptiveGate, decided: DecisionsWithTruth, labelled_bundles: Sequence[LabelledBundle]
) -> LabelledItems:
    """Say of each item whether it was served an answer, set or interval, and whether that was a loss."""
    items, _, truth = decided
    contents = [labelled.record.content() for labelled in labelled_bundles]
    served = [content.decisions[0] for content in contents]  # a record's decision has no null fields
    answered = np.array(["reason" not in decision for decision in served])
    scores = gate.gate.least_thresholds(items, truth)
    n_seen = [content.n_seen for content in contents]
    if rule == "error":
        return LabelledItems(
            scores, truth.wrong, answered, exposed=answered, lost=answered & truth.wrong, n_seen=n_seen
        )

    if items.classes is not None and truth.classes is not None:
        exposed = np.array(["set" in decision for decision in served])
        pairs = zip(served, items.classes.named(truth.classes), strict=True)
        missed = np.array([true_class not in decision.get("set", ()) for decision, true_class in pairs])
    else:
        assert truth.targets is not None
        exposed = np.array(["interval" in decision for decision in served])
        missed = _lie_outside(truth.targets, served)
    none_wrong = np.zeros(len(served), np.bool_)
    return LabelledItems(scores, none_wrong, answered, exposed=exposed, lost=exposed & missed, n_seen=n_seen)


def _lie_outside(targets: Floats, served: Sequence[dict[str, Any]]) -> Flags:
    """Flag the rows with a target outside its interval. An end that was served as null bounds nothing."""
    ends = np.full((*targets.shape, 2), np.nan)
    for row, decision in enumerate(served):
        if "interval" in decision:
            ends[row] = np.array(decision["interval"], np.float64).reshape(-1, 2)
    return np.asarray(((targets < ends[..., 0]) | (targets > ends[..., 1])).any(axis=1))
