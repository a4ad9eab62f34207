"""One wrapper around any gate: it also abstains on features unlike the calibration's."""

from dataclasses import replace
from typing import Generic, Literal, TypeVar

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items

Inner = TypeVar("Inner", bound=Gate)


class NoveltyGate(Gate, Generic[Inner]):
    rule: Literal["novelty"] = "novelty"
    share: float
    threshold: float
    gate: Inner

    def decide(self, items: Items) -> Decisions:
        return self.gate.decide_unless_novel(items, self.threshold)

    def describe(self) -> Description:
        return replace(self.gate.description, novelty=self.share, novelty_threshold=self.threshold)
