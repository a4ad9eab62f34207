"""The reply field `chance_wrong`: how often the calibration items with a like score were wrong.

Each *version* of a calibration stores its items' scores and outcomes. The first request that asks for the
field has a curve fitted to those, from score to chance. It is an estimate, and no part of the promise.

A *segment* is a named group, such as a customer, that may have a gate of its own. It is *refuted* once later
labels show that its promise fails. A *bundle* is what is sent as one: an image with its objects, a response
with its claims, or a single item.
"""

from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.deciding.calibration.definition import Arrays, Definition
from demur.deciding.gates.base import Gate
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.scored import Items
from demur.scoring.kinds.table import KINDS
from demur_core.arrays import Flags, Floats, Integers, rows_by_value
from demur_core.calibration.chances import ChanceCurve, fit_chance_curve
from demur_core.rounding import rounded

_POOLED = (
    "This calibration did not store its items' segments, so chance_wrong is for the whole mix. "
    "Calibrate again to have it for each segment."
)


class ScoreCurve(NamedTuple):
    """A curve, with the score that it reads."""

    score: str
    warm_up: int | None  # for a robot's episodes: the steps that the score may take to give its first value
    curve: ChanceCurve | None  # None if no calibration item had that score

    def of(self, items: Items) -> Floats:
        """Read each item's chance off the curve."""
        if self.curve is None:
            return np.full(len(items), np.nan)
        return rounded(self.curve.at(items.final_scores(self.score, self.warm_up)))


class Chances(NamedTuple):
    """A version's one curve, or one for each segment that has a gate. With a `problem` it has none."""

    whole: ScoreCurve | None = None
    by_segment: dict[str, ScoreCurve] | None = None
    problem: str | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def fit(cls, definition: Definition, kept: Arrays) -> "Chances":
        """Fit the curves to a version's stored arrays."""
        problem = _why_there_are_none(definition, kept.get("correct"))
        if problem is not None:
            return cls(problem=problem)
        # An item does not count if it is neither right nor wrong, such as a detection in a crowd.
        counted = np.flatnonzero(kept.get("counted", np.ones(len(kept["correct"]), np.bool_)))
        gates = definition.gate.description.segments
        if not gates or len(definition.segments or ()) == 1:
            return cls(_fit_curve(definition, definition.gate, kept, counted))
        if "segments" not in kept:
            return cls(_fit_curve(definition, definition.gate, kept, counted), warnings=(_POOLED,))
        # Each item's segment is stored as its place among the sorted names of those that have a gate.
        rows_by_place = rows_by_value(kept["segments"][counted])
        by_segment = {}
        for place, name in enumerate(sorted(gates)):
            if place in rows_by_place:
                by_segment[name] = _fit_curve(definition, gates[name], kept, counted[rows_by_place[place]])
        return cls(by_segment=by_segment)

    def of(self, items: Items, decisions: Decisions, refuted_segments: Set[str]) -> Floats:
        """Give each item its chance, or NaN if the calibration's items do not speak for it."""
        chances = np.full(len(items), np.nan) if self.whole is None else self.whole.of(items)
        members = {} if items.segments is None else items.segments.members()
        for name, bundles in members.items():
            if name in refuted_segments:
                chances[items.rows_of(bundles)] = np.nan
            elif self.by_segment and name in self.by_segment:
                chances[items.rows_of(bundles)] = self.by_segment[name].of(items.take(bundles))
        chances[decisions.outside_the_calibration] = np.nan
        # A bundle is closed if no gate was in service for it. `recall` answers its objects all the same, so
        # the line above misses them.
        if decisions.closed is not None:
            chances[decisions.closed[items.bundle_of_item] > 0] = np.nan
        return chances


@dataclass
class ChancesCache:
    """Holds a version's chances from the first call that asks for them. Copies of the version share it."""

    chances: Chances | None = None


def _why_there_are_none(definition: Definition, correct: Flags | None) -> str | None:
    """Say why the stored outcomes cannot tell how often new items are wrong, if they cannot.

    The words follow the version's name in a refusal. A guarantee `needs` true "values" of its labels, or
    "verdicts" of right and wrong, or "nothing". `false_alarm` needs nothing, and `ranks_good_items`: only its
    successes set its threshold, which leaves its failures free to learn a score from.
    """
    guarantee = definition.guarantee
    if guarantee.needs == "values" and KINDS[definition.kind].takes_tolerance:
        return "has no tolerance by which an item is right or wrong; use guarantee error with one"
    if correct is None:  # release 0.1.0 stored none under coverage
        return "did not store which of its items were right; calibrate again"
    if guarantee.needs == "nothing" and correct.all():
        return "was made with no failures; calibrate on a sample that has its share of them"
    if guarantee.ranks_good_items and definition.learned and definition.learned.episodes:
        return "learned its score on the very failures that it stores; use a plain score"
    if definition.is_adaptive:
        return "is adaptive, so its first items do not speak for today's; use a fixed gate"
    return None


def _fit_curve(definition: Definition, gate: Gate, kept: Arrays, rows: Integers) -> ScoreCurve:
    """Fit a curve to some of the stored items, on the first score that the gate reads."""
    score = (gate.description.scores or definition.scores)[0]
    scores = kept["scores"][definition.scores.index(score), rows]
    curve = fit_chance_curve(scores, ~kept["correct"][rows])
    return ScoreCurve(score, definition.gate.description.warm_ups.get(score), curve)
