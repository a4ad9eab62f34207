"""On average, at most alpha of what is there is missed."""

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
    Needs,
    Subgroups,
    for_the_average_subject,
    percent,
)
from demur.deciding.guarantees.conformal import Conformal, Threshold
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
    positive: Positive = Field(
        default=None,
        description="`recall`: the class, or classes, not to miss. All, for multi-label and detections.",
    )

    _check_positive = one_message("positive", "must be a class's name or number, or a list of those")


class Recall(RecallOptions, Conformal):
    name: Literal["recall"] = "recall"
    needs: ClassVar[Needs] = "values"
    answer_keeps_the_object = True
    loses_shares_of_labels = True

    @property
    def _named(self) -> list[ClassLabel] | None:
        return self.positive if self.positive is None or isinstance(self.positive, list) else [self.positive]

    def check(self, items: Items, scores: Sequence[str]) -> None:
        if items.class_view is None and items.object_classes is None:
            raise InputError(("guarantee",), "recall needs class probabilities or detections")
        if len(scores) > 1:
            raise InputError(("score",), "must be one name: recall does not choose between scores")
        if items.classes is not None and self.positive is None:
            raise InputError(("positive",), "is required: the class that must not be missed")
        if items.class_view is not None:
            self._columns(items.class_view)

    def check_labels(self, truth: Truth) -> None:
        if truth.true_labels is not None:
            known = {label for labels in truth.true_labels for label in labels}
            for name in self._named or ():
                if name not in known:
                    raise InputError(("positive",), f"{excerpt(repr(name))} is the label of no true box")

    def _columns(self, view: ClassView) -> list[int]:
        if self.positive is None:
            return list(range(view.probs.shape[1]))
        return positive_columns(self.positive, view)

    def _true_flags(self, view: ClassView, truth: Truth) -> Flags:
        """`[B, C]`: the positive classes that each item has."""
        columns = np.arange(view.probs.shape[1])
        flags = truth.flags if truth.classes is None else columns == truth.classes[:, None]
        assert flags is not None
        return np.asarray(flags & np.isin(columns, self._columns(view)))

    def _true_objects(self, items: Items, truth: Truth) -> tuple[Flags, Integers]:
        """The detected objects that match a positive, and how many positives each image holds."""
        predicted, named = items.object_classes, set(self._named or ())
        assert predicted is not None
        assert truth.true_labels is not None
        is_sought = np.array([not named or name in named for name in predicted.names], np.bool_)
        counts = [sum(not named or label in named for label in labels) for labels in truth.true_labels]
        return truth.correct & is_sought[predicted.of], np.array(counts, np.int64)

    def fit(self, labelled: CalibrationSet) -> Gate:
        items, truth, score = labelled.items, labelled.truth, labelled.scores[0]
        if (view := items.class_view) is not None:
            flags = self._true_flags(view, truth)
            scores, counts = improbability(items)[flags], flags.sum(axis=1)
            threshold, n = self._threshold(items, scores, flags.nonzero()[0], counts, "items")
            return FlagGate(n=n, threshold=threshold, columns=self._columns(view))
        found, counts = self._true_objects(items, truth)
        scores = np.nan_to_num(items.scores[score][found], nan=-np.inf)  # an object with no score is kept
        threshold, n = self._threshold(items, scores, items.bundle_of_item[found], counts, "images")
        return KeepGate(n=n, score=score, threshold=threshold)

    def _threshold(
        self, items: Items, scores: Floats, bundle_of: Integers, counts: Integers, noun: str
    ) -> Threshold:
        """`scores` are of the positives that were found, and `counts` of all that each bundle holds."""
        values = []
        for draws in items.countings:
            n_positives = np.bincount(draws.of_bundle, counts).astype(np.int64)
            draw_of = draws.of_bundle[bundle_of]
            values.append(recall_threshold(scores, draw_of, n_positives, self.alpha, draws.called(noun)))
        return Threshold(max(values), int(np.count_nonzero(n_positives)))

    def _missed(self, items: Items, decisions: Decisions, truth: Truth) -> tuple[Floats, Floats]:
        """Count, for each draw that holds a positive, how many are missed, and of how many."""
        if (view := items.class_view) is not None:
            assert decisions.members is not None
            flags = self._true_flags(view, truth)
            hits, counts = (flags & decisions.members).sum(axis=1), flags.sum(axis=1)
        else:
            found, counts = self._true_objects(items, truth)
            hits = np.bincount(items.bundle_of_item[found & decisions.answered], minlength=len(counts))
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
        missed, counts = self._missed(items, decisions, truth)
        is_pooled = items.classes is None and len(counts) > 0
        return {"pooled_error": float(missed.sum() / counts.sum())} if is_pooled else {}

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterator[Subgroups]:
        if (view := items.class_view) is not None:
            assert decisions.members is not None
            flags = self._true_flags(view, truth)
            groups, missed = (
                Groups(view.all_names, flags.nonzero()[1]),
                np.where(decisions.members[flags], 0.0, 1.0),
            )
        else:
            groups, missed = DecisionsWithTruth(items, decisions, truth).missed_objects()
            sought = np.flatnonzero([not self._named or groups.names[n] in self._named for n in groups.of])
            groups, missed = groups.take(sought), missed[sought]
        if len(np.unique(groups.of)) > 1:
            yield Subgroups(groups, missed, "The gate misses the class", "that class alone as positive")

    def statement(self, items: Items, tolerance: float | None) -> str:
        most, named = percent(self.alpha), excerpt(" or ".join(map(repr, self._named or ())), 200)
        if items.classes is not None:
            return (
                f"On average, at most {most} of the items whose true class is {named} lack it in their set, "
                f"{LIKE_THESE}; this does not bound the false flags.{for_the_average_subject(items)}"
            )
        draw, things = items.draws.name or "item", "objects" if items.bundles else "labels"
        article = "a" if items.subjects else "an"
        return (
            f"At most {most} of {article} {draw}'s true {things}{named and f' of class {named}'} are missed, "
            f"as the mean over the {draw}s that hold any, {LIKE_THESE}; this does not bound the false ones. "
            f"That bounds the average {draw}, not the share of all {things}."
        )
