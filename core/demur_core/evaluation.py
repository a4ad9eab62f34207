"""Measures how good an uncertainty or a probability is, given which predictions were right.

These are the figures of evaluations and reports, and no guarantee rests on them. Arrays are `[N]`, with a row
for each item, unless a shape is given. A figure that is undefined is NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from demur_core.arrays import Flags, Floats, Integers
from demur_core.rounding import rounded


def ratio(numerator: Floats | Integers, denominator: Floats | Integers) -> Floats:
    """Divide element by element, with NaN where the denominator is not positive."""
    shares: Floats = numerator / np.where(denominator > 0, denominator, np.nan)
    return shares


def _tie_groups(uncertainty: Floats, correct: Flags) -> tuple[Integers, Floats]:
    """Count the rows and the errors at each distinct uncertainty, from surest to least sure, NaN last."""
    _, group, sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
    return sizes, np.bincount(group, ~correct).astype(np.float64)


def auroc(uncertainty: Floats, correct: Flags) -> float:
    """Return the area under the ROC curve: the chance that an error is less sure than a right answer.

    A tie counts half, as in the Mann-Whitney statistic.
    """
    sizes, errors = _tie_groups(uncertainty, correct)
    rights = sizes - errors
    n_pairs = errors.sum() * rights.sum()
    if n_pairs == 0:
        return math.nan
    surer_rights = rights.cumsum() - rights / 2
    return float((errors * surer_rights).sum() / n_pairs)


def aurc(uncertainty: Floats, correct: Flags) -> float:
    """Return the area under the risk-coverage curve: the mean, over k, of the error of the k surest rows.

    Tied rows share their mean error.
    """
    sizes, errors = _tie_groups(uncertainty, correct)
    row_errors = np.repeat(errors / sizes, sizes)
    risks = row_errors.cumsum() / np.arange(1, len(correct) + 1)
    return float(risks.mean())


class Reliability(NamedTuple):
    """Holds a reliability diagram: in each bin of predicted probability, how often the event happened."""

    edges: Floats  # [bins + 1]
    counts: Integers  # the rows in each bin
    predicted: Floats  # each bin's mean probability
    observed: Floats  # and how often the event happened

    @classmethod
    def of(cls, probability: Floats, happened: Flags, bins: int) -> "Reliability":
        """Sort the rows into bins of equal width that hold their upper edge. The first also holds 0."""
        edges = np.arange(bins + 1) / bins
        index = np.searchsorted(rounded(edges[1:-1]), rounded(probability))
        counts = np.bincount(index, minlength=bins)
        predicted = ratio(np.bincount(index, probability, bins), counts)
        observed = ratio(np.bincount(index, happened, bins), counts)
        return cls(edges, counts, predicted, observed)

    @property
    def ece(self) -> float:
        """The expected calibration error: the mean gap between predicted and observed, over the rows."""
        return float(np.nansum(self.counts * np.abs(self.observed - self.predicted)) / self.counts.sum())

    @property
    def mce(self) -> float:
        """The maximum calibration error: the largest such gap in any bin."""
        return float(np.nanmax(np.abs(self.observed - self.predicted)))


def brier_terms(probs: Floats, truth: Integers) -> Floats:
    """Return each row's Brier score: the squared error of its `[N, C]` probabilities, summed over classes."""
    terms: Floats = np.einsum("ij,ij->i", probs, probs) - 2 * probs[np.arange(len(truth)), truth] + 1
    return terms.clip(0)


def nll(probs: Floats, truth: Integers) -> float:
    """Return the mean negative log-likelihood in nats, or NaN if a true class was given probability 0."""
    true_probs = probs[np.arange(len(truth)), truth]
    if not true_probs.all():
        return math.nan
    return float(-np.log(true_probs).mean())


class ClassCounts(NamedTuple):
    """Counts the rows of each group and class, as `[G, C]`, for F1."""

    hits: Integers  # the rows that are of the class and were predicted to be
    true: Integers
    predicted: Integers

    @classmethod
    def of(
        cls, group: Integers, n_groups: int, truth: Integers, predicted: Integers, n_classes: int
    ) -> "ClassCounts":
        """Count rows by their group, and by their true and predicted class. All are numbered from 0."""

        def count(rows: Flags | slice, classes: Integers) -> Integers:
            cells = group[rows] * n_classes + classes[rows]
            return np.bincount(cells, minlength=n_groups * n_classes).reshape(n_groups, n_classes)

        all_rows = slice(None)
        return cls(count(truth == predicted, truth), count(all_rows, truth), count(all_rows, predicted))

    def accumulated(self) -> "ClassCounts":
        """Return the counts of each group together with those before it."""
        return ClassCounts(self.hits.cumsum(0), self.true.cumsum(0), self.predicted.cumsum(0))

    @property
    def f1(self) -> Floats:
        """The F1 of each group: the second class's if there are two, else the mean over those that occur."""
        by_class = ratio(2 * self.hits, self.true + self.predicted)
        if by_class.shape[1] == 2:
            return by_class[:, 1]
        return ratio(np.nansum(by_class, axis=1), np.isfinite(by_class).sum(1))


def threshold_sweep(positive_prob: Floats, is_positive: Flags, thresholds: Floats) -> dict[str, Floats]:
    """Return the accuracy, F1, precision and recall at each threshold.

    A row is called positive when its probability is at least the threshold.
    """
    probability = rounded(positive_prob)

    def count_called_positive(rows: Flags) -> Integers:
        ascending = np.sort(probability[rows])
        return len(ascending) - np.searchsorted(ascending, thresholds)

    true_positives = count_called_positive(is_positive)
    false_positives = count_called_positive(~is_positive)
    true_negatives = (~is_positive).sum() - false_positives
    positives = np.full(len(thresholds), is_positive.sum())
    return {
        "accuracy": (true_positives + true_negatives) / len(is_positive),
        "f1": ratio(2 * true_positives, positives + true_positives + false_positives),
        "precision": ratio(true_positives, true_positives + false_positives),
        "recall": ratio(true_positives, positives),
    }


def total_correlation(columns: Sequence[Integers]) -> float:
    """Return the sum of the columns' entropies less their joint entropy, in nats.

    Each column's values are numbered from 0. A difference that is mere rounding gives exactly 0.
    """

    def entropy(codes: Integers) -> float:
        return float(special.entr(np.bincount(codes) / len(codes)).sum())

    joint = columns[0]
    for column in columns[1:]:
        pairs = joint * (column.max() + 1) + column
        _, joint = np.unique(pairs, return_inverse=True)  # numbered afresh, so that they cannot overflow
    gap = math.fsum(map(entropy, columns)) - entropy(joint)
    return gap if gap > 1e-12 else 0.0
