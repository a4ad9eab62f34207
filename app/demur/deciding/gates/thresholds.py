"""The gates that compare a score with a threshold: for all items, by class, for objects, and for pixels.

The guarantees `error`, `empirical` and `false_alarm` fit them, as does `recall` for detections and pixels. A
higher score is less sure.
"""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from demur.deciding.gates.base import Gate, GateDescription
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import NOVELTY, Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats
from demur_core.caching import computed_once


class ThresholdGate(Gate):
    """Answers when no score is over its threshold."""

    rule: Literal["threshold"] = "threshold"
    thresholds: dict[str, float] = Field(min_length=1)
    warm_ups: dict[str, int]  # for episodes: the steps that each score may take to give its first value
    reason: Literal["alarm", "above_threshold"]  # what its abstentions say

    @model_validator(mode="after")
    def _each_score_has_its_warm_up(self) -> Self:
        if self.warm_ups and self.warm_ups.keys() != self.thresholds.keys():
            raise ValueError("the warm-ups are of other scores")
        return self

    def decide(self, items: Items) -> Decisions:
        return items.compare(self.thresholds, self.warm_ups, self.reason)

    def decide_unless_novel(self, items: Items, threshold: float) -> Decisions:
        """Compare novelty as one more score, so that in an episode whichever comes first gives the reason."""
        return items.compare(self.thresholds | {NOVELTY: threshold}, self.warm_ups, self.reason)

    def least_thresholds(self, items: Items, truth: Truth) -> Floats:
        """Give for each item the least threshold at which it is answered."""
        (score,) = self.thresholds
        return np.asarray(items.scores[score], np.float64)

    def describe(self) -> GateDescription:
        values = list(self.thresholds.values())
        shown: float | list[float | None] = values[0] if len(values) == 1 else [*values]
        by_score = {score: [threshold] for score, threshold in self.thresholds.items()}
        return GateDescription(shown, by_score, warm_ups=self.warm_ups)


class ClassGate(Gate):
    """Answers when the score is not over the predicted class's threshold."""

    rule: Literal["classes"] = "classes"
    score: str
    classes: list[bool | int | str]
    thresholds: list[float | None]  # None for a class that certified nothing

    @model_validator(mode="after")
    def _each_class_has_its_threshold(self) -> Self:
        if len(self.classes) != len(self.thresholds):
            raise ValueError("the thresholds are of other classes")
        return self

    @computed_once
    def _by_class(self) -> dict[object, float | None]:
        return dict(zip(self.classes, self.thresholds, strict=True))

    def decide(self, items: Items) -> Decisions:
        predicted = items.predicted_classes
        assert predicted is not None
        scores = items.scores[self.score]
        places, place_of = np.unique(predicted.of, return_inverse=True)
        names = [predicted.names[place] for place in places.tolist()]
        limit_of_class = np.array(list(map(self._by_class.get, names)), np.float64)  # None becomes NaN
        limits = limit_of_class[place_of]
        decisions = Decisions.answering(len(items))
        decisions.abstain(scores > limits, "above_threshold", self.score)
        decisions.abstain(np.isnan(limits), "uncalibrated")
        decisions.abstain(np.isnan(scores), "unscorable", self.score)
        return decisions

    def describe(self) -> GateDescription:
        certified = [threshold for threshold in self.thresholds if threshold is not None]
        by_class = {name: threshold is not None for name, threshold in self._by_class.items()}
        return GateDescription(self.thresholds, {self.score: certified}, certified_classes=by_class)


class KeepGate(Gate):
    """Keeps a detected object by answering it. Only a score over the threshold drops one, never a null."""

    rule: Literal["keep"] = "keep"
    score: str
    threshold: float

    def decide(self, items: Items) -> Decisions:
        decisions = Decisions.answering(len(items))
        decisions.abstain(items.scores[self.score] > self.threshold, "above_threshold", self.score)
        return decisions

    def describe(self) -> GateDescription:
        return GateDescription(self.threshold, {self.score: [self.threshold]})


class MaskGate(Gate):
    """Answers each image with a mask, which the reply makes from the threshold."""

    rule: Literal["mask"] = "mask"
    # Under `error`, the most that an answered pixel's top probability may fall short of 1. Under `recall`,
    # the least probability of a flagged pixel.
    threshold: float

    def decide(self, items: Items) -> Decisions:
        decisions = Decisions.answering(len(items))
        decisions.pixel_thresholds = np.full(len(items), self.threshold)
        # An image's own score is null where its pixels cannot be scored.
        decisions.abstain(np.isnan(items.scores["dice_doubt"]), "unscorable")
        return decisions

    def describe(self) -> GateDescription:
        return GateDescription(self.threshold)
