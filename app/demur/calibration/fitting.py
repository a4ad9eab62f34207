"""From a guarantee and labelled items to the gate, with a part for each segment where that is asked for."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from demur.errors import excerpt
from demur.gates.base import Gate
from demur.gates.table import BySegment, OwnGate, PlainGate, UnlessNovel
from demur.guarantees.base import CalibrationSet, Guarantee
from demur.items.scored import NOVELTY
from demur_core.arrays import Floats
from demur_core.calibration.conformal import conformal_threshold, items_needed
from demur_core.errors import NotEnoughEvidenceError
from demur_core.learned.novelty import FARTHEST


class Fitted(NamedTuple):
    gate: Gate
    warnings: list[str]  # for every reply that the gate decides
    remarks: list[str]  # for the calibration's own reply: one caller's segment is no business of another's


def fit_gate(
    guarantee: Guarantee, labelled: CalibrationSet, per_segment: bool, novelty: float | None = None
) -> Fitted:
    items = labelled.items
    if items.segments is None or not per_segment:
        gate = _fit(guarantee, labelled, novelty)
        return Fitted(gate, guarantee.warnings(gate, items), [])
    gates, refusals, remarks = {}, {}, []
    for name, bundles in sorted(items.segments.members().items(), key=lambda each: (-len(each[1]), each[0])):
        own = labelled.take(bundles)
        try:
            gates[name] = gate = _fit(guarantee, own, novelty)
        except NotEnoughEvidenceError as error:
            refusals[name] = str(error)
        else:
            remarks += [f"In segment {excerpt(name)!r}: {each}" for each in guarantee.warnings(gate, items)]
    why = next((f"For the largest, {excerpt(name)!r}: {each}" for name, each in refusals.items()), "")
    if not gates:
        raise NotEnoughEvidenceError(
            f"No segment certifies a threshold by itself; per_segment: false makes one for the mix. {why}"
        )
    lacking = (
        f"These segments certified no threshold, and abstain: {excerpt(', '.join(map(repr, refusals)), 200)}."
    )
    whole = BySegment(n=sum(gate.n for gate in gates.values()), gates=cast(dict[str, OwnGate], gates))
    return Fitted(whole, [], ([f"{lacking} {why}"] if refusals else []) + remarks[:5])


def _fit(guarantee: Guarantee, labelled: CalibrationSet, novelty: float | None) -> Gate:
    if novelty is None:
        return guarantee.fit(labelled)
    items, truth = labelled.items, labelled.truth
    distances = items.final_scores(NOVELTY, None)
    if guarantee.ranks_good_items:
        threshold = _novelty_threshold(items.worst_of_each_draw(distances, truth.correct), novelty)
        gate: Gate = guarantee.less(novelty).fit(labelled)
    elif items.bundles is None:
        threshold = _novelty_threshold(distances, novelty)
        # The others under a threshold are a fair sample of what it lets by; the one that sets it is not.
        usual = np.setdiff1d(np.flatnonzero(distances <= threshold), np.argmax(distances == threshold))
        gate = guarantee.fit(labelled.take(usual))
    else:  # a bundle may be partly novel, so those that set the threshold certify nothing
        order = np.random.default_rng(0).permutation(items.n_bundles)
        setting, others = np.split(order, [max(len(order) // 4, 1)])
        threshold = _novelty_threshold(distances[items.rows_of(setting)], novelty)
        truth = replace(truth, counted=truth.counted & (distances <= threshold))
        gate = guarantee.fit(labelled._replace(truth=truth).take(np.sort(others)))
    return UnlessNovel(n=gate.n, share=novelty, threshold=threshold, gate=cast(PlainGate, gate))


def _novelty_threshold(distances: Floats, share: float) -> float:
    if len(distances) < items_needed(share):
        raise NotEnoughEvidenceError(
            f"A novelty of {share:g} needs {items_needed(share)} usual items beside the reference rows, and "
            f"there are {len(distances)}. Send more, or raise novelty."
        )
    if np.mean(distances >= FARTHEST) > share:
        raise NotEnoughEvidenceError(
            f"Over {share:g} of the items have features of all zeros, which are novel."
        )
    return conformal_threshold(distances, share, "items' features")
