from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.caching import computed_once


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
