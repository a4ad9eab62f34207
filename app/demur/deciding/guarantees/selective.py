"""What `error` and `empirical` share: one threshold, judged by the share of wrong answers under it."""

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
from demur_core.calibration.selective import Selection


class Selective(Guarantee):
    may_abstain_freely = True

    @abstractmethod
    def select(self, candidates: list[Cuts]) -> Selection: ...

    def fit(self, labelled: CalibrationSet) -> Gate:
        items, truth, scores, *_ = labelled
        rankings = [items.rank(score, truth, as_written(self.alpha)) for score in scores]
        chosen = self.select([cuts_for(each.scores, truth.correct, items.countings) for each in rankings])
        score, warm_up = scores[chosen.score], rankings[chosen.score].warm_up
        return ThresholdGate(
            n=n_draws_with_items(items),
            thresholds={score: chosen.threshold},
            warm_ups={} if warm_up is None else {score: warm_up},
            reason="above_threshold",
        )

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        given = decisions.answered & truth.counted
        return Losses(mean_of_each(items.draws.of_item[given], truth.wrong[given]))

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        given = decisions.answered & truth.counted
        return {"pooled_error": float(truth.wrong[given].mean())} if items.bundles and given.any() else {}


def n_draws_with_items(items: Items) -> int:
    """Count the draws that hold an item, with a set of copies as one."""
    return len(np.unique(items.countings[-1].of_item))


def averaged(items: Items) -> str:
    """Say over what the error is averaged, where that is not the items."""
    draw = items.draws.name
    return f", on average over the {draw}s that get an answer" if draw else ""
