"""What `error` and `empirical` share: one threshold, judged by the share of wrong answers under it."""

from abc import abstractmethod

import numpy as np

from demur.gates.base import Gate
from demur.gates.thresholds import ThresholdGate
from demur.guarantees.base import CalibrationSet, Guarantee, Losses
from demur.items.decisions import Decisions
from demur.items.scored import Items, cuts_for
from demur.items.truth import Truth
from demur_core.calibration.conformal import as_written
from demur_core.calibration.cuts import Cuts
from demur_core.calibration.selective import Selection


class Selective(Guarantee):
    may_abstain_freely = True

    @abstractmethod
    def select(self, candidates: list[Cuts]) -> Selection: ...

    def fit(self, labelled: CalibrationSet) -> Gate:
        items, truth, scores, _ = labelled
        rankings = [items.rank(score, truth, as_written(self.alpha)) for score in scores]
        chosen = self.select([cuts_for(each.scores, truth.correct, items.bundles) for each in rankings])
        score, warm_up = scores[chosen.score], rankings[chosen.score].warm_up
        return ThresholdGate(
            n=n_draws_with_items(items),
            thresholds={score: chosen.threshold},
            warm_ups={} if warm_up is None else {score: warm_up},
            reason="above_threshold",
        )

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        return Losses(items.mean_of_each_draw(truth.wrong, decisions.answered & truth.counted))

    def figures(self, items: Items, decisions: Decisions, truth: Truth) -> dict[str, float]:
        given = decisions.answered & truth.counted
        return {"pooled_error": float(truth.wrong[given].mean())} if items.bundles and given.any() else {}


def n_draws_with_items(items: Items) -> int:
    return len(items) if items.bundles is None else int(np.count_nonzero(items.bundles.sizes))


def averaged(items: Items) -> str:
    return f", on average over the {items.bundles.name}s that get an answer" if items.bundles else ""
