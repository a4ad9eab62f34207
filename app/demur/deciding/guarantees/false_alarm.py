"""The `false_alarm` guarantee: a good item raises an alarm with probability alpha at most.

The threshold is a conformal quantile of the good items' scores (see `conformal.py`), so it needs no failures
to calibrate on. An image or a response raises a false alarm if any of its good items does.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item. A
*draw* is a subject, or else a bundle. A *good* item is one that is right, or an episode that succeeded. A
gate's *own rate* is a bound on the true rate of that one gate, where alpha is only the average over
calibration sets.
"""

from fractions import Fraction
from typing import Literal

import numpy as np

from demur.deciding.gates.base import Gate
from demur.deciding.gates.thresholds import ThresholdGate
from demur.deciding.guarantees.base import (
    LIKE_THESE,
    CalibrationSet,
    Losses,
    for_the_average_subject,
    percent,
)
from demur.deciding.guarantees.conformal import Conformal, ConformalThreshold, threshold_of
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.draws import mean_of_each
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.arrays import Flags, Floats
from demur_core.calibration.conformal import as_written
from demur_core.calibration.monitoring import conformal_miss_bound


class FalseAlarm(Conformal):
    """Promises that good items are seldom stopped. It says nothing of the failures that are missed."""

    name: Literal["false_alarm"] = "false_alarm"
    needs = "nothing"
    ranks_good_items = True

    def fit(self, calibration_set: CalibrationSet) -> ThresholdGate:
        """Fit a threshold for each score. Any of them may raise the alarm, so they share alpha equally."""
        items = calibration_set.items
        truth = calibration_set.truth
        level = as_written(self.alpha) / len(calibration_set.scores)
        thresholds = {}
        warm_ups = {}
        for score in calibration_set.scores:
            values, warm_up, is_late = items.rank(score, truth, level)
            # An item that would be stopped at any threshold is a false alarm too, so it ranks highest.
            would_be_stopped = is_late | (calibration_set.stopped_if_new & ~np.isnan(values))
            ranked = np.where(would_be_stopped, np.inf, values)
            thresholds[score], n = alarm_threshold(items, ranked, truth.correct, level)
            if warm_up is not None:
                warm_ups[score] = warm_up
        return ThresholdGate(n=n, thresholds=thresholds, warm_ups=warm_ups, reason="alarm")

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        """Give each draw the share of its bundles in which a good item is stopped."""
        stopped = (~decisions.answered).astype(np.float64)
        bundles, alarms = items.worst_of_each_bundle(stopped, truth.correct)
        return Losses(mean_of_each(items.draws.of_bundle[bundles], alarms))

    def own_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        """Add up the own rates of each score and of novelty, which share alpha and the chance."""
        n_scores = len(gate.description.scores)
        novelty = gate.description.novelty
        levels = [as_written(self.less(novelty).alpha) / n_scores] * n_scores
        if novelty:
            levels.append(as_written(novelty))
        rates = (conformal_miss_bound(gate.n, level, chance / len(levels), in_shares) for level in levels)
        return min(sum(rates), 1.0)

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        """Return the share of failures that is caught and, for bundles, that of good items stopped."""
        stopped = ~decisions.answered
        figures = {}
        if items.bundles and truth.correct.any():
            figures["pooled_error"] = float(stopped[truth.correct].mean())
        if truth.wrong.any():
            figures["caught"] = float(stopped[truth.wrong].mean())
            figures |= items.alarm_figures(decisions, truth, self.alpha)
        return figures

    def statement(self, items: Items, tolerance: float | None) -> str:
        event = f"A {_noun_for_bundle(items)} raises an alarm"
        if items.bundles:
            event = (
                f"Each {items.bundles.name} has an alarm on one or more of its correct {items.bundles.items}"
            )
        return (
            f"{event} with probability at most {percent(self.alpha)}, {LIKE_THESE}; "
            f"this does not bound the failures that are missed.{for_the_average_subject(items)}"
        )


def alarm_threshold(items: Items, scores: Floats, good: Flags, level: float | Fraction) -> ConformalThreshold:
    """Find the threshold that good bundles pass at that level.

    Where long runs were cut into stretches, it must hold both with and without the runs' short ends. An end
    may score low because it is short, or high because the work ends there.
    """
    bundles, highest = items.worst_of_each_bundle(scores, good)
    with_ends = threshold_of(items, bundles, highest, level, f"{_noun_for_bundle(items)}s")
    if items.partial is None:
        return with_ends
    is_whole = ~items.partial[bundles]
    without_ends = threshold_of(
        items, bundles[is_whole], highest[is_whole], level, f"whole {_noun_for_bundle(items)}s"
    )
    return ConformalThreshold(max(with_ends.value, without_ends.value), with_ends.n)


def _noun_for_bundle(items: Items) -> str:
    return items.bundles.name if items.bundles else items.good_item
