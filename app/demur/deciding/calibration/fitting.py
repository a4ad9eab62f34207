"""From a guarantee and labelled items to a whole gate.

A *guarantee* promises that some rate is at most alpha, and fits a plain *gate*: a rule that answers or
abstains. This file adds what any guarantee may have around that: a threshold on *novelty* (how far an item's
features lie from the calibration's), and a gate of its own for each *segment* (a named group, such as a
customer).

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item. A
*draw* is an independent part of the sample: a subject (such as a patient), or else a bundle.
`items.countings[-1]` gives the draws with any exact copies counted as one. To *certify* a threshold is to
find one for which the labelled items support the promise.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from demur.deciding.calibration import diagnosis
from demur.deciding.calibration.adaptive import first_gate
from demur.deciding.calibration.learning import generator_for, shuffled_draws
from demur.deciding.gates.base import Gate
from demur.deciding.gates.table import BySegment, GateOfSegment, PlainGate, UnlessNovel
from demur.deciding.guarantees.base import CalibrationSet, Guarantee
from demur.deciding.guarantees.false_alarm import alarm_threshold
from demur.errors import Message, Option, excerpt
from demur.scoring.items.scored import NOVELTY, Items
from demur_core.arrays import Floats
from demur_core.calibration.conformal import conformal_threshold, items_needed
from demur_core.errors import NotEnoughEvidenceError
from demur_core.learned.novelty import FARTHEST

_MOST_SEGMENT_REMARKS = 5
_NOVELTY_PART = 4  # where draws hold several items, one in so many sets the threshold on novelty


class GateWithWarnings(NamedTuple):
    """A new gate, with what its user should know of it."""

    gate: Gate
    warnings: list[str]  # for every reply that the gate decides
    remarks: list[str]  # for the calibration's own reply: one caller's segment is no business of another's


def fit_gate(
    guarantee: Guarantee,
    calibration_set: CalibrationSet,
    per_segment: bool,
    novelty: float | None = None,
    adaptive: bool = False,
) -> GateWithWarnings:
    """Fit one gate or, with `per_segment`, one for each segment that has enough evidence by itself.

    `novelty` is the share of usual items that may be stopped as novel. With `adaptive`, this is only the
    first gate, whose threshold later labels will move.
    """

    def fit(part: CalibrationSet) -> Gate:
        if adaptive:
            return first_gate(guarantee, part)
        return _fit_or_name_outliers(guarantee, part, novelty)

    items = calibration_set.items
    if items.segments is None or not per_segment:
        gate = fit(calibration_set)
        return GateWithWarnings(gate, guarantee.warnings(gate, items), [])

    gates = {}
    refusals = {}
    remarks = []
    members = items.segments.members()
    for name in sorted(members, key=lambda name: (-len(members[name]), name)):  # the largest first
        try:
            gates[name] = fit(calibration_set.take(members[name]))
        except NotEnoughEvidenceError as error:
            refusals[name] = error.message
            continue
        for warning in guarantee.warnings(gates[name], items):
            remarks.append(f"In segment {excerpt(name)!r}: {warning}")
    remarks = remarks[:_MOST_SEGMENT_REMARKS]

    why: str = ""
    if refusals:
        largest = next(iter(refusals))
        why = Message(f"For the largest, {excerpt(largest)!r}: ", refusals[largest])
        names = excerpt(", ".join(map(repr, refusals)), 200)
        remarks.insert(0, f"These segments certified no threshold, and abstain: {names}. {why}")
    if not gates:
        pooled = Option("per_segment", False)
        raise NotEnoughEvidenceError(
            Message("No segment certifies a threshold by itself; ", pooled, " makes one for the mix. ", why)
        )
    whole = BySegment(n=sum(gate.n for gate in gates.values()), gates=cast(dict[str, GateOfSegment], gates))
    return GateWithWarnings(whole, [], remarks)


def _fit_or_name_outliers(
    guarantee: Guarantee, calibration_set: CalibrationSet, novelty: float | None
) -> Gate:
    """Fit one gate. Where only outlying episodes stand in its way, the refusal names them.

    An *outlier* is a robot's episode whose input is far from the others'. A new one like it would be stopped
    whatever its score, so a successful one counts as a false alarm.
    """
    try:
        return _fit_with_novelty(guarantee, calibration_set, novelty)
    except NotEnoughEvidenceError:
        of_successes = compress(calibration_set.outliers, calibration_set.truth.correct)
        outliers = [outlier for outlier in of_successes if outlier is not None]
        if not outliers:
            raise
    # Try the same episodes with none marked as an outlier. If that fails too, its refusal is the one to give.
    _fit_with_novelty(guarantee, calibration_set._replace(outliers=()), novelty)
    raise NotEnoughEvidenceError(diagnosis.about_outliers(outliers))


def _fit_with_novelty(guarantee: Guarantee, calibration_set: CalibrationSet, novelty: float | None) -> Gate:
    """Fit the guarantee's gate and, if `novelty` is given, a threshold that stops that share of usual items.

    Under `false_alarm`, to be stopped as novel is an alarm too, so the two share alpha. Any other promise is
    about the items that are not novel, so its gate is fitted on a fair sample of those.
    """
    if novelty is None:
        return guarantee.fit(calibration_set)
    items = calibration_set.items
    truth = calibration_set.truth
    distances = items.final_scores(NOVELTY, None)
    if guarantee.ranks_good_items:  # `false_alarm`, whose thresholds only the right items set
        good_bundles, farthest = items.worst_of_each_bundle(distances, truth.correct)
        _require_usual_items(farthest, items.countings[-1].count_among(good_bundles), novelty, items)
        threshold = alarm_threshold(items, distances, truth.correct, novelty).value
        gate: Gate = guarantee.less(novelty).fit(calibration_set)
    elif items.countings[-1].name is None:  # each item is a draw
        threshold = _novelty_threshold(distances, novelty, items)
        # The others under a threshold are a fair sample of what it lets by; the one that sets it is not.
        at_the_threshold = np.argmax(distances == threshold)
        usual = np.setdiff1d(np.flatnonzero(distances <= threshold), at_the_threshold)
        gate = guarantee.fit(calibration_set.take(usual))
    else:  # a draw may be partly novel, so those that set the threshold certify nothing
        draws, order = shuffled_draws(items, generator_for(items, truth))
        n_setting = max(len(order) // _NOVELTY_PART, 1)
        setting = draws.bundles_of(order[:n_setting])
        certifying = np.sort(draws.bundles_of(order[n_setting:]))
        threshold = _novelty_threshold(distances[items.rows_of(setting)], novelty, items)
        truth_of_usual = replace(truth, counted=truth.counted & (distances <= threshold))
        gate = guarantee.fit(calibration_set._replace(truth=truth_of_usual).take(certifying))
    return UnlessNovel(n=gate.n, share=novelty, threshold=threshold, gate=cast(PlainGate, gate))


def _novelty_threshold(distances: Floats, share: float, items: Items) -> float:
    _require_usual_items(distances, len(distances), share, items)
    return conformal_threshold(distances, share, "items' features")


def _require_usual_items(distances: Floats, n_draws: int, share: float, items: Items) -> None:
    """Refuse items that are too few, or too often blank, to set a threshold that stops just that share."""
    if n_draws < items_needed(share):
        draws = "items" if n_draws == len(distances) else items.countings[-1].called("items")
        raise NotEnoughEvidenceError(
            f"A novelty of {share:g} needs {items_needed(share)} usual {draws} beside the reference rows, "
            f"and there are {n_draws}. Send more, or raise novelty."
        )
    if np.mean(distances >= FARTHEST) > share:
        raise NotEnoughEvidenceError(
            f"Over {share:g} of the items have features of all zeros, which are novel."
        )
