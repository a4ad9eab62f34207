"""The tables that compare a log's scores."""

import math

import numpy as np
import pandas as pd

from demur.analysis.evaluation import groups
from demur.analysis.evaluation.outcomes import Outcomes, Table
from demur.analysis.evaluation.performance import answer_rates
from demur.files.logs.judged import JudgedLog
from demur_core import evaluation
from demur_core.arrays import Flags, Floats, Integers

_CURVE_POINTS, _MOST_LISTED = 50, 20


def tables(judged: JudgedLog) -> dict[str, Table]:
    scores, rates, curves = [], {}, {}
    for name, values in judged.scores.items():
        rates[name] = answer_rates(name, values, judged.correct, judged.countings)
        curves[name] = _curve(name, values, judged.correct)
        # A cut-off reply is both wrong and unscored, which is no merit of the score.
        scored = ~np.isnan(values)
        auroc = evaluation.auroc(values[scored], judged.correct[scored])
        scores.append(
            {
                "score": name,
                "needs": judged.needs(name),
                "share_scored": float(scored.mean()),
                "auroc": None if math.isnan(auroc) else auroc,
                "aurc": evaluation.aurc(values, judged.correct),
            }
            | {f"answer_rate_at_{row['alpha']}": row["answer_rate"] for row in rates[name]}
        )
    # By cost, and not by how well they did: that would be a choice made on these lines.
    scores.sort(key=lambda row: ("samples" in str(row["needs"]), len(str(row["needs"]))))
    names = [str(row["score"]) for row in scores]
    values = judged.scores[judged.score]
    surest_first = np.argsort(values, kind="stable")  # NaN is last
    wrong = ~judged.correct & ~np.isnan(values)
    return {
        "scores_compared": scores,
        "answer_rates": [row for name in names for row in rates[name]],
        "error_by_share_answered": [row for name in names for row in curves[name]],
        "surest_errors": _listed(judged, surest_first[wrong[surest_first]], with_verdict=False),
        "most_uncertain": _listed(judged, surest_first[::-1], with_verdict=True),
    }


def by_segment(judged: JudgedLog, of_lines: list[str] | None) -> Table:
    if of_lines is None:
        return []
    segments = pd.Series(of_lines, dtype=object).repeat(1 if judged.bundles is None else judged.bundles.sizes)
    columns = {"segment": segments.reset_index(drop=True)}
    outcomes = Outcomes(judged.correct, {"uncertainty": judged.scores[judged.score]}, columns=columns)
    return groups.tables(outcomes, bins=1)["by_segment"]


def _curve(score: str, values: Floats, correct: Flags) -> Table:
    known, wrong = np.sort(values[~np.isnan(values)]), np.sort(values[~correct])
    ranks = np.ceil(np.linspace(0, len(values), _CURVE_POINTS + 1)[1:]).astype(np.int64).clip(1, len(known))
    cutoffs = np.unique(known[ranks - 1])
    counts = (np.searchsorted(each, cutoffs, side="right").tolist() for each in (known, wrong))
    return [
        {"score": score, "cutoff": cutoff, "n": n, "share_answered": n / len(values)}
        | {"n_wrong": n_wrong, "error": n_wrong / n}
        for cutoff, n, n_wrong in zip(cutoffs.tolist(), *counts, strict=True)
    ]


def _listed(judged: JudgedLog, items: Integers, with_verdict: bool) -> Table:
    values = judged.scores[judged.score]
    return [
        judged.describe(item)
        | ({"right": bool(judged.correct[item])} if with_verdict else {})
        | {judged.score: None if math.isnan(values[item]) else float(values[item])}
        for item in items[:_MOST_LISTED].tolist()
    ]
