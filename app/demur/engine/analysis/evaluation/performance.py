"""The figures and tables that need only predictions and outcomes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from demur.engine.analysis.evaluation.outcomes import OWN_UNCERTAINTY, EvaluationRows, Table, rows_of
from demur.scoring.items.draws import Draws, cuts_for
from demur_core import evaluation
from demur_core.arrays import Flags, Floats
from demur_core.calibration import selective
from demur_core.errors import NotEnoughEvidenceError
from demur_core.evaluation import Reliability
from demur_core.rounding import rounded

ALPHAS, DELTA = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3), 0.1
_GRID_POINTS, _MOST_UNCERTAIN = 51, 20


def metrics(outcomes: EvaluationRows, bins: int) -> dict[str, Any]:
    correct, probs, truth = outcomes.correct, outcomes.probs, outcomes.truth
    figures: dict[str, Any] = {"n": len(outcomes), "accuracy": float(correct.mean())}
    for source, values in outcomes.uncertainties.items():
        suffix = f"_{source}" if source == OWN_UNCERTAINTY else ""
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
    if probs is not None and truth is not None:
        figures["brier"] = float(evaluation.brier_terms(probs, truth).mean())
        figures["nll"] = evaluation.nll(probs, truth)
    return figures


def tables(outcomes: EvaluationRows, bins: int) -> dict[str, Table]:
    made: dict[str, Table] = {}
    probs, truth = outcomes.probs, outcomes.truth
    if (confidence := outcomes.confidence) is not None:
        made["calibration_bins"] = _bins(
            Reliability.of(confidence, outcomes.correct, bins), "mean_confidence", "accuracy"
        )
    if probs is not None and truth is not None and probs.shape[1] == 2:
        positive, thresholds = probs[:, 1], np.arange(101) / 100
        made["calibration_bins_positive"] = _bins(
            Reliability.of(positive, truth == 1, bins), "mean_probability", "positive_share"
        )
        sweep = evaluation.threshold_sweep(positive, truth == 1, thresholds)
        made["performance_threshold_sweep"] = rows_of({"threshold": thresholds} | sweep)

    by_value, by_percentile, percentiles = [], [], np.arange(0, 101, 2)
    for source, values in outcomes.uncertainties.items():
        ranked = np.where(np.isnan(values), np.inf, values)
        if len(known := values[np.isfinite(values)]):
            cutoffs = np.linspace(known.min(), known.max(), _GRID_POINTS)
            cutoffs[1:-1] = rounded(cutoffs[1:-1]).clip(cutoffs[0], cutoffs[-1])
            by_value += rows_of({"source": source} | _kept(outcomes, ranked, np.unique(cutoffs)))
        cutoffs = np.percentile(ranked, percentiles, method="inverted_cdf")
        by_percentile += rows_of(
            {"source": source, "percentile": percentiles} | _kept(outcomes, ranked, cutoffs)
        )[::-1]
    return made | {
        "performance_uncertainty_cutoff": by_value,
        "performance_uncertainty_percentile_cutoff": by_percentile,
        "answer_rates": _held_out_answer_rates(outcomes),
        "most_uncertain": _most_uncertain(outcomes),
    }


def _bins(reliability: Reliability, predicted: str, observed: str) -> Table:
    edges, counts, means, shares = reliability
    return rows_of(
        {
            "low": edges[:-1],
            "high": edges[1:],
            "n": counts,
            predicted: means,
            observed: shares,
            "gap": shares - means,
        }
    )


def _kept(outcomes: EvaluationRows, uncertainty: Floats, cutoffs: Floats) -> dict[str, Any]:
    """The rows whose uncertainty is at most each of the rising cut-offs."""
    group, n_groups = np.searchsorted(cutoffs, uncertainty), len(cutoffs) + 1
    kept = np.bincount(group, minlength=n_groups).cumsum()[:-1]
    right = np.bincount(group[outcomes.correct], minlength=n_groups).cumsum()[:-1]
    counts = outcomes.counts(group, n_groups)
    return {
        "cutoff": cutoffs,
        "n": kept,
        "share_kept": kept / len(outcomes),
        "accuracy": evaluation.ratio(right, kept),
        "f1": counts and counts.accumulated().f1[:-1],
    }


def answer_rates(
    source: str, uncertainty: Floats, correct: Flags, countings: list[Draws], alphas: Sequence[float] = ALPHAS
) -> Table:
    """Tabulate the share of these items that an error gate on `uncertainty` would answer at each alpha."""
    cuts, rows = cuts_for(uncertainty, correct, countings), []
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
    items, countings = outcomes.held_out.items, outcomes.held_out.countings
    if len(items) == 0:
        return []
    rows, correct = [], outcomes.correct[items]
    for source, values in outcomes.uncertainties.items():
        if source == "uncertainty" and outcomes.uncertainty_at is not None:
            for alpha in ALPHAS:
                rows += answer_rates(
                    source, outcomes.uncertainty_at(alpha)[items], correct, countings, [alpha]
                )
        else:
            rows += answer_rates(source, values[items], correct, countings)
    return rows


def _most_uncertain(outcomes: EvaluationRows) -> Table:
    values = outcomes.uncertainties["uncertainty"]
    items = np.argsort(-np.where(np.isnan(values), np.inf, values), kind="stable")[:_MOST_UNCERTAIN]
    columns: dict[str, Any] = {"item": items}
    if "id" in outcomes.columns:
        columns["id"] = outcomes.columns["id"].iloc[items].tolist()
    if outcomes.classes is not None:
        if outcomes.truth is not None:
            columns["label"] = outcomes.classes.named(outcomes.truth[items])
        columns["prediction"] = outcomes.classes.named(outcomes.classes.predicted[items])
    columns["correct"] = outcomes.correct[items]
    return rows_of(
        columns | {str(name): each.to_numpy() for name, each in outcomes.measures.iloc[items].items()}
    )
