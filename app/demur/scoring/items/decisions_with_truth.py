"""Items with the decisions on them and the truth about them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Groups
from demur_core.arrays import Floats, Integers


class DecisionsWithTruth(NamedTuple):
    items: Items
    decisions: Decisions
    truth: Truth

    def take(self, bundles: Integers) -> "DecisionsWithTruth":
        rows = self.items.rows_of(bundles)
        decisions = self.decisions.take(rows, bundles)
        return DecisionsWithTruth(self.items.take(bundles), decisions, self.truth.take(rows, bundles))

    def without_subjects(self) -> "DecisionsWithTruth":
        """Give the same, with each bundle as a draw of its own."""
        return self._replace(items=replace(self.items, subjects=None))

    def in_service(self) -> "DecisionsWithTruth | None":
        """Without the bundles that no gate decided, of which nothing was promised. None if that is all."""
        closed = self.decisions.closed
        if closed is None:
            return self
        return None if closed.all() else self.take(np.flatnonzero(closed == 0))

    def by_segment(self) -> Iterator[tuple[str, "DecisionsWithTruth"]]:
        members = self.items.segments.members() if self.items.segments else {}
        return ((name, self.take(members[name])) for name in sorted(members))

    def missed_objects(self) -> tuple[Groups, Floats]:
        """For each true object its class, and 1 if no answer matches it."""
        predicted, true = self.items.object_classes, self.truth.true_labels
        assert predicted is not None
        assert true is not None
        hits = Counter(
            predicted.names[place] for place in predicted.of[self.decisions.answered & self.truth.correct]
        )
        classes = Groups.named(label for labels in true for label in labels)
        missed = np.ones(len(classes.of))
        for name, objects in classes.members().items():
            missed[objects[: hits[name]]] = 0
        return classes, missed
