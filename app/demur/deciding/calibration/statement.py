"""A calibration's promise in plain words."""

from demur.deciding.calibration import adaptive
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.gates.base import Gate
from demur.deciding.guarantees.base import Guarantee, percent
from demur.deciding.guarantees.conformal import Conformal
from demur.scoring.items.scored import Items


def statement_of(guarantee: Guarantee, gate: Gate, items: Items, asked: CalibrateRequest) -> str:
    """Put the guarantee's own sentence together with what segments and novelty change in it."""
    if asked.adaptive:
        promise = adaptive.promise(guarantee, items, asked.tolerance)
    else:
        promise = guarantee.statement(items, asked.tolerance)
    if gate.description.segments and guarantee.promises:
        # This comes first: read as a claim on all the answers, the promise would be false more often.
        promise = f"For each segment by itself, {promise[0].lower()}{promise[1:]}"
    if "dice_doubt" in items.scores and asked.tolerance is not None and guarantee.needs == "verdicts":
        promise += " An image is off by 1 less its Dice, averaged over the classes in it or its label."
    sentences = [promise]
    if isinstance(guarantee, Conformal) and not asked.adaptive:
        sentences.append("That rate is an average over calibration sets; at_most bounds this one's.")
    if asked.novelty is not None and guarantee.ranks_good_items:
        sentences.append("Being stopped as novel counts as an alarm.")
    elif asked.novelty is not None:
        sentences.append(
            f"This is for the items that are not novel; about {percent(asked.novelty)} of usual ones are."
        )
    if gate.description.segments and not guarantee.promises:
        sentences.append("Each segment is calibrated by itself in this way.")
    elif items.segments is not None and not gate.description.segments:
        sentences.append("This is for the whole mix of segments, and not for each.")
    return " ".join(sentences)
