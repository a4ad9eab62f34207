"""On average, at most alpha of what is there is missed."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from demur.errors import excerpt
from demur.gates.base import Gate
from demur.gates.recall import FlagGate, KeepGate, improbability
from demur.guarantees.base import LIKE_THESE, CalibrationSet, Guarantee, Losses, Subgroups, percent
from demur.items.decisions import Decisions
from demur.items.judged import Judged
from demur.items.scored import Items
from demur.items.truth import Truth
from demur.items.views import ClassView, Groups
from demur.wire.fields import AlsoAsTensor, Schema, one_message
from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration.monitoring import conformal_miss_bound
from demur_core.calibration.risk import recall_threshold
from demur_core.errors import InputError

_Class = bool | int | str
# A mean of shares strays at most e times as often as a count does (Bentkus, 2004).
_BENTKUS_FACTOR = 3


class RecallOptions(Schema):
    positive: Annotated[
        _Class | Annotated[list[_Class], Field(min_length=1, fail_fast=True)] | None, AlsoAsTensor
    ] = Field(
        default=None,
        description="`recall`: the class, or classes, not to miss. All, for multi-label and detections.",
    )

    _check_positive = one_message("positive", "must be a class's name or number, or a list of those")


class Recall(RecallOptions, Guarantee):
    name: Literal["recall"] = "recall"
    needs = "values"
    answer_keeps_the_object = True

    @property
    def _named(self) -> list[_Class] | None:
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
        if self._named is None:
            return list(range(view.probs.shape[1]))
        columns = view.columns_of(self._named)
        for name, column in zip(self._named, columns, strict=True):
            if column is None:
                known = excerpt(", ".join(map(repr, view.all_names[:50])), 200)
                raise InputError(("positive",), f"{excerpt(repr(name))} is none of the classes: {known}")
        return sorted({column for column in columns if column is not None})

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
            threshold = recall_threshold(scores, flags.nonzero()[0], counts, self.alpha)
            return FlagGate(n=int(np.count_nonzero(counts)), threshold=threshold, columns=self._columns(view))
        assert items.bundles is not None
        found, counts = self._true_objects(items, truth)
        scores = np.nan_to_num(items.scores[score][found], nan=-np.inf)  # an object with no score is kept
        threshold = recall_threshold(scores, items.bundles.of_item[found], counts, self.alpha, "images")
        return KeepGate(n=int(np.count_nonzero(counts)), score=score, threshold=threshold)

    def _missed(self, items: Items, decisions: Decisions, truth: Truth) -> tuple[Integers, Integers]:
        """For each bundle that holds a positive: how many are missed, and of how many."""
        if (view := items.class_view) is not None:
            assert decisions.members is not None
            flags = self._true_flags(view, truth)
            hits, counts = (flags & decisions.members).sum(axis=1), flags.sum(axis=1)
        else:
            assert items.bundles is not None
            found, counts = self._true_objects(items, truth)
            hits = np.bincount(items.bundles.of_item[found & decisions.answered], minlength=len(counts))
        return (counts - hits)[counts > 0], counts[counts > 0]

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        missed, counts = self._missed(items, decisions, truth)
        return Losses(missed / counts)

    def loss_bounds(self, gate: Gate, losses: Losses, n_segments: int) -> Floats:
        bound = conformal_miss_bound(gate.n, self.alpha, promises=_BENTKUS_FACTOR * n_segments)
        return np.full(len(losses.values), max(bound, self.alpha))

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
            groups, missed = Judged(items, decisions, truth).missed_objects()
            sought = np.flatnonzero([not self._named or groups.names[n] in self._named for n in groups.of])
            groups, missed = groups.take(sought), missed[sought]
        if len(np.unique(groups.of)) > 1:
            yield Subgroups(groups, missed, "The gate misses the class", "that class alone as positive")

    def statement(self, items: Items, tolerance: float | None) -> str:
        most, named = percent(self.alpha), excerpt(" or ".join(map(repr, self._named or ())), 200)
        if items.classes is not None:
            return (
                f"On average, at most {most} of the items whose true class is {named} lack it in their set, "
                f"{LIKE_THESE}; this does not bound the false flags."
            )
        draw, things = ("image", "objects") if items.bundles else ("item", "labels")
        return (
            f"At most {most} of an {draw}'s true {things}{named and f' of class {named}'} are missed, as the "
            f"mean over the {draw}s that hold any, {LIKE_THESE}; this does not bound the false ones. That "
            f"bounds the average {draw}, not the share of all {things}."
        )
