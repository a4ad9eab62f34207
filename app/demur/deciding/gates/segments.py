"""One wrapper around any gate: a gate of its own for each segment."""

from typing import Generic, Literal, TypeVar

from pydantic import Field

from demur.deciding.gates.base import Description, Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items

Inner = TypeVar("Inner", bound=Gate)


class SegmentGate(Gate, Generic[Inner]):
    rule: Literal["segments"] = "segments"
    gates: dict[str, Inner] = Field(min_length=1)  # a segment that certified nothing has none

    def decide(self, items: Items) -> Decisions:
        assert items.segments is not None
        names = items.segments.names
        if len(names) == 1 and (gate := self.gates.get(names[0])) is not None:
            return gate.decide(items)
        decisions = Decisions.answering(len(items))
        for name, bundles in items.segments.members().items():
            if (gate := self.gates.get(name)) is None:
                items.close(decisions, bundles, "uncalibrated")
            else:
                own = gate.decide(items.take(bundles))
                decisions.put(items.rows_of(bundles), own)
                if own.closed is not None:
                    decisions.close(bundles[own.closed > 0], items.n_bundles, "uncalibrated")
        return decisions

    def describe(self) -> Description:
        """Each score that some segment reads has its longest warm-up."""
        thresholds: dict[str, list[float]] = {}
        warm_ups: dict[str, int] = {}
        parts = [gate.description for gate in self.gates.values()]
        for part in parts:
            for score, own in part.thresholds.items():
                thresholds.setdefault(score, []).extend(own)
            for score, steps in part.warm_ups.items():
                warm_ups[score] = max(steps, warm_ups.get(score, 0))
        reads_probs = any(part.reads_probs for part in parts)
        return Description(
            None, thresholds, reads_probs, warm_ups, segments=self.gates, is_adaptive=parts[0].is_adaptive
        )
