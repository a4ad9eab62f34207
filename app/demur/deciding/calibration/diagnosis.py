"""What the calibration items themselves say is amiss: slips in labels or scores."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from demur.deciding.calibration.pipeline import InputsWithTruth
from demur.errors import First, Message, excerpt
from demur.scoring.items.traits import Outlier
from demur.scoring.items.truth import Truth
from demur_core.arrays import Floats
from demur_core.evaluation import auroc

_HARDLY_ANY, _FEW_FOUND = 0.02, 0.6
_BY_CHANCE = 0.01


def likely_causes(labelled: InputsWithTruth, labels: object, judges: bool) -> list[str]:
    """Why no threshold was found, where more rows would not help."""
    truth, noticed = labelled.truth, labelled.measured.warnings[:2]
    n, n_right = int(truth.counted.sum()), int(truth.correct.sum())
    found = truth.figures(truth.correct).get("recall")
    if found is not None and found < _FEW_FOUND and n_right > _HARDLY_ANY * n:
        noticed.append(
            f"All the detections find only {found:.0%} of the true objects. If the detector is better "
            "than that, check that both have the same box format and scale, and number their classes alike."
        )
    if not (judges or found is not None) or n_right > _HARDLY_ANY * n:
        return noticed + doubts(labelled, judges)
    if labels is None:
        return [f"{n_right} of {n} items are marked correct. The flag is true where the model was right."]
    hint = labelled.request.mismatch(labelled.measured, labels, truth)
    return [f"{n_right} of {n} predictions matched their labels. {hint}", *noticed]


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


def doubts(labelled: InputsWithTruth, judges: bool) -> list[str]:
    found = below_chance(labelled)
    for score in labelled.scores if judges else ():
        if _ranks_errors_first(labelled.measured.items.scores[score], labelled.truth):
            found.append(
                f"Wrong items have a lower {excerpt(score)} than right ones, so it looks like a score where "
                "higher is surer. Demur needs one where higher is less sure: negate it."
            )
    return found


def below_chance(labelled: InputsWithTruth) -> list[str]:
    view, correct = labelled.measured.items.classes, labelled.truth.correct
    if (
        view is None
        or labelled.truth.classes is None
        or correct.mean() >= 1 / (n_classes := view.probs.shape[1])
    ):
        return []
    return [
        f"Accuracy is {correct.mean():.1%}, below chance for {n_classes} classes. Check that the labels "
        "count from 0, and that the columns are in the classes' order."
    ]


def _ranks_errors_first(scores: Floats, truth: Truth) -> bool:
    """By the Mann-Whitney test, which ties only make more cautious."""
    correct, known = truth.correct, truth.counted & ~np.isnan(scores)
    n, n_right = int(known.sum()), int(correct[known].sum())
    if n_right in (0, n):
        return False
    spread = np.sqrt((n + 1) / (12 * n_right * (n - n_right)))
    return bool(special.ndtr((auroc(scores[known], correct[known]) - 0.5) / spread) < _BY_CHANCE)
