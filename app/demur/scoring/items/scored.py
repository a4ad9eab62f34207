"""Scored items, as gates and guarantees see them, whatever kind of model output they came from.

An *item* gets one decision: a row, a detected object, a claim or an episode. A *bundle* is what is sent as
one: an image with its objects, a response with its claims, or else a single item. A *draw* is what counts as
independent: a subject (such as a patient) where there are any, and else a bundle.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, NamedTuple, Self

import numpy as np

from demur.scoring.items.decisions import Decisions, Reason
from demur.scoring.items.draws import Draws
from demur.scoring.items.traits import Difference
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Bundles, ClassView, Groups, TargetView
from demur_core.arrays import Flags, Floats, Integers, ScoreTable

# The scores that a calibration adds to a kind's own.
LEARNED = "learned"
NOVELTY = "novelty"


class Ranking(NamedTuple):
    """Labelled items' values of one score, as a threshold on it would read them."""

    scores: Floats  # NaN is never answered, and minus infinity always
    warm_up: int | None = None  # for episodes
    late: Flags | bool = False  # the successes whose signal starts later than the other successes would allow


@dataclass(slots=True)
class Items:
    """Holds each item's scores by name, and what else its kind knows of it.

    A kind whose scores need more than a comparison, as episodes' do, overrides some of the methods.
    """

    scores: Mapping[str, Floats]  # NaN is never answered
    classes: ClassView | None = None
    targets: TargetView | None = None
    bundles: Bundles | None = None
    unlike: Flags | None = None  # the items whose traits differ from their calibration's
    multi_label: ClassView | None = None  # in place of `classes`, where an item may have several or none
    segments: Groups | None = None  # each bundle's named group, which may have a gate of its own
    subjects: Groups | None = None  # what each bundle comes from
    copies: Integers | None = None  # in a calibration that has many: each bundle's set of exact copies
    partial: Flags | None = None  # the episodes that are the short last stretch of a longer run
    object_classes: Groups | None = None  # of the items, where they are named and have no probabilities
    boxes: Floats | None = None  # [B, 4]: the corners of detected objects

    good_item: ClassVar[str] = "good item"  # what a promise calls an item that is right

    def __len__(self) -> int:
        if type(scores := self.scores) is ScoreTable:
            return len(scores.table[0])
        if (view := self.classes or self.multi_label) is not None:  # reading a score may work it out
            return len(view.predicted)
        return len(next(iter(scores.values())))

    @property
    def n_bundles(self) -> int:
        return len(self) if self.bundles is None else len(self.bundles.sizes)

    @property
    def bundle_of_item(self) -> Integers:
        return np.arange(len(self)) if self.bundles is None else self.bundles.of_item

    @property
    def draws(self) -> Draws:
        """The draws: the subjects if there are any, and else the bundles."""
        if self.subjects is not None:
            return self._joined("subject", self.subjects.of)
        name = None if self.bundles is None else self.bundles.name
        return Draws(name, np.arange(self.n_bundles), self.bundle_of_item)

    @property
    def countings(self) -> list[Draws]:
        """The ways to count draws that a calibration must pass: as sent, then with any copies as one."""
        if self.copies is None:
            return [self.draws]
        return [self.draws, self._joined("distinct input", self.copies)]

    def _joined(self, name: str, group_of_bundle: Integers) -> Draws:
        """Make one draw of each group of bundles."""
        _, first_bundles, group_of = np.unique(group_of_bundle, return_index=True, return_inverse=True)
        # They are numbered as they first come, so that the other rows of a request change nothing.
        number_of_group = np.argsort(np.argsort(first_bundles))
        of_bundle = number_of_group[group_of]
        return Draws(name, of_bundle, of_bundle[self.bundle_of_item], joins_bundles=True)

    def rows_of(self, bundles: Integers) -> Integers:
        """Return the numbers of the items in some bundles."""
        return bundles if self.bundles is None else self.bundles.rows_of(bundles)

    def take(self, bundles: Integers) -> Self:
        """Return the items of some whole bundles, by the bundles' numbers."""
        rows = self.rows_of(bundles)
        return replace(
            self,
            scores={name: values[rows] for name, values in self.scores.items()},
            classes=self.classes and self.classes.take(rows),
            targets=self.targets and self.targets.take(rows),
            bundles=self.bundles and self.bundles.take(bundles),
            multi_label=self.multi_label and self.multi_label.take(rows),
            segments=self.segments and self.segments.take(bundles),
            subjects=self.subjects and self.subjects.take(bundles),
            copies=None if self.copies is None else self.copies[bundles],
            partial=None if self.partial is None else self.partial[bundles],
            object_classes=self.object_classes and self.object_classes.take(rows),
            boxes=None if self.boxes is None else self.boxes[rows],
            unlike=None if self.unlike is None else self.unlike[rows],
        )

    def mark_unlike(self, difference: Difference) -> None:
        """Have the items that differ from their calibration abstained on."""
        assert difference.items is not None
        self.unlike = difference.items if self.unlike is None else self.unlike | difference.items

    def without_scores_of(self, unlike: Flags) -> Self:
        """Give the same items, of which the flagged ones cannot be scored."""

        def blank(view: ClassView | None) -> ClassView | None:
            if view is None:
                return None
            return view._replace(probs=np.where(unlike[:, None], np.nan, view.probs))

        scores = {name: np.where(unlike, np.nan, values) for name, values in self.scores.items()}
        return replace(self, scores=scores, classes=blank(self.classes), multi_label=blank(self.multi_label))

    def close(self, decisions: Decisions, bundles: Integers, reason: Reason) -> None:
        """Abstain on whole bundles, for which no gate is in service."""
        decisions.abstain(self.rows_of(bundles), reason)
        decisions.close(bundles, self.n_bundles, reason)

    def all_closed(self, reason: Reason) -> Decisions:
        """Abstain on every bundle, since no gate is in service."""
        decisions = Decisions.answering(len(self))
        self.close(decisions, np.arange(self.n_bundles), reason)
        return decisions

    @property
    def class_view(self) -> ClassView | None:
        """The class probabilities, whether an item has one class or several."""
        return self.classes or self.multi_label

    @property
    def predicted_classes(self) -> Groups | None:
        """The items grouped by their predicted class, if each has just one."""
        view = self.classes
        if view is None:
            return self.object_classes
        return Groups(view.names or range(view.probs.shape[1]), view.predicted)

    def final_scores(self, score: str, warm_up: int | None) -> Floats:
        """Return a score's values as a threshold reads them. Only episodes have a warm-up."""
        return self.scores[score]

    def rank(self, score: str, truth: Truth, alpha: Fraction) -> Ranking:
        """Return a score's values for fitting a threshold, with NaN for items that do not count."""
        return Ranking(np.where(truth.counted, self.scores[score], np.nan))

    def compare(
        self, thresholds: Mapping[str, float], warm_ups: Mapping[str, int], over: Reason
    ) -> Decisions:
        """Abstain, for the reason `over`, on the items where any score is over its threshold."""
        decisions = Decisions.answering(len(self))
        for score, threshold in thresholds.items():
            values = np.ascontiguousarray(self.scores[score], np.float64)
            decisions.abstain_over(values, threshold, "novel" if score == NOVELTY else over, score)
        return decisions

    def alarm_figures(self, decisions: Decisions, truth: Truth, alpha: float) -> dict[str, float]:
        """Return figures to show beside the share of failures that is caught. Only episodes have any."""
        return {}

    def longest(self) -> dict[str, int] | None:
        """Return the most steps that each input has, or None for items that have no length."""
        return None

    def warnings_on_length(self, longest: Mapping[str, int]) -> list[str]:
        """Warn of items whose lengths do not fit their calibration's `longest`."""
        return []

    def worst_of_each_bundle(self, values: Floats, chosen: Flags) -> tuple[Integers, Floats]:
        """Give the bundles that have a chosen item, and the highest value among those; NaN is highest."""
        if self.bundles is None:
            return np.flatnonzero(chosen), values[chosen]
        bundles, starts = np.unique(self.bundles.of_item[chosen], return_index=True)
        return bundles, np.maximum.reduceat(values[chosen], starts)
