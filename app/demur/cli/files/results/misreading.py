"""Looks in a table's own numbers for signs that a column is not what the options take it for.

The usual mix-up is between one class's probability and the confidence of whichever class was predicted.
`outputs.py` refuses a file on these signs.
"""

import html
import re
import unicodedata

import numpy as np
from scipy import special

from demur.cli.files.results.classes import names_class
from demur_core.arrays import Flags, Floats, Integers

_BY_CHANCE = 0.001  # a sign counts if a sound file would show it less often than this
_NEARLY_ALL = 0.8
_RARE = 0.25  # of the rows; more negatives than this are too many for a probability that is never under 0.5
_JUST_OVER_HALF = 0.55
_MANY_JUST_OVER_HALF = 8  # rows; with none under a half, the values were cut off there
_CONFIDENCE = re.compile(r"conf|certain|top|max|pred(icted)?[\W_]*(class|label)", re.IGNORECASE)


def _mostly_above_half(prob: Floats, is_positive: Flags) -> bool:
    """Say whether nearly all rows of each class have a value over 0.5."""
    sides = prob[is_positive], prob[~is_positive]
    return all(np.mean(side > 0.5) >= _NEARLY_ALL for side in sides if len(side))


def looks_like_confidence(prob: Floats, is_positive: Flags, column: str, positive: str) -> bool:
    """Say whether the supposed probability of `positive` seems to be the predicted class's confidence.

    A confidence is high in every row. So is a probability where negatives are rare, but then it foretells
    how many negatives there are.
    """
    if not _mostly_above_half(prob, is_positive):
        return False
    called_confidence = bool(_CONFIDENCE.search(column))
    if names_class(column, positive) and not called_confidence:
        return False
    is_negative = ~is_positive
    if prob.min() >= 0.5:
        n_just_over_half = np.count_nonzero((prob > 0.5) & (prob < _JUST_OVER_HALF))
        has_many_negatives = is_negative.sum() > max(1, _RARE * len(prob))
        if called_confidence or n_just_over_half >= _MANY_JUST_OVER_HALF or has_many_negatives:
            return True
    elif is_negative[prob >= np.median(prob)].mean() < is_negative.mean() / 2:
        return False  # it ranks the classes, however overconfident it is
    # All the rows are tried, then the surest half, then the surest tenth.
    subsets = (prob >= least for least in np.quantile(prob, [0, 0.5, 0.9]))
    return any(_too_many_negatives(prob[rows], is_positive[rows]) for rows in subsets)


def _too_many_negatives(prob: Floats, is_positive: Flags) -> bool:
    """Say whether there are far more negatives than the probabilities foretell, by a Poisson test."""
    n_negatives = int(np.count_nonzero(~is_positive))
    n_foretold = float((1 - prob).clip(0).sum())
    return n_negatives > 2 * n_foretold and bool(special.pdtrc(n_negatives - 1, n_foretold) < _BY_CHANCE)


def looks_like_one_class(confidence: Floats, predicted: Integers) -> bool:
    """Say whether the supposed confidence of one of two classes seems to be one class's probability.

    The likelier of two classes has a half or more. One class's probability is low wherever the other class
    is predicted, so its values for the two predictions lie apart.
    """
    first = confidence[predicted == 0]
    second = confidence[predicted == 1]
    share_under_half = float(np.mean(confidence < 0.5))
    if len(first) and len(second) and (first.max() <= second.min() or second.max() <= first.min()):
        return share_under_half > 0
    return share_under_half > 0.5


def without_marks(name: str) -> str:
    """Strip a name of case, punctuation and markup, so that `cat.` and `<b>Cat</b>` are alike.

    Signs stay, for -1 and C++.
    """
    plain = unicodedata.normalize("NFKC", html.unescape(name)).casefold()
    return re.sub(r"\x1b\[[\d;]*m|</?\w+>|[^\w+#-]|_|(?<=\w)-(?=\w)", "", plain)


def far_below_chance(correct: Flags, n_classes: int) -> bool:
    """Say whether so few rows are right that guessing would hardly ever do as badly."""
    return bool(special.bdtr(int(correct.sum()), len(correct), 1 / n_classes) < _BY_CHANCE)
