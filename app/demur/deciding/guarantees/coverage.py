"""The `coverage` guarantee: a set, an interval or an outer box holds the truth with probability 1 - alpha.

Each calibration item is scored by the least threshold at which its set or interval would hold the truth. The
gate's threshold is the conformal quantile of those scores, as `conformal.py` explains.

A *draw* is an independent part of the sample: a subject, or else an image, a response or a single item.
`items.countings` are the ways to tell the draws: as they were sent and then, if many are exact copies, with
each set of copies as one. A gate's *own rate* is a bound on the true miss rate of that one gate, where alpha
is only the average over calibration sets.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from demur.deciding.gates.base import Gate
from demur.deciding.gates.intervals import IntervalGate, QuantileGate
from demur.deciding.gates.sets import SetGate
from demur.deciding.guarantees import box_coverage
from demur.deciding.guarantees.base import (
    LIKE_THESE,
    CalibrationSet,
    Losses,
    PerClassOption,
    Subgroups,
    for_the_average_subject,
    percent,
)
from demur.deciding.guarantees.conformal import Conformal, ConformalThreshold, threshold_of
from demur.errors import Option, excerpt
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.draws import mean_of_each
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import ClassView, Groups, TargetView
from demur_core.arrays import Flags, Floats, Integers, rows_by_value
from demur_core.calibration import intervals, sets
from demur_core.calibration.conformal import items_needed
from demur_core.calibration.monitoring import conformal_miss_bound
from demur_core.errors import InputError


class CoverageOptions(PerClassOption):
    """The options of `coverage`, which `/calibrate` lists among its own."""

    method: sets.SetMethod | None = Field(
        default=None, description="`coverage` of classes; `lac` by default."
    )
    max_width: float | None = Field(default=None, ge=0, description="`coverage`: wider intervals abstain.")


class Coverage(CoverageOptions, Conformal):
    """Promises that an item's set, interval or outer box holds the truth."""

    name: Literal["coverage"] = "coverage"
    needs = "values"

    def check(self, items: Items, scores: Sequence[str]) -> None:
        """Refuse items that have no set, interval or box to give, and options for another of those."""
        if items.multi_label is not None:
            raise InputError(("guarantee",), "coverage needs one true class to an item; use recall or error")
        if items.classes is None and items.targets is None and items.boxes is None:
            raise InputError(
                ("guarantee",), "coverage needs class probabilities, a regression or detections; use error"
            )
        if len(scores) > 1:
            raise InputError(("score",), "must be one name: coverage does not choose between scores")
        for option, is_given, view, where in (
            ("method", self.method is not None, items.classes, "classes"),
            ("per_class", self.per_class, items.classes, "classes"),
            ("max_width", self.max_width is not None, items.targets, "intervals"),
        ):
            if is_given and view is None:
                raise InputError((option,), f"applies only to {where}; leave it out")

    def fit(self, calibration_set: CalibrationSet) -> Gate:
        """Fit a gate that gives outer boxes, sets or intervals, whichever suits the items."""
        items = calibration_set.items
        truth = calibration_set.truth
        if items.boxes is not None:
            return box_coverage.fit(items, truth, self.alpha)
        if not truth.counted.all():
            return self.fit(calibration_set.take(np.flatnonzero(truth.counted)))
        if items.classes is not None and truth.classes is not None:
            return self._fit_sets(items, items.classes, truth.classes)
        assert items.targets is not None
        assert truth.targets is not None
        return self._fit_intervals(items, items.targets, truth.targets)

    def _threshold(self, items: Items, scores: Floats) -> ConformalThreshold:
        return threshold_of(items, np.arange(len(items)), scores, self.alpha, "rows")

    def _fit_sets(self, items: Items, view: ClassView, true_classes: Integers) -> SetGate:
        """Fit one threshold for all classes or, with `per_class`, one within each true class."""
        method = self.method or "lac"
        scores = sets.of_true_classes(view.probs, true_classes, method)
        if not self.per_class:
            threshold, n = self._threshold(items, scores)
            return SetGate(n=n, method=method, threshold=threshold, class_sizes=None)
        limits = np.full(view.probs.shape[1], -np.inf)
        for draws in items.countings:
            thresholds = sets.per_class_thresholds(
                scores, true_classes, view.all_names, self.alpha, draws.of_item, draws.called("rows")
            )
            limits = np.maximum(limits, thresholds)
        draws = items.countings[-1]
        class_sizes = [0] * len(limits)
        for number, rows in rows_by_value(true_classes).items():
            class_sizes[number] = draws.count_among(rows)
        return SetGate(
            n=draws.size,
            method=method,
            threshold=[None if np.isinf(limit) else limit for limit in limits.tolist()],
            class_sizes=class_sizes,
        )

    def _fit_intervals(self, items: Items, view: TargetView, targets: Floats) -> IntervalGate | QuantileGate:
        """Fit how far to move a quantile regressor's ends, or else how far to go from the mean."""
        if view.quantiles is not None:
            threshold, n = self._threshold(items, intervals.quantile_scores(targets, view.quantiles))
            return QuantileGate(n=n, threshold=threshold, max_width=self.max_width)
        # The floor comes from these same items. Ranking by the lower and serving by the upper allows for it.
        lower_floor, upper_floor = intervals.scale_floors(view.std, targets.shape[1])
        scale = intervals.interval_scale(view.std, lower_floor)
        scores = intervals.residual_scores(targets, view.outputs, scale)
        threshold, n = self._threshold(items, scores)
        return IntervalGate(
            n=n,
            threshold=threshold,
            scale_floor=upper_floor.tolist(),
            unseen_scale=intervals.UNSEEN_VARIANCE_SCALE,
            max_width=self.max_width,
        )

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        """Give each draw the share of its items that are missed. Nothing is promised of novel items."""
        if items.boxes is not None:
            return box_coverage.losses(items, decisions, truth)
        usual = np.flatnonzero(~decisions.novel)
        missed = _missed(decisions, truth)
        if not self.per_class:
            return Losses(mean_of_each(items.draws.of_item[usual], missed[usual]))
        assert items.classes is not None
        assert truth.classes is not None
        columns = Groups(range(items.classes.probs.shape[1]), truth.classes)
        return Losses.by_class(items.draws, usual, columns, missed)

    def own_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        """Return the gate's own rate or, with `per_class`, that of the class which may fare worst."""
        sizes = gate.description.class_sizes or [gate.n]
        promised = {size for size in sizes if size >= items_needed(self.alpha)}
        return max(conformal_miss_bound(size, self.alpha, chance, in_shares) for size in promised)

    def tested_rate(self, gate: Gate, chance: float, in_shares: bool) -> float:
        """Return the gate's own rate, with the chance shared among the classes that have a promise."""
        return self.own_rate(gate, chance / max(self.n_promises(gate), 1), in_shares)

    def loss_bounds(self, gate: Gate, losses: Losses, chance: float, in_shares: bool) -> Floats:
        """Give each loss the bound of its own class, where each class has a promise."""
        sizes = gate.description.class_sizes
        if sizes is None or losses.classes is None:
            return super().loss_bounds(gate, losses, chance, in_shares)
        bounds = np.full(len(sizes), np.nan)
        chance_of_each = chance / self.n_promises(gate)
        for number in np.unique(losses.classes).tolist():
            if sizes[number] >= items_needed(self.alpha):
                bounds[number] = conformal_miss_bound(sizes[number], self.alpha, chance_of_each, in_shares)
        return bounds[losses.classes]

    def n_promises(self, gate: Gate) -> int:
        return sum(size >= items_needed(self.alpha) for size in gate.description.class_sizes or ())

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        return {} if items.boxes is None else box_coverage.figures(decisions, truth)

    def warnings(self, gate: Gate, items: Items) -> list[str]:
        """Name the classes that are too rare to have a threshold of their own."""
        needed = items_needed(self.alpha)
        rare = np.flatnonzero(np.array(gate.description.class_sizes or ()) < needed)
        if items.classes is None or len(rare) == 0:
            return []
        return [
            f"These classes have fewer than {needed} {items.countings[-1].called('rows')}, so they are in "
            f"every set and no other class is answered: "
            f"{excerpt(', '.join(map(str, items.classes.named(rare))), 200)}."
        ]

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterator[Subgroups]:
        """Group the misses by true class, unless each has a promise already."""
        if items.classes is not None and truth.classes is not None and not self.per_class:
            yield Subgroups(
                Groups(items.classes.all_names, truth.classes[~decisions.novel]),
                _missed(decisions, truth)[~decisions.novel].astype(np.float64),
                "The set misses the true class",
                Option("per_class", True),
            )

    def statement(self, items: Items, tolerance: float | None) -> str:
        if items.boxes is not None:
            return box_coverage.statement(items, self.alpha)
        within = ", within every true class" if self.per_class else ""
        given = "interval" if items.classes is None else "set"
        return (
            f"The {given} holds the truth with probability at least "
            f"{percent(self.alpha, complement=True)}{within}, {LIKE_THESE}; this does not bound the error "
            f"among answers.{for_the_average_subject(items)}"
        )


def _missed(decisions: Decisions, truth: Truth) -> Flags:
    """Flag the rows whose set or interval lacks the truth."""
    if decisions.members is not None and truth.classes is not None:
        return ~decisions.members[np.arange(len(truth.classes)), truth.classes]
    assert decisions.intervals is not None
    assert truth.targets is not None
    low, high = np.moveaxis(decisions.intervals.reshape(*truth.targets.shape, 2), -1, 0)
    is_inside = (low <= truth.targets) & (truth.targets <= high)
    return np.asarray(~is_inside.all(axis=1))
