"""A good item raises an alarm with probability alpha at most."""

from typing import Literal

import numpy as np

from demur.gates.base import Gate
from demur.gates.thresholds import ThresholdGate
from demur.guarantees.base import LIKE_THESE, CalibrationSet, Guarantee, Losses, percent
from demur.items.decisions import Decisions
from demur.items.scored import Items
from demur.items.truth import Truth
from demur_core.arrays import Floats
from demur_core.calibration.conformal import as_written, conformal_threshold
from demur_core.calibration.monitoring import conformal_miss_bound


class FalseAlarm(Guarantee):
    name: Literal["false_alarm"] = "false_alarm"
    needs = "nothing"
    ranks_good_items = True

    def fit(self, labelled: CalibrationSet) -> ThresholdGate:
        items, truth, scores, decisive = labelled
        level, thresholds, warm_ups = as_written(self.alpha) / len(scores), {}, {}
        for score in scores:
            values, warm_up, late = items.rank(score, truth, level)
            ranked = items.worst_of_each_draw(np.where(late | decisive, np.nan, values), truth.correct)
            thresholds[score] = conformal_threshold(ranked, level, f"{_draw(items)}s")
            if warm_up is not None:
                warm_ups[score] = warm_up
        return ThresholdGate(n=len(ranked), thresholds=thresholds, warm_ups=warm_ups, reason="alarm")

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        return Losses(items.worst_of_each_draw((~decisions.answered).astype(np.float64), truth.correct))

    def loss_bounds(self, gate: Gate, losses: Losses, n_segments: int) -> Floats:
        shares, novelty = len(gate.reads()), gate.novelty()
        promises = (shares + (novelty > 0)) * n_segments
        bound = shares * conformal_miss_bound(gate.n, self.less(novelty).alpha, shares, promises)
        bound += conformal_miss_bound(gate.n, novelty, 1, promises) if novelty else 0
        return np.full(len(losses.values), bound)

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        stopped, figures = ~decisions.answered, {}
        if items.bundles and truth.correct.any():
            figures["pooled_error"] = float(stopped[truth.correct].mean())
        if truth.wrong.any():
            figures |= {"caught": float(stopped[truth.wrong].mean())} | items.alarm_figures(
                decisions, truth, self.alpha
            )
        return figures

    def statement(self, items: Items, tolerance: float | None) -> str:
        event = f"A {_draw(items)} raises an alarm"
        if items.bundles:
            event = (
                f"Each {items.bundles.name} has an alarm on one or more of its correct {items.bundles.items}"
            )
        return (
            f"{event} with probability at most {percent(self.alpha)}, {LIKE_THESE}; "
            "this does not bound the failures that are missed."
        )


def _draw(items: Items) -> str:
    return items.bundles.name if items.bundles else items.good_item
