"""Makes the tables of /evaluate that split the items by a column: rating, segment, noise or subject.

The items that have no value in a column are a group too. A *cohort* is the subjects whose labels go the same
way over time, such as all that stay benign.
"""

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
    """Return the tables that the rows' columns allow, by name. `bins` is for the ECE at each noise level."""
    columns = outcomes.columns
    by_name = {"dataset_summary": class_balance(outcomes)}
    if "rating" in columns:
        rating = columns["rating"].rename("rating")
        by_name["rating_summary"] = rows_of(_summary(outcomes, rating, medians=True))
    if "segment" in columns:
        by_name["by_segment"] = by_segment(outcomes)
    if "noise" in columns:
        by_name["noise_sensitivity"] = _by_noise(outcomes, bins)
    if "subject" in columns and "time" in columns:
        by_name["subject_summary"], by_name["cohort_summary"] = _by_subject_and_cohort(outcomes)
    return by_name


def rating_correlations(outcomes: EvaluationRows) -> dict[str, float | None]:
    """Return Spearman's correlation of each measure with the rating, where ratings are numbers.

    Its p-value is None unless the rows are independent.
    """
    rating = outcomes.columns.get("rating")
    if rating is None or not pd.api.types.is_numeric_dtype(rating):
        return {}
    figures: dict[str, float | None] = {}
    for name, values in outcomes.measures.items():
        pairs = pd.DataFrame({"rating": rating, "value": values}).dropna()
        correlation = p_value = None
        if len(pairs) > 2 and (pairs.nunique() > 1).all():
            result = stats.spearmanr(pairs["rating"], pairs["value"])
            correlation = float(result.statistic)
            if outcomes.held_out.are_independent:
                p_value = float(result.pvalue)
        figures[f"rating_spearman_{name}"] = correlation
        figures[f"rating_p_value_{name}"] = p_value
    return figures


def _summary(outcomes: EvaluationRows, key: "pd.Series[Any]", medians: bool = False) -> pd.DataFrame:
    """Tabulate the count, the accuracy and each measure's mean for each value of `key`."""
    measures = outcomes.measures
    groups = measures.assign(correct=outcomes.correct).groupby(key, dropna=False, observed=True)
    columns = {"n": groups.size(), "accuracy": groups["correct"].mean()}
    for name in measures.columns:
        columns[f"mean_{name}"] = groups[name].mean()
        if medians:
            columns[f"median_{name}"] = groups[name].median()
    return pd.DataFrame(columns).reset_index()


def _levels(outcomes: EvaluationRows, column: str) -> tuple[Integers, "pd.Index[Any]"]:
    """Return each row's place among a column's sorted values, and those values. Too many are refused."""
    codes, levels = pd.factorize(outcomes.columns[column], sort=True, use_na_sentinel=False)
    if len(levels) > MAX_LEVELS:
        raise TooLargeError(
            ("columns", column), f"has {len(levels)} different values; the limit is {MAX_LEVELS}"
        )
    return codes.astype(np.int64), pd.Index(levels)


def by_segment(outcomes: EvaluationRows, source: str = "uncertainty") -> Table:
    """Tabulate each segment, with the AUROC of that source of uncertainty within it."""
    segment_of, names = pd.factorize(outcomes.columns["segment"], sort=True)
    table = _summary(outcomes, pd.Series(segment_of, name="segment")).assign(segment=names)
    uncertainty = outcomes.uncertainties[source]
    members = rows_by_value(segment_of.astype(np.int64)).values()
    table["auroc"] = [evaluation.auroc(uncertainty[rows], outcomes.correct[rows]) for rows in members]
    return rows_of(table)


def _by_noise(outcomes: EvaluationRows, bins: int) -> Table:
    """Tabulate each noise level, with a classifier's F1, Brier score and ECE."""
    level_of, levels = _levels(outcomes, "noise")
    table = _summary(outcomes, pd.Series(level_of, name="noise")).assign(noise=levels)
    if counts := outcomes.counts(level_of, len(levels)):
        table["f1"] = counts.f1
    if outcomes.probs is not None and outcomes.truth is not None:
        terms = evaluation.brier_terms(outcomes.probs, outcomes.truth)
        table["brier"] = np.bincount(level_of, terms) / table["n"]
    if (confidence := outcomes.confidence) is not None:
        members = rows_by_value(level_of).values()
        table["ece"] = [
            evaluation.Reliability.of(confidence[rows], outcomes.correct[rows], bins).ece for rows in members
        ]
    return rows_of(table)


def _by_subject_and_cohort(outcomes: EvaluationRows) -> tuple[Table, Table]:
    """Tabulate each subject from its first row to its last, and then each cohort."""
    subject_of, subjects = pd.factorize(outcomes.columns["subject"], use_na_sentinel=False)
    time = outcomes.columns["time"]
    labels = outcomes.labels
    by_subject_then_time = np.lexsort((time.to_numpy(), subject_of))
    sizes = np.bincount(subject_of)
    ends = sizes.cumsum()
    first = by_subject_then_time[ends - sizes]  # each subject's earliest row
    last = by_subject_then_time[ends - 1]

    codes = labels.cat.codes.to_numpy()
    names = labels.astype(str).to_numpy()
    differs_from_first = codes != codes[first][subject_of]
    ever_changes = np.bincount(subject_of, differs_from_first) > 0
    ending = np.where(codes[first] == codes[last], " and back", " to " + names[last])
    cohort = np.where(ever_changes, "changes: " + names[first] + ending, "stays: " + names[first])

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


def class_balance(outcomes: EvaluationRows) -> Table:
    """Tabulate each class's count and share: in all rows, with `overall` true, and then in each split."""
    items = pd.DataFrame({"label": outcomes.labels})
    overall = items.groupby("label", observed=False).size().reset_index(name="n")
    parts = [overall.assign(overall=True, split=None, share=overall["n"] / len(outcomes))]
    if "split" in outcomes.columns:
        split_of, splits = _levels(outcomes, "split")
        items["split"] = split_of
        counts = items.groupby(["split", "label"], observed=True).size().reset_index(name="n")
        counts["share"] = counts["n"] / np.bincount(split_of)[counts["split"]]
        parts.append(counts.assign(overall=False, split=splits[counts["split"]]))
    return [row for part in parts for row in rows_of(part[["overall", "split", "label", "n", "share"]])]
