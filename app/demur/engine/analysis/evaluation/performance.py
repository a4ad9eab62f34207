"""Makes the metrics and tables of /evaluate that need only predictions and whether they were right.

Those that need a further column are in `groups.py`. A table's *source* is the uncertainty that ranks its
rows: Demur's score, or the model's own.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from demur.engine.analysis.evaluation.outcomes import MODEL_UNCERTAINTY, EvaluationRows, Table, rows_of
from demur.scoring.items.draws import Draws, cuts_for
from demur_core import evaluation
from demur_core.arrays import Flags, Floats
from demur_core.calibration import selective
from demur_core.errors import NotEnoughEvidenceError
from demur_core.evaluation import Reliability
from demur_core.rounding import rounded

ALPHAS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)  # of the answer rates
DELTA = 0.1  # the chance that the promise behind an answer rate is false
_GRID_POINTS = 51  # cut-offs, from the lowest uncertainty to the highest
_MOST_UNCERTAIN = 20  # the rows of that table


def metrics(outcomes: EvaluationRows, bins: int) -> dict[str, Any]:
    """Return the headline figures by name. Those that only a classifier has are otherwise None."""
    correct = outcomes.correct
    figures: dict[str, Any] = {"n": len(outcomes), "accuracy": float(correct.mean())}
    for source, values in outcomes.uncertainties.items():
        suffix = f"_{source}" if source == MODEL_UNCERTAINTY else ""
        figures |= {
            f"auroc{suffix}": evaluation.auroc(values, correct),
            f"aurc{suffix}": evaluation.aurc(values, correct),
        }
    figures |= dict.fromkeys(("f1", "ece", "mce", "brier", "nll"))
    if (confidence := outcomes.confidence) is not None:
        reliability = Reliability.of(confidence, correct, bins)
        figures |= {"ece": reliability.ece, "mce": reliability.mce}
    if counts := outcomes.counts(np.zeros(len(outcomes), np.int64), 1):
        figures["f1"] = float(counts.f1[0])
    probs, truth = outcomes.probs, outcomes.truth
    if probs is not None and truth is not None:
        figures["brier"] = float(evaluation.brier_terms(probs, truth).mean())
        figures["nll"] = evaluation.nll(probs, truth)
    return figures


def tables(outcomes: EvaluationRows, bins: int) -> dict[str, Table]:
    """Return the tables by name. `bins` is how many the reliability tables have."""
    return _probability_tables(outcomes, bins) | {
        "performance_uncertainty_cutoff": _by_cutoff(outcomes),
        "performance_uncertainty_percentile_cutoff": _by_percentile(outcomes),
        "answer_rates": _held_out_answer_rates(outcomes),
        "most_uncertain": most_uncertain(outcomes),
    }


def _probability_tables(outcomes: EvaluationRows, bins: int) -> dict[str, Table]:
    """Return a classifier's reliability table and, with two classes, the tables of the positive one."""
    by_name = {}
    if outcomes.confidence is not None:
        reliability = Reliability.of(outcomes.confidence, outcomes.correct, bins)
        by_name["calibration_bins"] = _bins(reliability, "mean_confidence", "accuracy")
    if outcomes.probs is not None and outcomes.truth is not None and outcomes.probs.shape[1] == 2:
        probability = outcomes.probs[:, 1]
        is_positive = outcomes.truth == 1
        reliability = Reliability.of(probability, is_positive, bins)
        by_name["calibration_bins_positive"] = _bins(reliability, "mean_probability", "positive_share")
        thresholds = np.arange(101) / 100
        sweep = evaluation.threshold_sweep(probability, is_positive, thresholds)
        by_name["performance_threshold_sweep"] = rows_of({"threshold": thresholds} | sweep)
    return by_name


def _bins(reliability: Reliability, predicted: str, observed: str) -> Table:
    """Tabulate the bins, with those names for the columns of what was predicted and what was observed."""
    edges, counts, means, shares = reliability
    columns = {"low": edges[:-1], "high": edges[1:], "n": counts}
    return rows_of(columns | {predicted: means, observed: shares, "gap": shares - means})


