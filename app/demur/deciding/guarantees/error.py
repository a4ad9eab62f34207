"""The `error` guarantee: with confidence 1 - delta, at most alpha of the answers are wrong.

Each candidate threshold is put to a statistical test, with delta shared among the tests, and the gate takes
the loosest that passes. That is Learn-then-Test, and `demur_core.calibration.selective` has the maths.

The *cuts* are those candidates, each with what it would answer. A *draw* is an independent part of the
sample: a subject, or else an image, a response or a single item.
"""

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
    """The options of `error`, which `/calibrate` lists among its own."""

    delta: Level = Field(default=0.1, description="`error`: the chance that the promise is false.")


class Error(ErrorOptions, Selective):
    """Promises a bound on the share of wrong answers: among all of them, or for each predicted class."""

    name: Literal["error"] = "error"

    def check(self, items: Items, scores: Sequence[str]) -> None:
        """Refuse `per_class` unless each item has one predicted class, and there is one score."""
        if self.per_class and items.predicted_classes is None:
            raise InputError(("per_class",), "needs one predicted class for each item; use segments")
        if self.per_class and len(scores) > 1:
            raise InputError(("score",), "must be one name with per_class")

    def select(self, candidates: list[Cuts]) -> selective.ChosenCut:
        return selective.certify(candidates, self.alpha, self.delta)

    def fit(self, calibration_set: CalibrationSet) -> Gate:
        if self.per_class:
            return self._fit_each_class(calibration_set)
        return super().fit(calibration_set)

    def _fit_each_class(self, calibration_set: CalibrationSet) -> ClassGate:
        """Certify a threshold for each predicted class by itself. One with too little evidence gets none."""
        items = calibration_set.items
        truth = calibration_set.truth
        score = calibration_set.scores[0]
        predicted = items.predicted_classes
        assert predicted is not None
        countings = items.countings
        scores = np.where(truth.counted, items.scores[score], np.nan)

        thresholds = {}
        refusal = ""
        rarest_first = sorted(predicted.members().items(), key=lambda member: len(member[1]))
        for name, rows in rarest_first:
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
        """Give each draw the share of its answers that are wrong, in each class if that is promised."""
        if not self.per_class:
            return super().losses(items, decisions, truth)
        predicted = items.predicted_classes
        assert predicted is not None
        answers = np.flatnonzero(decisions.answered & truth.counted)
        return Losses.by_class(items.draws, answers, predicted, truth.wrong)

    def n_promises(self, gate: Gate) -> int:
        return sum(gate.description.certified_classes.values())

    def subgroups(self, items: Items, decisions: Decisions, truth: Truth) -> Iterator[Subgroups]:
        """Group the answers by predicted class and by true class, and the true objects by their class."""
        answers = np.flatnonzero(decisions.answered & truth.counted)
        wrong = truth.wrong[answers].astype(np.float64)
        predicted = items.predicted_classes
        if predicted is not None and not self.per_class:
            yield Subgroups(
                predicted.take(answers),
                wrong,
                "Answers err on the predicted class",
                Option("per_class", True),
            )
        if items.classes is not None and truth.classes is not None:
            true_classes = Groups(items.classes.all_names, truth.classes[answers])
            yield Subgroups(
                true_classes, wrong, "Answers err on the true class", f"{_RECALL} with it as positive"
            )
        if items.multi_label is not None and truth.flags is not None:
            flags = truth.flags[answers]
            missed = 1.0 - items.multi_label.predicted[answers][flags]
            true_classes = Groups(items.multi_label.all_names, flags.nonzero()[1])
            yield Subgroups(true_classes, missed, "Answers lack the true label", _RECALL)
        if truth.true_labels is not None:
            classes, missed = DecisionsWithTruth(items, decisions, truth).missed_objects()
            yield Subgroups(classes, missed, "The gate misses true objects of the class", _RECALL)

    def warnings(self, gate: Gate, items: Items) -> list[str]:
        """Name the predicted classes that have no threshold."""
        certified = gate.description.certified_classes
        lacking = [repr(name) for name, is_certified in certified.items() if not is_certified]
        if not lacking:
            return []
        names = excerpt(", ".join(lacking), 200)
        return [f"These classes certified no threshold, so a prediction of them abstains: {names}."]

    def statement(self, items: Items, tolerance: float | None) -> str:
        confidence = f"{percent(self.delta, complement=True)} confidence"
        if self.per_class:
            confidence += " for each predicted class by itself"
        promise = (
            f"With {confidence}, at most {percent(self.alpha)} of the answers given are "
            f"{wording_for_wrong(tolerance)}{averaged(items)}, {LIKE_THESE}"
        )
        if items.bundles and items.bundles.name == "image":
            promise += "; this says nothing of missed objects"
        draw = items.draws.name
        if not draw:
            return f"{promise}."
        things = items.bundles.items if items.bundles else "rows"
        return f"{promise}. That bounds the average {draw}, not the share of all {things}."


def wording_for_wrong(tolerance: float | None) -> str:
    """Say what a wrong answer is, in words that can follow a verb."""
    if tolerance is None:
        return "wrong"
    return f"off by more than {tolerance}"
