"""The gates that bound what is missed."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.arrays import Floats
from demur_core.calibration import sets
from demur_core.rounding import round_in_place


class FlagGate(Gate):
    """Flags the positive classes that are likely enough, and answers when the prediction holds them all."""

    rule: Literal["flags"] = "flags"
    threshold: float  # on 1 - p
    columns: list[NonNegativeInt]

    def decide(self, items: Items) -> Decisions:
        view, decisions = items.class_view, Decisions.answering(len(items))
        assert view is not None
        limits = np.full(view.probs.shape[1], -np.inf)  # only the positive classes are ever flagged
        limits[self.columns] = self.threshold
        members = decisions.members = view.members("lac", limits)
        n_unpredicted = sets.sizes_of(members) - view.count_predicted_among(members)
        decisions.abstain(n_unpredicted > 0, "ambiguous_set")
        decisions.abstain(view.unscorable, "unscorable")
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold, reads_probs=True)


def improbability(items: Items) -> Floats:
    """1 - p of each class, `[B, C]`."""
    if items.multi_label is not None:
        return round_in_place(np.subtract(1, items.multi_label.probs, order="C"))
    assert items.classes is not None
    return sets.nonconformity(items.classes.probs, "lac")


class KeepGate(Gate):
    """An answer keeps a detected object. Only a score over the threshold drops one, so a null does not."""

    rule: Literal["keep"] = "keep"
    score: str
    threshold: float

    def decide(self, items: Items) -> Decisions:
        decisions = Decisions.answering(len(items))
        decisions.abstain(items.scores[self.score] > self.threshold, "above_threshold", self.score)
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold, {self.score: [self.threshold]})
