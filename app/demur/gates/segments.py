"""One wrapper around any gate: a gate of its own for each segment."""

from functools import cached_property
from typing import Generic, Literal, TypeVar

from demur.gates.base import Gate
from demur.items.decisions import Decisions
from demur.items.scored import Items

Inner = TypeVar("Inner", bound=Gate)


class SegmentGate(Gate, Generic[Inner]):
    rule: Literal["segments"] = "segments"
    gates: dict[str, Inner]  # a segment that certified nothing has none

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
                decisions.put(items.rows_of(bundles), gate.decide(items.take(bundles)))
        return decisions

    def shown_threshold(self) -> None:
        return None

    def reads(self) -> list[str]:
        return list(self._warm_ups)

    def warm_up(self, score: str) -> int | None:
        return self._warm_ups.get(score)

    @cached_property
    def _warm_ups(self) -> dict[str, int | None]:
        """Each score that some segment reads, with its longest warm-up."""
        found: dict[str, int | None] = {}
        for gate in self.gates.values():
            for score in gate.reads():
                steps = gate.warm_up(score)
                found[score] = None if steps is None else max(steps, found.get(score) or 0)
        return found

    def for_segment(self, name: str) -> Gate | None:
        return self.gates.get(name)

    def n_segments(self) -> int:
        return len(self.gates)

    def own_gates(self) -> list[Gate]:
        return list(self.gates.values())
