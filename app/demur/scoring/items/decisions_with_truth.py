"""Items, the decisions on them and the truth about them, kept together.

A guarantee needs all three to work out its losses, whether for a new calibration's figures or for feedback.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Groups
from demur_core.arrays import Floats, Integers


class DecisionsWithTruth(NamedTuple):
    """Holds items that a gate has decided, and whose labels have been read."""

    items: Items
    decisions: Decisions
    truth: Truth

    def take(self, bundles: Integers) -> "DecisionsWithTruth":
        """Return some whole bundles, by their numbers."""
        rows = self.items.rows_of(bundles)
        decisions = self.decisions.take(rows, bundles)
        return DecisionsWithTruth(self.items.take(bundles), decisions, self.truth.take(rows, bundles))

    def without_subjects(self) -> "DecisionsWithTruth":
        """Give the same, with each bundle as a draw of its own."""
        return self._replace(items=replace(self.items, subjects=None))

    def in_service(self) -> "DecisionsWithTruth | None":
        """Return the bundles that a gate decided, or None if there are none. Only these bear on a promise."""
        closed = self.decisions.closed
        if closed is None:
            return self
        if closed.all():
            return None
        return self.take(np.flatnonzero(closed == 0))

    def by_segment(self) -> Iterator[tuple[str, "DecisionsWithTruth"]]:
        """Give each segment's name and its part, in the order of the names."""
        members = self.items.segments.members() if self.items.segments else {}
        return ((name, self.take(members[name])) for name in sorted(members))

    def missed_objects(self) -> tuple[Groups, Floats]:
        """Return each true object's class, and a loss of 1 for each that no answered detection matches.

        The losses are right in number for each class, but do not say which of its objects were missed.
        """
        predicted = self.items.object_classes
        assert predicted is not None
        assert self.truth.true_labels is not None
        is_hit = self.decisions.answered & self.truth.correct
        n_hits = Counter(predicted.names[place] for place in predicted.of[is_hit])
        classes = Groups.named(chain.from_iterable(self.truth.true_labels))
        missed = np.ones(len(classes.of))
        for name, objects in classes.members().items():
            missed[objects[: n_hits[name]]] = 0
        return classes, missed
