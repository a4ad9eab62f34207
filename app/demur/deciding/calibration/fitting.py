"""From a guarantee and labelled items to the gate, with a part for each segment where that is asked for."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from demur.deciding.calibration import diagnosis
from demur.deciding.calibration.adaptive import first_gate
from demur.deciding.calibration.learning import generator_for, shuffled_draws
from demur.deciding.gates.base import Gate
from demur.deciding.gates.table import BySegment, OwnGate, PlainGate, UnlessNovel
from demur.deciding.guarantees.base import CalibrationSet, Guarantee
from demur.deciding.guarantees.false_alarm import alarm_threshold
from demur.errors import Message, Option, excerpt
from demur.scoring.items.scored import NOVELTY, Items
from demur_core.arrays import Floats
from demur_core.calibration.conformal import conformal_threshold, items_needed
from demur_core.errors import NotEnoughEvidenceError
from demur_core.learned.novelty import FARTHEST


class Fitted(NamedTuple):
    gate: Gate
    warnings: list[str]  # for every reply that the gate decides
    remarks: list[str]  # for the calibration's own reply: one caller's segment is no business of another's


def fit_gate(
    guarantee: Guarantee,
    labelled: CalibrationSet,
    per_segment: bool,
    novelty: float | None = None,
    adaptive: bool = False,
) -> Fitted:
    def fit(part: CalibrationSet) -> Gate:
        return first_gate(guarantee, part) if adaptive else _fit(guarantee, part, novelty)

    items = labelled.items
    if items.segments is None or not per_segment:
        gate = fit(labelled)
        return Fitted(gate, guarantee.warnings(gate, items), [])
    gates, refusals, remarks = {}, {}, []
    for name, bundles in sorted(items.segments.members().items(), key=lambda each: (-len(each[1]), each[0])):
        own = labelled.take(bundles)
        try:
            gates[name] = gate = fit(own)
        except NotEnoughEvidenceError as error:
            refusals[name] = error.message
        else:
            remarks += [f"In segment {excerpt(name)!r}: {each}" for each in guarantee.warnings(gate, items)]
    why = next(
        (Message(f"For the largest, {excerpt(name)!r}: ", each) for name, each in refusals.items()), ""
    )
    if not gates:
        pooled = Option("per_segment", False)
        raise NotEnoughEvidenceError(
            Message("No segment certifies a threshold by itself; ", pooled, " makes one for the mix. ", why)
        )
    lacking = (
        f"These segments certified no threshold, and abstain: {excerpt(', '.join(map(repr, refusals)), 200)}."
    )
    whole = BySegment(n=sum(gate.n for gate in gates.values()), gates=cast(dict[str, OwnGate], gates))
    return Fitted(whole, [], ([f"{lacking} {why}"] if refusals else []) + remarks[:5])


def _fit(guarantee: Guarantee, labelled: CalibrationSet, novelty: float | None) -> Gate:
    """Fit one gate. Where only outlying episodes stand in its way, the refusal names them."""
    try:
        return _fit_with_novelty(guarantee, labelled, novelty)
    except NotEnoughEvidenceError:
        outliers = list(filter(None, compress(labelled.outliers, labelled.truth.correct)))
        if not outliers:
            raise
    _fit_with_novelty(guarantee, labelled._replace(outliers=()), novelty)  # any other cause comes first
    raise NotEnoughEvidenceError(diagnosis.about_outliers(outliers))


def _fit_with_novelty(guarantee: Guarantee, labelled: CalibrationSet, novelty: float | None) -> Gate:
    if novelty is None:
        return guarantee.fit(labelled)
    items, truth = labelled.items, labelled.truth
    distances = items.final_scores(NOVELTY, None)
    if guarantee.ranks_good_items:
        good_bundles, farthest = items.worst_of_each_bundle(distances, truth.correct)
        _require_usual_items(farthest, items.countings[-1].count_among(good_bundles), novelty, items)
        threshold = alarm_threshold(items, distances, truth.correct, novelty).value
        gate: Gate = guarantee.less(novelty).fit(labelled)
    elif items.countings[-1].name is None:
        threshold = _novelty_threshold(distances, novelty, items)
        # The others under a threshold are a fair sample of what it lets by; the one that sets it is not.
        usual = np.setdiff1d(np.flatnonzero(distances <= threshold), np.argmax(distances == threshold))
        gate = guarantee.fit(labelled.take(usual))
    else:  # a draw may be partly novel, so those that set the threshold certify nothing
        draws, order = shuffled_draws(items, generator_for(items, truth))
        setting, others = map(draws.bundles_of, np.split(order, [max(len(order) // 4, 1)]))
        threshold = _novelty_threshold(distances[items.rows_of(setting)], novelty, items)
        truth = replace(truth, counted=truth.counted & (distances <= threshold))
        gate = guarantee.fit(labelled._replace(truth=truth).take(np.sort(others)))
    return UnlessNovel(n=gate.n, share=novelty, threshold=threshold, gate=cast(PlainGate, gate))


def _novelty_threshold(distances: Floats, share: float, items: Items) -> float:
    _require_usual_items(distances, len(distances), share, items)
    return conformal_threshold(distances, share, "items' features")


def _require_usual_items(distances: Floats, n_draws: int, share: float, items: Items) -> None:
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
