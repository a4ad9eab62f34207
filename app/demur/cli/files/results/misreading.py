"""Signs, in a file's own numbers, that a column is not what the options take it for."""

import re
import unicodedata

import numpy as np
from scipy import special

from demur.cli.files.results.classes import names_class
from demur_core.arrays import Flags, Floats, Integers

_BY_CHANCE = 0.001
_NEARLY_ALL = 0.8
_RARE = 0.25
_MANY_AT_THE_EDGE = 8  # with none just across it
_CONFIDENCE = re.compile(r"conf|certain|top|max|pred(icted)?[\W_]*(class|label)", re.IGNORECASE)


def _mostly_above_half(prob: Floats, is_positive: Flags) -> bool:
    """In both classes. As the positive class's probability, it would call nearly every row positive."""
    sides = prob[is_positive], prob[~is_positive]
    return all(np.mean(side > 0.5) >= _NEARLY_ALL for side in sides if len(side))


def looks_like_confidence(prob: Floats, is_positive: Flags, column: str, positive: str) -> bool:
    """A probability is also high throughout where negatives are rare, but then it foretells how many."""
    if not _mostly_above_half(prob, is_positive):
        return False
    called_confidence = bool(_CONFIDENCE.search(column))
    if names_class(column, positive) and not called_confidence:
        return False
    negative = ~is_positive
    if prob.min() >= 0.5:
        cut_off_at_half = np.count_nonzero((prob > 0.5) & (prob < 0.55)) >= _MANY_AT_THE_EDGE
        if called_confidence or cut_off_at_half or negative.sum() > max(1, _RARE * len(prob)):
            return True
    elif negative[prob >= np.median(prob)].mean() < negative.mean() / 2:
        return False  # it ranks the classes, however overconfident it is
    surest = (prob >= least for least in np.quantile(prob, [0, 0.5, 0.9]))
    return any(_too_many_negatives(prob[rows], is_positive[rows]) for rows in surest)


def _too_many_negatives(prob: Floats, is_positive: Flags) -> bool:
    found, foretold = int(np.count_nonzero(~is_positive)), float((1 - prob).clip(0).sum())
    return found > 2 * foretold and bool(special.pdtrc(found - 1, foretold) < _BY_CHANCE)


def looks_like_one_class(confidence: Floats, predicted: Integers) -> bool:
    """Of two classes, the predicted one has half or more. A probability is low for one prediction only."""
    first, second = (confidence[predicted == column] for column in (0, 1))
    apart = len(first) and len(second) and (first.max() <= second.min() or second.max() <= first.min())
    return bool(np.mean(confidence < 0.5) > (0 if apart else 0.5))


def without_marks(name: str) -> str:
    """What `cat.`, `**cat**` and `<b>cat</b>` share. Signs stay, for -1 and C++."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"\x1b\[[\d;]*m|</?\w+>|[^\w+#-]|_|(?<=\w)-(?=\w)", "", plain)


def far_below_chance(correct: Flags, n_classes: int) -> bool:
    return bool(special.bdtr(int(correct.sum()), len(correct), 1 / n_classes) < _BY_CHANCE)
