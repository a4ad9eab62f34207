"""The `recall` guarantee: on average, at most alpha of the positives are missed.

A *positive* is a true label, or a true object, of a class that must not be missed. A classifier's gate flags
each such class that is likely enough, and a detector's keeps the objects that are sure enough. A draw's loss
is the share of its positives that are missed, and conformal risk control sets the threshold.

A *draw* is an independent part of the sample: a subject, or else an image, a response or a single item.
`items.countings` are the ways to tell the draws: as they were sent and then, if many are exact copies, with
each set of copies as one.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from demur.deciding.gates.base import Gate
from demur.deciding.gates.sets import FlagGate, improbability
from demur.deciding.gates.thresholds import KeepGate
from demur.deciding.guarantees.base import (
    LIKE_THESE,
    CalibrationSet,
    Losses,
    Subgroups,
    TruthNeeded,
    for_the_average_subject,
    percent,
)
from demur.deciding.guarantees.conformal import Conformal, ConformalThreshold
from demur.errors import excerpt
from demur.reading.wire.fields import Schema, one_message
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import ClassView, Groups
from demur.scoring.kinds.labels import ClassLabel, Positive, positive_columns
from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.monitoring import conformal_miss_bound
from demur_core.calibration.risk import recall_threshold
from demur_core.errors import InputError


class RecallOptions(Schema):
    """The options of `recall`, which `/calibrate` lists among its own."""

    positive: Positive = Field(
        default=None,
        description="`recall`: the class, or classes, not to miss. All, for multi-label and detections.",
    )

    _check_positive = one_message("positive", "must be a class's name or number, or a list of those")


class Recall(RecallOptions, Conformal):
    """Promises that few positives are missed. It says nothing of the false flags."""

    name: Literal["recall"] = "recall"
    needs: ClassVar[TruthNeeded] = "values"
    answer_keeps_the_object = True
    loses_shares_of_labels = True

    @property
    def _named(self) -> list[ClassLabel]:
        """The classes that `positive` names. With none, every class is positive."""
        if self.positive is None:
            return []
        if isinstance(self.positive, list):
            return self.positive
        return [self.positive]

    @property
    def _positives_in_words(self) -> str:
        return excerpt(" or ".join(map(repr, self._named)), 200)

    def check(self, items: Items, scores: Sequence[str]) -> None:
        """Refuse items that have no classes to miss, and positives that are none of their classes."""
        if items.class_view is None and items.object_classes is None:
            raise InputError(("guarantee",), "recall needs class probabilities or detections")
        if len(scores) > 1:
            raise InputError(("score",), "must be one name: recall does not choose between scores")
        if items.classes is not None and self.positive is None:
            raise InputError(("positive",), "is required: the class that must not be missed")
        if items.class_view is not None:
            self._columns(items.class_view)

    def check_labels(self, truth: Truth) -> None:
        """Refuse a positive class that no true box has."""
        if truth.true_labels is not None:
            known = {label for labels in truth.true_labels for label in labels}
            for name in self._named:
                if name not in known:
                    raise InputError(("positive",), f"{excerpt(repr(name))} is the label of no true box")

    def _columns(self, view: ClassView) -> list[int]:
        if self.positive is None:
            return list(range(view.probs.shape[1]))
        return positive_columns(self.positive, view)

    def _true_flags(self, view: ClassView, truth: Truth) -> Flags:
        """Flag the positive classes that each item truly has, as `[B, C]`."""
        columns = np.arange(view.probs.shape[1])
        flags = truth.flags if truth.classes is None else columns == truth.classes[:, None]
        assert flags is not None
        return np.asarray(flags & np.isin(columns, self._columns(view)))

    def _true_objects(self, items: Items, truth: Truth) -> tuple[Flags, Integers]:
        """Flag the detected objects that match a positive, and count the positives that each image holds."""
        predicted = items.object_classes
        assert predicted is not None
        assert truth.true_labels is not None
        named = set(self._named)
        is_sought = np.array([not named or name in named for name in predicted.names], np.bool_)
        counts = [sum(not named or label in named for label in labels) for labels in truth.true_labels]
        return truth.correct & is_sought[predicted.of], np.array(counts, np.int64)

    def fit(self, calibration_set: CalibrationSet) -> Gate:
        """Fit a gate that flags classes or, for a detector, one that keeps objects."""
        items = calibration_set.items
        truth = calibration_set.truth
        view = items.class_view
        if view is not None:
            flags = self._true_flags(view, truth)
            scores = improbability(items)[flags]
            threshold, n = self._threshold(items, scores, flags.nonzero()[0], flags.sum(axis=1), "items")
            return FlagGate(n=n, threshold=threshold, columns=self._columns(view))

        score = calibration_set.scores[0]
        is_match, counts = self._true_objects(items, truth)
        scores = np.nan_to_num(items.scores[score][is_match], nan=-np.inf)  # an object with no score is kept
        threshold, n = self._threshold(items, scores, items.bundle_of_item[is_match], counts, "images")
        return KeepGate(n=n, score=score, threshold=threshold)

    def _threshold(
        self, items: Items, scores: Floats, bundle_of: Integers, counts: Integers, noun: str
    ) -> ConformalThreshold:
        """Find the threshold that keeps the promise however the draws are counted.

        `scores` and `bundle_of` are of the positives that a threshold can find. `counts` are of all the
        positives in each bundle, with those that the detector never saw. `noun` is what a refusal calls the
        bundles.
        """
        values = []
        for draws in items.countings:
            n_positives = np.bincount(draws.of_bundle, counts).astype(np.int64)
            draw_of = draws.of_bundle[bundle_of]
            values.append(recall_threshold(scores, draw_of, n_positives, self.alpha, draws.called(noun)))
        return ConformalThreshold(max(values), int(np.count_nonzero(n_positives)))

    def _missed(self, items: Items, decisions: Decisions, truth: Truth) -> tuple[Floats, Floats]:
        """Count, for each draw that holds a positive, how many are missed, and of how many."""
        if (view := items.class_view) is not None:
            assert decisions.members is not None
            flags = self._true_flags(view, truth)
            hits = (flags & decisions.members).sum(axis=1)
            counts = flags.sum(axis=1)
        else:
            is_match, counts = self._true_objects(items, truth)
            hits = np.bincount(items.bundle_of_item[is_match & decisions.answered], minlength=len(counts))
        draw_of = items.draws.of_bundle
        n_missed = np.bincount(draw_of, counts - hits).astype(np.float64)
        n_positives = np.bincount(draw_of, counts).astype(np.float64)
        return n_missed[n_positives > 0], n_positives[n_positives > 0]

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        missed, counts = self._missed(items, decisions, truth)
        return Losses(missed / counts)

    def own_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        return max(conformal_miss_bound(gate.n, self.alpha, chance, in_shares), self.alpha)

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        """Return the share of all the positives that is missed, where an item may have several."""
        missed, counts = self._missed(items, decisions, truth)
        if items.classes is not None or len(counts) == 0:
            return {}
        return {"pooled_error": float(missed.sum() / counts.sum())}

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterator[Subgroups]:
        """Group the positives by their class, where there are several."""
        view = items.class_view
        if view is not None:
            assert decisions.members is not None
            flags = self._true_flags(view, truth)
            classes = Groups(view.all_names, flags.nonzero()[1])
            missed = np.where(decisions.members[flags], 0.0, 1.0)
        else:
            classes, missed = DecisionsWithTruth(items, decisions, truth).missed_objects()
            named = self._named
            positives = np.flatnonzero([not named or classes.names[place] in named for place in classes.of])
            classes = classes.take(positives)
            missed = missed[positives]
        if len(np.unique(classes.of)) > 1:
            yield Subgroups(classes, missed, "The gate misses the class", "that class alone as positive")

    def statement(self, items: Items, tolerance: float | None) -> str:
        most = percent(self.alpha)
        named = self._positives_in_words
        if items.classes is not None:
            return (
                f"On average, at most {most} of the items whose true class is {named} lack it in their set, "
                f"{LIKE_THESE}; this does not bound the false flags.{for_the_average_subject(items)}"
            )
        draw = items.draws.name or "item"
        things = "objects" if items.bundles else "labels"
        of_class = f" of class {named}" if named else ""
        article = "a" if items.subjects else "an"
        return (
            f"At most {most} of {article} {draw}'s true {things}{of_class} are missed, "
            f"as the mean over the {draw}s that hold any, {LIKE_THESE}; this does not bound the false ones. "
            f"That bounds the average {draw}, not the share of all {things}."
        )
