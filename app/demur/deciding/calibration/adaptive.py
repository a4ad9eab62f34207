"""Making an adaptive gate: what it refuses, how it begins, and what it promises.

An *adaptive* gate's threshold follows the labels that its audit gets. Its *position* is where it stands: its
threshold and its balance of losses. A *tracker* is that with the latest labelled items.
`demur_core.calibration.adaptive` has the rule by which they move, and why that bounds the losses for any
inputs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.gates.base import Gate
from demur.deciding.gates.table import BySegment, GateOfSegment
from demur.deciding.gates.thresholds import ThresholdGate
from demur.deciding.gates.wrappers import AdaptiveGate, SingleThresholdGate
from demur.deciding.guarantees.base import CalibrationSet, Guarantee, percent
from demur.deciding.guarantees.error import wording_for_wrong
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import Items
from demur_core.calibration.adaptive import Position, Rule, Tracker
from demur_core.calibration.conformal import as_written
from demur_core.errors import InputError, NotEnoughEvidenceError

WHOLE = ""  # a gate that has no segments keeps its state under this name
LEAST_ALPHA = 1e-4  # a tracker, which each call of labels rewrites, then holds 400,000 items


def rule_of(guarantee: Guarantee) -> Rule:
    """Name the rule that moves a guarantee's threshold. `check` has refused those that have none."""
    return cast(Rule, guarantee.name)


def check(body: CalibrateRequest, guarantee: Guarantee, items: Items, scores: Sequence[str]) -> None:
    """Refuse what one balance of single labelled items cannot make a promise about."""
    problem = None
    if isinstance(items, Episodes):
        problem = "cannot go with episodes, which are not audited"
    elif items.bundles is not None:
        problem = f"needs single items, and these come in {items.bundles.name}s"
    elif items.subjects is not None:
        problem = "counts each labelled item by itself, so it cannot make a promise for the average subject"
    elif guarantee.name not in ("error", "coverage"):
        problem = "applies only to guarantee error or coverage"
    elif len(scores) > 1:
        problem = "needs a single score"
    if problem is not None:
        raise InputError(("adaptive",), problem)
    for option in ("per_class", "novelty", "delta"):
        if getattr(body, option) != CalibrateRequest.model_fields[option].default:
            raise InputError((option,), "does not go with adaptive; leave it out")
    if guarantee.alpha < LEAST_ALPHA:
        raise InputError(("alpha",), f"must be at least {LEAST_ALPHA:g} for an adaptive gate")


def first_gate(guarantee: Guarantee, calibration_set: CalibrationSet) -> AdaptiveGate:
    """Make the gate that serves until labels come. Under `error` it may begin closed."""
    items = calibration_set.items
    needed = math.ceil(1 / as_written(guarantee.alpha))
    if len(items) < needed:
        raise NotEnoughEvidenceError(
            f"An adaptive gate at {guarantee.alpha:g} needs {needed} labelled items to begin, and there are "
            f"{len(items)}. Send more, or raise alpha."
        )
    # This gate only gives the form, such as a set's method. The tracker sets its threshold.
    template: Gate
    if guarantee.name == "error":
        thresholds = {calibration_set.scores[0]: 0.0}
        template = ThresholdGate(n=len(items), thresholds=thresholds, warm_ups={}, reason="above_threshold")
    else:
        template = guarantee.fit(calibration_set._replace(items=replace(items, copies=None)))
    closed = AdaptiveGate(n=len(items), gate=cast(SingleThresholdGate, template), is_open=False)
    return closed.at(_first_tracker(guarantee, closed, calibration_set).position.threshold)


def first_trackers(guarantee: Guarantee, gate: Gate, calibration_set: CalibrationSet) -> dict[str, Tracker]:
    """Give the state with which the gate, or each segment's, begins."""
    if not gate.description.segments:
        return {WHOLE: _first_tracker(guarantee, gate, calibration_set)}
    assert calibration_set.items.segments is not None
    members = calibration_set.items.segments.members()
    return {
        name: _first_tracker(guarantee, gate_of_segment, calibration_set.take(members[name]))
        for name, gate_of_segment in gate.description.segments.items()
    }


def _first_tracker(guarantee: Guarantee, gate: Gate, calibration_set: CalibrationSet) -> Tracker:
    """Begin one gate's tracker on the calibration items."""
    assert isinstance(gate, AdaptiveGate)
    scores = gate.gate.least_thresholds(calibration_set.items, calibration_set.truth)
    wrong = calibration_set.truth.wrong if guarantee.name == "error" else np.zeros(len(scores), np.bool_)
    return Tracker.starting(rule_of(guarantee), guarantee.alpha, scores, wrong)


def gate_at(first: Gate, positions: Mapping[str, Position]) -> Gate:
    """Give an adaptive gate as it stands now. A part whose state is missing is closed."""

    def moved(gate: Gate, segment: str) -> Gate:
        assert isinstance(gate, AdaptiveGate)
        return gate.at(positions.get(segment, Position()).threshold)

    segments = first.description.segments
    if not segments:
        return moved(first, WHOLE)
    gates = {name: moved(gate_of_segment, name) for name, gate_of_segment in segments.items()}
    return BySegment(n=first.n, gates=cast(dict[str, GateOfSegment], gates))


def promise(guarantee: Guarantee, items: Items, tolerance: float | None) -> str:
    """Say what is proved of an adaptive gate, and no more."""
    share = percent(guarantee.alpha)
    allowance = math.ceil(Position().allowance(guarantee.alpha))
    if guarantee.name == "error":
        things = "answers"
        claim = f"are {wording_for_wrong(tolerance)}"
        proviso = ""
    else:
        given = "interval" if items.classes is None else "set"
        things = "items"
        claim = f"are missed by their {given}"
        proviso = f" An item that was given no {given} counts as not missed."
    return (
        f"Of the {things} that get a label, at most {share} plus an allowance {claim}, whatever the inputs "
        f"and over any run of labels. The allowance starts at {allowance} {things}, and grows when labels "
        f"come late; the status gives it.{proviso} This speaks of all {things} only as far as the "
        "labelled ones are a random sample."
    )
