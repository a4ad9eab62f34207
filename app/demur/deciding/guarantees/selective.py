"""What `error` and `empirical` share: one threshold, judged by the share of wrong answers under it.

The candidate thresholds are the *cuts* between the calibration items' distinct scores. The two guarantees
differ only in how they select among those.

A *draw* is an independent part of the sample: a subject, or else an image, a response or a single item.
"""

from abc import abstractmethod

import numpy as np

from demur.deciding.gates.base import Gate
from demur.deciding.gates.thresholds import ThresholdGate
from demur.deciding.guarantees.base import CalibrationSet, Guarantee, Losses
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.draws import cuts_for, mean_of_each
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur_core.calibration.conformal import as_written
from demur_core.calibration.cuts import Cuts
from demur_core.calibration.selective import ChosenCut


class Selective(Guarantee):
    """A guarantee about the share of wrong answers, under a gate that answers the items with low scores."""

    may_abstain_freely = True

    @abstractmethod
    def select(self, candidates: list[Cuts]) -> ChosenCut:
        """Choose a score and its threshold, given the cuts of each score that the gate may read."""

    def fit(self, calibration_set: CalibrationSet) -> Gate:
        """Fit a threshold on the one score that `select` chooses."""
        items, truth, scores, *_ = calibration_set
        rankings = [items.rank(score, truth, as_written(self.alpha)) for score in scores]
        candidates = [cuts_for(ranking.scores, truth.correct, items.countings) for ranking in rankings]
        chosen = self.select(candidates)
        score = scores[chosen.score]
        warm_up = rankings[chosen.score].warm_up
        return ThresholdGate(
            n=n_draws_with_items(items),
            thresholds={score: chosen.threshold},
            warm_ups={} if warm_up is None else {score: warm_up},
            reason="above_threshold",
        )

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        """Give each draw that has an answer the share of its answers that are wrong."""
        is_answer = decisions.answered & truth.counted
        return Losses(mean_of_each(items.draws.of_item[is_answer], truth.wrong[is_answer]))

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        """Return the share of all the answers that is wrong, where items come in bundles."""
        is_answer = decisions.answered & truth.counted
        if not items.bundles or not is_answer.any():
            return {}
        return {"pooled_error": float(truth.wrong[is_answer].mean())}


def n_draws_with_items(items: Items) -> int:
    """Count the draws that hold an item, with a set of copies as one."""
    return len(np.unique(items.countings[-1].of_item))


def averaged(items: Items) -> str:
    """Say over what the error is averaged, where that is not the items."""
    draw = items.draws.name
    return f", on average over the {draw}s that get an answer" if draw else ""
