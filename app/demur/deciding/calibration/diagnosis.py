"""What the calibration items themselves say is amiss, such as shifted labels or a score of the wrong sign.

`calibrate.py` and the reports add these sentences to their refusals and warnings. In each function,
`uses_verdicts` says that the guarantee is about items that are right or wrong, and not about sets, intervals
or recall.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from demur.deciding.calibration.pipeline import InputsWithTruth
from demur.errors import First, Message, excerpt
from demur.scoring.items.traits import Outlier
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats
from demur_core.evaluation import auroc

_HARDLY_ANY = 0.02  # the share of right items at which the labels are suspect
_FEW_FOUND = 0.6  # the share of true objects found, under which the boxes are suspect
_BY_CHANCE = 0.01  # the p-value under which a score is taken to be upside down


def likely_causes(inputs: InputsWithTruth, labels: object, uses_verdicts: bool) -> list[str]:
    """Say why no threshold was found, where more rows would not help."""
    truth = inputs.truth
    noticed = inputs.measured.warnings[:2]
    n_counted = int(truth.counted.sum())
    n_right = int(truth.correct.sum())
    hardly_any_are_right = n_right <= _HARDLY_ANY * n_counted
    recall = truth.figures(truth.correct).get("recall")  # None but for detections
    if recall is not None and recall < _FEW_FOUND and not hardly_any_are_right:
        noticed.append(
            f"All the detections find only {recall:.0%} of the true objects. If the detector is better "
            "than that, check that both have the same box format and scale, and number their classes alike."
        )
    needs_right_items = uses_verdicts or recall is not None
    if not (needs_right_items and hardly_any_are_right):
        return noticed + doubts(inputs, uses_verdicts)
    if labels is None:
        return [
            f"{n_right} of {n_counted} items are marked correct. The flag is true where the model was right."
        ]
    hint = inputs.request.mismatch(inputs.measured, labels, truth)
    return [f"{n_right} of {n_counted} predictions matched their labels. {hint}", *noticed]


def about_outliers(outliers: Sequence[Outlier]) -> Message:
    """Say which successful episodes are too unlike the others for there to be a threshold."""
    first = min(outliers)
    return Message(
        f"{len(outliers)} of the successful episodes, ",
        First(first.number),
        f", {'lies' if len(outliers) == 1 else 'lie'} far outside the others; that one in "
        f"{excerpt(first.trait, 120)}. New episodes like it would be stopped more often than alpha allows. "
        "Mend it if it was recorded wrongly. Otherwise send more episodes, or raise alpha.",
    )


def doubts(inputs: InputsWithTruth, uses_verdicts: bool) -> list[str]:
    """Warn of an accuracy below chance, and of each score that seems to have the wrong sign."""
    warnings = below_chance(inputs)
    if not uses_verdicts:
        return warnings
    for score in inputs.scores:
        if _ranks_errors_first(inputs.measured.items.scores[score], inputs.truth):
            warnings.append(
                f"Wrong items have a lower {excerpt(score)} than right ones, so it looks like a score where "
                "higher is surer. Demur needs one where higher is less sure: negate it."
            )
    return warnings


def below_chance(inputs: InputsWithTruth) -> list[str]:
    """Warn of a classifier that does worse than guessing, as one does whose labels are out of order."""
    view = inputs.measured.items.classes
    if view is None or inputs.truth.classes is None:
        return []
    accuracy = inputs.truth.correct.mean()
    n_classes = view.probs.shape[1]
    if accuracy >= 1 / n_classes:
        return []
    return [
        f"Accuracy is {accuracy:.1%}, below chance for {n_classes} classes. Check that the labels "
        "count from 0, and that the columns are in the classes' order."
    ]


def _ranks_errors_first(scores: Floats, truth: Truth) -> bool:
    """Say whether wrong items clearly have the lower scores.

    This is the Mann-Whitney test, which ties only make more cautious.
    """
    is_known = truth.counted & ~np.isnan(scores)
    correct = truth.correct[is_known]
    n = len(correct)
    n_right = int(correct.sum())
    if n_right in (0, n):
        return False
    spread_by_chance = np.sqrt((n + 1) / (12 * n_right * (n - n_right)))
    z_score = (auroc(scores[is_known], correct) - 0.5) / spread_by_chance
    return bool(special.ndtr(z_score) < _BY_CHANCE)
