"""One wrapper around any gate: it also abstains on features unlike the calibration's."""

from dataclasses import replace
from typing import Annotated, Generic, Literal, TypeVar

import numpy as np
from pydantic import Field

from demur.deciding.gates.base import Description, Gate
from demur.deciding.gates.intervals import IntervalGate, QuantileGate
from demur.deciding.gates.sets import SetGate
from demur.deciding.gates.thresholds import ThresholdGate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.caching import computed_once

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


Movable = ThresholdGate | SetGate | IntervalGate | QuantileGate


class AdaptiveGate(Gate):
    """A version stores it as it began. Its later thresholds are kept beside the version."""

    rule: Literal["adaptive"] = "adaptive"
    gate: Annotated[Movable, Field(discriminator="rule")]
    is_open: bool

    def at(self, threshold: float | None) -> "AdaptiveGate":
        """Give the gate with that threshold or, for None, closed."""
        if (gate := self._latest.get(threshold)) is None:
            self._latest.clear()
            gate = self._latest[threshold] = self._made_at(threshold)
        return gate

    @computed_once
    def _latest(self) -> dict[float | None, "AdaptiveGate"]:
        """Keep the last gate made, so that a label for one segment does not remake those of all the rest."""
        return {}

    def _made_at(self, threshold: float | None) -> "AdaptiveGate":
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
            return items.compare(dict.fromkeys(self.gate.thresholds, -np.inf), {}, self.gate.reason)
        return items.all_closed("uncalibrated")

    def describe(self) -> Description:
        own = replace(self.gate.description, is_adaptive=True)
        return own if self.is_open else replace(own, shown_threshold=None)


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
