"""One wrapper around a gate with a single threshold: labels move that, and may close the gate."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from demur.deciding.gates.base import Description, Gate
from demur.deciding.gates.intervals import IntervalGate
from demur.deciding.gates.quantiles import QuantileGate
from demur.deciding.gates.sets import SetGate
from demur.deciding.gates.thresholds import ThresholdGate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur_core.caching import computed_once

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