def _by_cutoff(outcomes: EvaluationRows) -> Table:
    """Tabulate the rows that are kept at each of an even grid of cut-offs, for each source."""
    table = []
    for source, values in outcomes.uncertainties.items():
        finite = values[np.isfinite(values)]
        if len(finite) == 0:
            continue
        lowest, highest = finite.min(), finite.max()
        cutoffs = np.linspace(lowest, highest, _GRID_POINTS)
        cutoffs[1:-1] = rounded(cutoffs[1:-1]).clip(lowest, highest)  # the two ends stay exact
        table += rows_of({"source": source} | _kept(outcomes, _missing_last(values), np.unique(cutoffs)))
    return table


def _by_percentile(outcomes: EvaluationRows) -> Table:
    """Tabulate the rows that are kept at every second percentile, from all to the surest, for each source."""
    table: Table = []
    percentiles = np.arange(0, 101, 2)
    for source, values in outcomes.uncertainties.items():
        uncertainty = _missing_last(values)
        cutoffs = np.percentile(uncertainty, percentiles, method="inverted_cdf")
        rising = rows_of(
            {"source": source, "percentile": percentiles} | _kept(outcomes, uncertainty, cutoffs)
        )
        table += reversed(rising)
    return table


def _missing_last(uncertainty: Floats) -> Floats:
    """Make the rows that have no uncertainty the least sure."""
    return np.where(np.isnan(uncertainty), np.inf, uncertainty)


def _kept(outcomes: EvaluationRows, uncertainty: Floats, cutoffs: Floats) -> dict[str, Any]:
    """Return columns that describe the rows whose uncertainty is at most each of the rising cut-offs."""
    # A row's group is the first cut-off that keeps it. The last group, which none keeps, is dropped.
    group = np.searchsorted(cutoffs, uncertainty)
    n_groups = len(cutoffs) + 1
    kept = np.bincount(group, minlength=n_groups).cumsum()[:-1]
    right = np.bincount(group[outcomes.correct], minlength=n_groups).cumsum()[:-1]
    counts = outcomes.counts(group, n_groups)
    return {
        "cutoff": cutoffs,
        "n": kept,
        "share_kept": kept / len(outcomes),
        "accuracy": evaluation.ratio(right, kept),
        "f1": None if counts is None else counts.accumulated().f1[:-1],
    }


def _answer_rates(
    source: str, uncertainty: Floats, correct: Flags, countings: list[Draws], alphas: Sequence[float] = ALPHAS
) -> Table:
    """Tabulate the share of these items that an error gate on `uncertainty` would answer at each alpha."""
    cuts = cuts_for(uncertainty, correct, countings)
    rows = []
    for alpha in alphas:
        row: dict[str, Any] = {"source": source, "alpha": alpha, "delta": DELTA}
        row |= {"answer_rate": 0.0, "threshold": None, "observed_error": None}
        with suppress(NotEnoughEvidenceError):
            chosen = selective.certify([cuts], alpha, DELTA)
            row["answer_rate"] = chosen.size / len(correct)
            row["threshold"] = chosen.threshold
            row["observed_error"] = chosen.observed_error
        rows.append(row)
    return rows


def _held_out_answer_rates(outcomes: EvaluationRows) -> Table:
    """Tabulate the answer rates of each source, on the rows that are evidence for a guarantee."""
    items, countings = outcomes.held_out.items, outcomes.held_out.countings
    if len(items) == 0:
        return []
    correct = outcomes.correct[items]
    rows = []
    for source, values in outcomes.uncertainties.items():
        if source == "uncertainty" and outcomes.uncertainty_at is not None:
            for alpha in ALPHAS:
                rows += _answer_rates(
                    source, outcomes.uncertainty_at(alpha)[items], correct, countings, [alpha]
                )
        else:
            rows += _answer_rates(source, values[items], correct, countings)
    return rows


def most_uncertain(outcomes: EvaluationRows, source: str = "uncertainty") -> Table:
    """Tabulate the items of which that source is least sure."""
    least_sure_first = np.argsort(-_missing_last(outcomes.uncertainties[source]), kind="stable")
    items = least_sure_first[:_MOST_UNCERTAIN]
    columns: dict[str, Any] = {"item": items}
    if "id" in outcomes.columns:
        columns["id"] = outcomes.columns["id"].iloc[items].tolist()
    if outcomes.classes is not None:
        if outcomes.truth is not None:
            columns["label"] = outcomes.classes.named(outcomes.truth[items])
        columns["prediction"] = outcomes.classes.named(outcomes.classes.predicted[items])
    columns["correct"] = outcomes.correct[items]
    for name, values in outcomes.measures.iloc[items].items():
        columns[str(name)] = values.to_numpy()
    return rows_of(columns)
