from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import NOVELTY, Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats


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
