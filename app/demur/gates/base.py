from abc import abstractmethod

from demur.items.decisions import Decisions
from demur.items.scored import NOVELTY, Items
from demur.wire.fields import Stored


class Gate(Stored):
    n: int  # the draws that it rests on

    @abstractmethod
    def decide(self, items: Items) -> Decisions:
        """An item's decision depends on that item alone."""

    @abstractmethod
    def shown_threshold(self) -> float | list[float | None] | None: ...

    def reads(self) -> list[str]:
        """The named scores that the decision depends on."""
        return []

    def decide_unless_novel(self, items: Items, threshold: float) -> Decisions:
        decisions = self.decide(items)
        decisions.abstain(items.scores[NOVELTY] > threshold, "novel", NOVELTY)
        return decisions

    def warm_up(self, score: str) -> int | None:
        return None

    def novelty(self) -> float:
        """The share of usual items that it stops as novel."""
        return 0.0

    def novelty_threshold(self) -> float | None:
        return None

    def n_segments(self) -> int:
        """How many segments have a gate of their own; 0 where this one decides for all."""
        return 0

    def for_segment(self, name: str) -> "Gate | None":
        return self

    def own_gates(self) -> "list[Gate]":
        """Give the gate of each segment that has one, or else this gate."""
        return [self]

    def certified_classes(self) -> dict[object, bool]:
        """Where each predicted class has a threshold of its own: whether it certified one."""
        return {}

    def sizes_by_class(self) -> list[int] | None:
        """Where each true class has a threshold of its own, the draws that it rests on."""
        return None
