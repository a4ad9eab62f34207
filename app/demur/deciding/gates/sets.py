from typing import Literal

import numpy as np

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.calibration import sets


class SetGate(Gate):
    """Answers when the prediction set is the prediction alone."""

    rule: Literal["set"] = "set"
    method: sets.SetMethod
    threshold: float | list[float | None]  # per class, None is always in the set
    class_sizes: list[int] | None

    def decide(self, items: Items) -> Decisions:
        assert items.classes is not None
        probs, predicted = items.classes.probs, items.classes.predicted
        limits, decisions = np.array(self.threshold, dtype=np.float64), Decisions.answering(len(probs))
        members = sets.members(probs, self.method, np.where(np.isnan(limits), np.inf, limits))
        decisions.members, sizes = members, members.sum(axis=1)
        decisions.abstain((sizes > 1) | ~members[np.arange(len(members)), predicted], "ambiguous_set")
        decisions.abstain(sizes == 0, "empty_set")
        decisions.abstain(np.isnan(probs[:, 0]), "unscorable")
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold, reads_probs=True, class_sizes=self.class_sizes)
