"""The gates that give each item a set of classes: `SetGate` for `coverage`, and `FlagGate` for `recall`.

A class is in the set when its *nonconformity* is at most the threshold. Under the method `lac` that is 1 less
the class's probability.

The guarantee `coverage` promises that the set holds the true class. `recall` promises that it holds the true
ones among the *positive* classes, which are those that must not be missed. The sets are given as `members`: a
flag for each item and class.
"""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from demur.deciding.gates.base import Gate, GateDescription
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats
from demur_core.caching import computed_once
from demur_core.calibration import sets
from demur_core.rounding import round_in_place


class SetGate(Gate):
    """Answers when the prediction set is the prediction alone."""

    rule: Literal["set"] = "set"
    method: sets.SetMethod
    threshold: float | list[float | None]  # one, or one per class; a class with None is in every set
    class_sizes: list[int] | None  # how many independent examples each class's threshold rests on

    @computed_once
    def _limits(self) -> Floats:
        """The threshold, or each class's, as an array. A class that has none gets infinity."""
        limits = np.array(self.threshold, dtype=np.float64)
        return np.where(np.isnan(limits), np.inf, limits)

    def decide(self, items: Items) -> Decisions:
        view = items.classes
        assert view is not None
        members = view.members(self.method, self._limits)
        decisions = Decisions.answering(len(items))
        decisions.members = members
        sizes = sets.sizes_of(members)
        n_unpredicted = sizes - view.count_predicted_among(members)
        decisions.abstain(n_unpredicted > 0, "ambiguous_set")
        decisions.abstain(sizes == 0, "empty_set")
        decisions.abstain(view.unscorable, "unscorable")
        return decisions

    def least_thresholds(self, items: Items, truth: Truth) -> Floats:
        """Give for each item the least threshold at which it has its true class in its set."""
        assert items.classes is not None
        assert truth.classes is not None
        return sets.of_true_classes(items.classes.probs, truth.classes, self.method)

    def describe(self) -> GateDescription:
        return GateDescription(self.threshold, reads_probs=True, class_sizes=self.class_sizes)


class FlagGate(Gate):
    """Flags the positive classes that are likely enough, and answers when the prediction holds them all."""

    rule: Literal["flags"] = "flags"
    threshold: float  # on 1 - p
    columns: list[NonNegativeInt]  # of the positive classes

    def decide(self, items: Items) -> Decisions:
        view = items.class_view  # unlike `items.classes`, this serves multi-label items too
        assert view is not None
        limits = np.full(view.probs.shape[1], -np.inf)  # only the positive classes are ever flagged
        limits[self.columns] = self.threshold
        members = view.members("lac", limits)
        decisions = Decisions.answering(len(items))
        decisions.members = members
        n_unpredicted = sets.sizes_of(members) - view.count_predicted_among(members)
        decisions.abstain(n_unpredicted > 0, "ambiguous_set")
        decisions.abstain(view.unscorable, "unscorable")
        return decisions

    def describe(self) -> GateDescription:
        return GateDescription(self.threshold, reads_probs=True)


def improbability(items: Items) -> Floats:
    """Return 1 - p for each item and class, which is what a `FlagGate`'s threshold is on."""
    if items.multi_label is not None:
        return round_in_place(np.subtract(1, items.multi_label.probs, order="C"))
    assert items.classes is not None
    return sets.nonconformity(items.classes.probs, "lac")
