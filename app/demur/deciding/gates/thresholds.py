from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import NOVELTY, Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats
from demur_core.caching import computed_once


class ThresholdGate(Gate):
    """Answers when no score is over its threshold."""

    rule: Literal["threshold"] = "threshold"
    thresholds: dict[str, float] = Field(min_length=1)
    warm_ups: dict[str, int]  # for episodes; otherwise empty
    reason: Literal["alarm", "above_threshold"]

    @model_validator(mode="after")
    def _each_score_has_its_warm_up(self) -> Self:
        if self.warm_ups and self.warm_ups.keys() != self.thresholds.keys():
            raise ValueError("the warm-ups are of other scores")
        return self

    def decide(self, items: Items) -> Decisions:
        return items.compare(self.thresholds, self.warm_ups, self.reason)

    def decide_unless_novel(self, items: Items, threshold: float) -> Decisions:
        """In an episode, whichever comes first gives the reason."""
        return items.compare(self.thresholds | {NOVELTY: threshold}, self.warm_ups, self.reason)

    def least_thresholds(self, items: Items, truth: Truth) -> Floats:
        """Give for each item the least threshold at which it is answered."""
        (score,) = self.thresholds
        return np.asarray(items.scores[score], np.float64)

    def describe(self) -> Description:
        first, *others = self.thresholds.values()
        by_score = {score: [threshold] for score, threshold in self.thresholds.items()}
        return Description([first, *others] if others else first, by_score, warm_ups=self.warm_ups)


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
        predicted, scores = items.predicted_classes, items.scores[self.score]
        assert predicted is not None
        places, place_of = np.unique(predicted.of, return_inverse=True)
        names = [predicted.names[place] for place in places.tolist()]
        limits = np.array(list(map(self._by_class.get, names)), np.float64)[place_of]
        decisions = Decisions.answering(len(items))
        decisions.abstain(scores > limits, "above_threshold", self.score)
        decisions.abstain(np.isnan(limits), "uncalibrated")
        decisions.abstain(np.isnan(scores), "unscorable", self.score)
        return decisions

    def describe(self) -> Description:
        certified = [threshold for threshold in self.thresholds if threshold is not None]
        by_class = {name: threshold is not None for name, threshold in self._by_class.items()}
        return Description(self.thresholds, {self.score: certified}, certified_classes=by_class)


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


class MaskGate(Gate):
    """Answers each image with a mask, which the reply makes from the threshold."""

    rule: Literal["mask"] = "mask"
    threshold: float  # the most doubt of an answered pixel, or the least probability of a flagged one

    def decide(self, items: Items) -> Decisions:
        decisions = Decisions.answering(len(items))
        decisions.pixel_thresholds = np.full(len(items), self.threshold)
        decisions.abstain(np.isnan(items.scores["dice_doubt"]), "unscorable")
        return decisions

    def describe(self) -> Description:
        return Description(self.threshold)
