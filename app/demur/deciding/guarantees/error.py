"""With confidence 1 - delta, at most alpha of the answers are wrong."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from demur.deciding.gates.base import Gate
from demur.deciding.gates.thresholds import ClassGate
from demur.deciding.guarantees.base import (
    LIKE_THESE,
    CalibrationSet,
    Level,
    Losses,
    PerClassOption,
    Subgroups,
    percent,
)
from demur.deciding.guarantees.selective import Selective, averaged, n_draws_with_items
from demur.errors import Option, excerpt
from demur.scoring.items.decisions import Decisions
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.draws import cuts_for
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import Groups
from demur_core.calibration import selective
from demur_core.calibration.cuts import Cuts
from demur_core.errors import InputError, NotEnoughEvidenceError

_RECALL = 'guarantee: "recall"'


class ErrorOptions(PerClassOption):
    delta: Level = Field(default=0.1, description="`error`: the chance that the promise is false.")


class Error(ErrorOptions, Selective):
    name: Literal["error"] = "error"

    def check(self, items: Items, scores: Sequence[str]) -> None:
        if self.per_class and items.predicted_classes is None:
            raise InputError(("per_class",), "needs one predicted class for each item; use segments")
        if self.per_class and len(scores) > 1:
            raise InputError(("score",), "must be one name with per_class")

    def select(self, candidates: list[Cuts]) -> selective.Selection:
        return selective.certify(candidates, self.alpha, self.delta)

    def fit(self, labelled: CalibrationSet) -> Gate:
        if not self.per_class:
            return super().fit(labelled)
        items, truth, score = labelled.items, labelled.truth, labelled.scores[0]
        predicted, countings = items.predicted_classes, items.countings
        assert predicted is not None
        scores, thresholds, refusal = np.where(truth.counted, items.scores[score], np.nan), {}, ""
        for name, rows in sorted(predicted.members().items(), key=lambda member: len(member[1])):
            cuts = cuts_for(scores, truth.correct, countings, rows)
            try:
                thresholds[name] = self.select([cuts]).threshold
            except NotEnoughEvidenceError as error:
                refusal = f" For the commonest, {excerpt(repr(name))}: {error}"
        if not thresholds:
            raise NotEnoughEvidenceError(f"No predicted class certifies a threshold.{refusal}")
        classes = list(predicted.names)
        return ClassGate(
            n=n_draws_with_items(items),
            score=score,
            classes=classes,
            thresholds=list(map(thresholds.get, classes)),
        )

    def losses(self, items: Items, decisions: Decisions, truth: Truth) -> Losses:
        if not self.per_class:
            return super().losses(items, decisions, truth)
        predicted, given = items.predicted_classes, decisions.answered & truth.counted
        assert predicted is not None
        return Losses.by_class(items.draws, np.flatnonzero(given), predicted, truth.wrong)

    def n_promises(self, gate: Gate) -> int:
        return sum(gate.description.certified_classes.values())

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterator[Subgroups]:
        given = np.flatnonzero(decisions.answered & truth.counted)
        wrong, predicted = truth.wrong[given].astype(np.float64), items.predicted_classes
        if predicted is not None and not self.per_class:
            yield Subgroups(
                predicted.take(given), wrong, "Answers err on the predicted class", Option("per_class", True)
            )
        if items.classes is not None and truth.classes is not None:
            true = Groups(items.classes.all_names, truth.classes[given])
            yield Subgroups(true, wrong, "Answers err on the true class", f"{_RECALL} with it as positive")
        if items.multi_label is not None and truth.flags is not None:
            flags = truth.flags[given]
            missed = 1.0 - items.multi_label.predicted[given][flags]
            true = Groups(items.multi_label.all_names, flags.nonzero()[1])
            yield Subgroups(true, missed, "Answers lack the true label", _RECALL)
        if truth.true_labels is not None:
            classes, missed = DecisionsWithTruth(items, decisions, truth).missed_objects()
            yield Subgroups(classes, missed, "The gate misses true objects of the class", _RECALL)

    def warnings(self, gate: Gate, items: Items) -> list[str]:
        if not (
            lacking := [repr(name) for name, holds in gate.description.certified_classes.items() if not holds]
        ):
            return []
        names = excerpt(", ".join(lacking), 200)
        return [f"These classes certified no threshold, so a prediction of them abstains: {names}."]

    def statement(self, items: Items, tolerance: float | None) -> str:
        bundles, draw = items.bundles, items.draws.name
        missed = "; this says nothing of missed objects" if bundles and bundles.name == "image" else ""
        things = bundles.items if bundles else "rows"
        pooled = f" That bounds the average {draw}, not the share of all {things}." if draw else ""
        wrong = "wrong" if tolerance is None else f"off by more than {tolerance}"
        each = " for each predicted class by itself" if self.per_class else ""
        return (
            f"With {percent(self.delta, complement=True)} confidence{each}, at most {percent(self.alpha)} of "
            f"the answers given are {wrong}{averaged(items)}, {LIKE_THESE}{missed}.{pooled}"
        )
