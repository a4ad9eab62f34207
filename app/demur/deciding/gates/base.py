"""What every gate does: decide on scored items, and describe itself.

A *gate* is the stored rule that a guarantee fits, such as "answer when the entropy is at most 0.4". A gate
knows nothing of the promise that it keeps. Its fields are part of the store's format, and `rule` names its
class there.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from demur.reading.wire.fields import Stored
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import NOVELTY, Items
from demur_core.caching import computed_once


@dataclass(frozen=True, slots=True)
class GateDescription:
    """All that the rest of Demur needs to know of a gate."""

    shown_threshold: float | list[float | None] | None  # what a calibration's summary gives as `threshold`
    # The named scores that the decision depends on, each with every threshold that it is compared with.
    thresholds: Mapping[str, Sequence[float]] = field(default_factory=dict)
    reads_probs: bool = False  # whether it needs the probability of every class
    is_adaptive: bool = field(default=False, kw_only=True)  # labels move its thresholds
    # For episodes: the steps that each score may take to give its first value.
    warm_ups: Mapping[str, int] = field(default_factory=dict)
    novelty: float = 0.0  # the share of usual items that it stops as novel
    novelty_threshold: float | None = None
    # Where each predicted class has a threshold of its own: whether it certified one.
    certified_classes: Mapping[object, bool] = field(default_factory=dict)
    class_sizes: Sequence[int] | None = None  # where each true class has one: the draws that it rests on
    segments: "Mapping[str, Gate]" = field(default_factory=dict)  # those that have a gate of their own

    @property
    def scores(self) -> list[str]:
        """The names of the scores that the gate compares with thresholds."""
        return list(self.thresholds)


class Gate(Stored):
    """A stored rule that turns scored items into decisions."""

    n: int  # the draws that it rests on: independent subjects, or else images, responses or items

    @abstractmethod
    def decide(self, items: Items) -> Decisions:
        """Decide on each item, by that item alone."""

    @abstractmethod
    def describe(self) -> GateDescription:
        """Work out the gate's description. Callers read `description`, which keeps it."""

    @computed_once
    def description(self) -> GateDescription:
        return self.describe()

    def decide_unless_novel(self, items: Items, threshold: float) -> Decisions:
        """Decide, and also abstain on the items whose novelty is over the threshold."""
        decisions = self.decide(items)
        decisions.abstain(items.scores[NOVELTY] > threshold, "novel", NOVELTY)
        return decisions

    def for_segment(self, name: str) -> "Gate | None":
        """Give the gate that decides for a segment, or None if it certified none."""
        segments = self.description.segments
        if not segments:
            return self
        return segments.get(name)

    def own_gates(self) -> "list[Gate]":
        """Give the gate of each segment that has one, or else this gate."""
        return list(self.description.segments.values()) or [self]
