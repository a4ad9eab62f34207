"""The tables that split the items by one of the optional columns. An item with no value is a group too."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from demur.engine.analysis.evaluation.outcomes import EvaluationRows, Table, rows_of
from demur.engine.analysis.evaluation.request import MAX_LEVELS
from demur_core import evaluation
from demur_core.arrays import Integers, rows_by_value
from demur_core.errors import TooLargeError


def tables(outcomes: EvaluationRows, bins: int) -> dict[str, Table]:
    made = {"dataset_summary": _class_balance(outcomes)}
    if "rating" in outcomes.columns:
        made["rating_summary"] = rows_of(
            _summary(outcomes, outcomes.columns["rating"].rename("rating"), medians=True)
        )
    if "segment" in outcomes.columns:
        made["by_segment"] = _by_segment(outcomes)
    if "noise" in outcomes.columns:
        made["noise_sensitivity"] = _by_noise(outcomes, bins)
    if "subject" in outcomes.columns and "time" in outcomes.columns:
        made["subject_summary"], made["cohort_summary"] = _by_subject(outcomes)
    return made


def rating_correlations(outcomes: EvaluationRows) -> dict[str, float | None]:
    """Spearman's, where the ratings are numbers and so have an order. Its test needs independent rows."""
    independent = outcomes.held_out.are_independent
    rating, figures = outcomes.columns.get("rating"), {}
    if rating is not None and pd.api.types.is_numeric_dtype(rating):
        for name, values in outcomes.measures.items():
            both = pd.DataFrame({"rating": rating, "value": values}).dropna()
            varies = len(both) > 2 and (both.nunique() > 1).all()
            found = stats.spearmanr(both["rating"], both["value"]) if varies else None
            figures[f"rating_spearman_{name}"] = None if found is None else float(found.statistic)
            figures[f"rating_p_value_{name}"] = float(found.pvalue) if found and independent else None
    return figures


def _summary(outcomes: EvaluationRows, key: "pd.Series[Any]", medians: bool = False) -> pd.DataFrame:
    measures = outcomes.measures
    groups = measures.assign(correct=outcomes.correct).groupby(key, dropna=False, observed=True)
    columns = {"n": groups.size(), "accuracy": groups["correct"].mean()}
    for name in measures.columns:
        columns[f"mean_{name}"] = groups[name].mean()
        if medians:
            columns[f"median_{name}"] = groups[name].median()
    return pd.DataFrame(columns).reset_index()


def _levels(outcomes: EvaluationRows, column: str) -> tuple[Integers, "pd.Index[Any]"]:
    codes, levels = pd.factorize(outcomes.columns[column], sort=True, use_na_sentinel=False)
    if len(levels) > MAX_LEVELS:
        raise TooLargeError(
            ("columns", column), f"has {len(levels)} different values; the limit is {MAX_LEVELS}"
        )
    return codes.astype(np.int64), pd.Index(levels)


def _by_segment(outcomes: EvaluationRows) -> Table:
    segment_of, names = pd.factorize(outcomes.columns["segment"], sort=True)
    table = _summary(outcomes, pd.Series(segment_of, name="segment")).assign(segment=names)
    uncertainty, correct = outcomes.uncertainties["uncertainty"], outcomes.correct
    members = rows_by_value(segment_of.astype(np.int64)).values()
    return rows_of(
        table.assign(auroc=[evaluation.auroc(uncertainty[rows], correct[rows]) for rows in members])
    )


def _by_noise(outcomes: EvaluationRows, bins: int) -> Table:
    level_of, levels = _levels(outcomes, "noise")
    table = _summary(outcomes, pd.Series(level_of, name="noise")).assign(noise=levels)
    if counts := outcomes.counts(level_of, len(levels)):
        table["f1"] = counts.f1
    if outcomes.probs is not None and outcomes.truth is not None:
        terms = evaluation.brier_terms(outcomes.probs, outcomes.truth)
        table["brier"] = np.bincount(level_of, terms) / table["n"]
    if (confidence := outcomes.confidence) is not None:
        members = np.split(np.argsort(level_of, kind="stable"), table["n"].cumsum().tolist()[:-1])
        table["ece"] = [
            evaluation.Reliability.of(confidence[rows], outcomes.correct[rows], bins).ece for rows in members
        ]
    return rows_of(table)


def _by_subject(outcomes: EvaluationRows) -> tuple[Table, Table]:
    subject_of, subjects = pd.factorize(outcomes.columns["subject"], use_na_sentinel=False)
    time, labels = outcomes.columns["time"], outcomes.labels
    order = np.lexsort((time.to_numpy(), subject_of))
    sizes = np.bincount(subject_of)
    first, last = order[sizes.cumsum() - sizes], order[sizes.cumsum() - 1]

    codes, names = labels.cat.codes.to_numpy(), labels.astype(str).to_numpy()
    changes = np.bincount(subject_of, codes != codes[first][subject_of]) > 0
    onwards = np.where(codes[first] == codes[last], " and back", " to " + names[last])
    cohort = np.where(changes, "changes: " + names[first] + onwards, "stays: " + names[first])
    shown_time = time.astype(str) if pd.api.types.is_datetime64_any_dtype(time) else time
    uncertainty = outcomes.uncertainties["uncertainty"]
    by_subject = _summary(outcomes, pd.Series(subject_of, name="subject")).assign(
        subject=subjects,
        cohort=cohort,
        first_time=shown_time.to_numpy()[first],
        last_time=shown_time.to_numpy()[last],
        first_label=labels.to_numpy()[first],
        last_label=labels.to_numpy()[last],
        first_uncertainty=uncertainty[first],
        last_uncertainty=uncertainty[last],
    )
    by_cohort = _summary(outcomes, pd.Series(cohort[subject_of], name="cohort"))
    drift = pd.Series(uncertainty[last] - uncertainty[first]).groupby(cohort)
    by_cohort.insert(1, "n_subjects", drift.size().to_numpy())
    return rows_of(by_subject), rows_of(by_cohort.assign(mean_uncertainty_change=drift.mean().to_numpy()))


def _class_balance(outcomes: EvaluationRows) -> Table:
    """The whole set's rows come first, with `overall` true."""
    items = pd.DataFrame({"overall": True, "split": None, "label": outcomes.labels})
    parts = [
        items.groupby("label", observed=False)
        .size()
        .rename("n")
        .reset_index()
        .assign(overall=True, split=None)
    ]
    parts[0]["share"] = parts[0]["n"] / len(outcomes)
    if "split" in outcomes.columns:
        split_of, splits = _levels(outcomes, "split")
        counts = (
            items.assign(split=split_of)
            .groupby(["split", "label"], observed=True)
            .size()
            .rename("n")
            .reset_index()
        )
        counts["share"] = counts["n"] / np.bincount(split_of)[counts["split"]]
        parts.append(counts.assign(overall=False, split=splits[counts["split"]]))
    return [row for part in parts for row in rows_of(part[["overall", "split", "label", "n", "share"]])]
