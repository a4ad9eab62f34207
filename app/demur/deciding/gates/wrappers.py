"""The gates that wrap another gate, to add novelty, a threshold that follows labels, or segments.

`calibration/fitting.py` builds them, and `table.py` says which may hold which.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from dataclasses import replace
from typing import Annotated, Generic, Literal, TypeVar

import numpy as np
from pydantic import Field

from demur.deciding.gates.base import Gate, GateDescription
from demur.deciding.gates.intervals import IntervalGate, QuantileGate
from demur.deciding.gates.sets import SetGate
from demur.deciding.gates.thresholds import ThresholdGate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.caching import computed_once

Inner = TypeVar("Inner", bound=Gate)


class NoveltyGate(Gate, Generic[Inner]):
    """Decides as its inner gate does, and also abstains on features unlike the calibration's."""

    rule: Literal["novelty"] = "novelty"
    share: float  # of usual items that it stops
    threshold: float  # on the novelty score
    gate: Inner

    def decide(self, items: Items) -> Decisions:
        return self.gate.decide_unless_novel(items, self.threshold)

    def describe(self) -> GateDescription:
        return replace(self.gate.description, novelty=self.share, novelty_threshold=self.threshold)


SingleThresholdGate = ThresholdGate | SetGate | IntervalGate | QuantileGate


class AdaptiveGate(Gate):
    """Wraps a gate whose single threshold the audit's labels move. They may also close it.

    A version stores it as it began. Its later thresholds are kept beside the version.
    """

    rule: Literal["adaptive"] = "adaptive"
    gate: Annotated[SingleThresholdGate, Field(discriminator="rule")]
    is_open: bool  # a closed gate answers nothing

    def at(self, threshold: float | None) -> "AdaptiveGate":
        """Give the gate with that threshold or, for None, closed."""
        gate = self._latest.get(threshold)
        if gate is None:
            self._latest.clear()
            gate = self._latest[threshold] = self._made_at(threshold)
        return gate

    @computed_once
    def _latest(self) -> dict[float | None, "AdaptiveGate"]:
        """Keep the last gate made, so that a label for one segment does not remake those of all the rest."""
        return {}

    def _made_at(self, threshold: float | None) -> "AdaptiveGate":
        """Make a copy with another threshold."""
        if threshold is None:
            return AdaptiveGate(n=self.n, gate=self.gate, is_open=False)
        fields = self.gate.model_dump()
        if isinstance(self.gate, ThresholdGate):
            fields["thresholds"] = dict.fromkeys(self.gate.thresholds, threshold)
        else:
            fields["threshold"] = threshold
        return AdaptiveGate(n=self.n, gate=type(self.gate)(**fields), is_open=True)

    def decide(self, items: Items) -> Decisions:
        if self.is_open:
            return self.gate.decide(items)
        if isinstance(self.gate, ThresholdGate):
            # These are the gate's own abstentions, and their labels count.
            return items.compare(dict.fromkeys(self.gate.thresholds, -np.inf), {}, self.gate.reason)
        return items.all_closed("uncalibrated")

    def describe(self) -> GateDescription:
        description = replace(self.gate.description, is_adaptive=True)
        if self.is_open:
            return description
        return replace(description, shown_threshold=None)


class SegmentGate(Gate, Generic[Inner]):
    """Decides each bundle by its segment's gate, and abstains as `uncalibrated` where there is none."""

    rule: Literal["segments"] = "segments"
    gates: dict[str, Inner] = Field(min_length=1)  # a segment that certified nothing has none

    def decide(self, items: Items) -> Decisions:
        assert items.segments is not None
        names = items.segments.names
        if len(names) == 1 and names[0] in self.gates:
            return self.gates[names[0]].decide(items)
        decisions = Decisions.answering(len(items))
        for name, bundles in items.segments.members().items():
            gate = self.gates.get(name)
            if gate is None:
                items.close(decisions, bundles, "uncalibrated")
                continue
            of_segment = gate.decide(items.take(bundles))
            decisions.put(items.rows_of(bundles), of_segment)
            if of_segment.closed is not None:
                decisions.close(bundles[of_segment.closed > 0], items.n_bundles, "uncalibrated")
        return decisions

    def describe(self) -> GateDescription:
        """Join the segments' descriptions. Each score has all their thresholds, and the longest warm-up."""
        thresholds: dict[str, list[float]] = {}
        warm_ups: dict[str, int] = {}
        parts = [gate.description for gate in self.gates.values()]
        for part in parts:
            for score, values in part.thresholds.items():
                thresholds.setdefault(score, []).extend(values)
            for score, steps in part.warm_ups.items():
                warm_ups[score] = max(steps, warm_ups.get(score, 0))
        reads_probs = any(part.reads_probs for part in parts)
        return GateDescription(
            None, thresholds, reads_probs, warm_ups, segments=self.gates, is_adaptive=parts[0].is_adaptive
        )
