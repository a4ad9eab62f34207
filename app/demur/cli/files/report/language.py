"""The report on a language model's log."""

import math
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from demur.cli.files.logs.judged import JudgedLog
from demur.cli.files.report.figures import COLOURS, as_png, label_shares
from demur.cli.files.report.pages import (
    NO_GUARANTEE,
    Begin,
    Formatted,
    Headline,
    Report,
    ReportOptions,
    blocks_of,
)
from demur.cli.files.report.sections import BY_SEGMENT, LANGUAGE_SECTIONS
from demur.cli.files.source import Source
from demur.engine.analysis.evaluation import groups
from demur.engine.analysis.evaluation.outcomes import EvaluationRows, Table
from demur.engine.analysis.evaluation.performance import answer_rates
from demur.reading.wire.fields import as_identifier
from demur.scoring.runtime import Runtime
from demur.server.settings import load_settings
from demur_core import evaluation
from demur_core.arrays import Flags, Floats, Integers

_SHOWN_ALPHAS, _DRAWN_ALPHAS = (0.02, 0.05, 0.1, 0.2), (0.05, 0.1, 0.2)
_CURVE_POINTS, _MOST_LISTED = 50, 20


def report_on_log(source: Source, _: ReportOptions, begin: Begin) -> Report:
    """Set the scores that a log allows side by side."""
    begin("Evaluating")
    settings = load_settings()
    judged = JudgedLog(source, Runtime(settings.device, settings.embedding_model, settings.nli_model))
    tables = _tables(judged) | {"by_segment": _by_segment(judged, source.inputs.get("segments"))}
    own = next(row for row in tables["scores_compared"] if row["score"] == judged.score)
    metrics = {"n": len(judged.correct), "accuracy": float(judged.correct.mean()), "score": judged.score}
    metrics |= {"auroc": own["auroc"], "aurc": own["aurc"]}
    begin("Drawing")
    plots = {
        "answer_rates": as_png(_draw_answer_rates, tables["answer_rates"]),
        "error_by_share_answered": as_png(_draw_errors, tables["error_by_share_answered"]),
    }
    shown = tables | {
        "scores_compared": _side_by_side(tables["scores_compared"]),
        "error_by_share_answered": [],
    }
    blocks = blocks_of(LANGUAGE_SECTIONS.values(), shown, plots)
    blocks[1:1] = blocks_of([BY_SEGMENT], tables, {})
    return Report(
        _verdict(judged, tables["error_by_share_answered"]),
        _headlines(judged.noun, metrics),
        judged.notes,
        blocks,
        tables | {"metrics": [metrics]},
    )


def _side_by_side(scores: Table) -> Table:
    def share(value: float) -> Formatted:
        return Formatted(f"{math.floor(100 * value + 1e-9)}%")

    return [
        {
            "score": row["score"],
            "needs": row["needs"],
            "has a value": share(row["share_scored"]),
            "AUROC": None if row["auroc"] is None else Formatted(f"{row['auroc']:.3f}"),
        }
        | {f"answers at {alpha:.0%} error": share(row[f"answer_rate_at_{alpha}"]) for alpha in _SHOWN_ALPHAS}
        for row in scores
    ]


def _headlines(noun: str, metrics: dict[str, Any]) -> list[Headline]:
    headlines = [
        Headline(noun.capitalize(), f"{metrics['n']:,}", "evaluated"),
        Headline("Right", f"{metrics['accuracy']:.1%}", "with nothing left out"),
    ]
    if metrics["auroc"] is not None:
        meaning = f"of {metrics['score']}, the score that suits such inputs; 0.5 is chance"
        headlines.append(Headline("AUROC", f"{metrics['auroc']:.3f}", meaning))
    return headlines


def _verdict(judged: JudgedLog, curves: Table) -> str:
    """It describes these lines and promises nothing."""
    n, n_wrong = len(judged.correct), int((~judged.correct).sum())
    verdict = f"{n_wrong:,} of these {n:,} {judged.noun} are wrong ({n_wrong / n:.1%})."
    half = next(
        (row for row in curves if row["score"] == judged.score and row["share_answered"] >= 0.5), None
    )
    if half is not None and half["n"] < n:
        verdict += (
            f" Of the surest {math.floor(100 * half['share_answered'])}% by {judged.score}, "
            f"{half['n_wrong']:,} are ({half['error']:.1%})."
        )
    return f"{verdict} {NO_GUARANTEE.format('lines')}"


def _tables(judged: JudgedLog) -> dict[str, Table]:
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


def _by_segment(judged: JudgedLog, of_lines: list[Any] | None) -> Table:
    if of_lines is None:
        return []
    segments = pd.Series([str(as_identifier(each)) for each in of_lines], dtype=object)
    if judged.bundles is not None:
        segments = segments.repeat(judged.bundles.sizes)
    columns = {"segment": segments.reset_index(drop=True)}
    outcomes = EvaluationRows(judged.correct, {"uncertainty": judged.scores[judged.score]}, columns=columns)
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


def _draw_answer_rates(figure: Figure, table: Table) -> None:
    every = figure.subplots(1, len(_DRAWN_ALPHAS), sharey=True)
    for axes, alpha in zip(every, _DRAWN_ALPHAS, strict=True):
        rates = {row["source"]: row["answer_rate"] for row in table if row["alpha"] == alpha}
        bars = axes.barh(list(rates), list(rates.values()), 0.6)
        axes.bar_label(bars, [f" {int(100 * rate + 1e-9)}%" for rate in rates.values()], fontsize=8)
        axes.set(xlim=(0, 1.18), xticks=[], title=f"At {alpha:.0%} error")
        axes.grid(False)
    every[0].set_ylim(max(len(rates), 4) - 0.5, -0.5)


def _draw_errors(figure: Figure, table: Table) -> None:
    axes, styles = figure.subplots(), cycle(product(("-", "--"), COLOURS))
    for score, (dashes, colour) in zip(dict.fromkeys(row["score"] for row in table), styles, strict=False):
        shares, errors = zip(
            *((r["share_answered"], r["error"]) for r in table if r["score"] == score), strict=True
        )
        marker = "." if len(shares) < 20 else None  # a score with few values has few cuts
        axes.plot(shares, errors, dashes, color=colour, marker=marker, linewidth=1.3, label=score)
    label_shares(axes, "Answered, surest first", "Wrong among those", x_too=True)
    axes.set(xlim=(0, 1), ylim=(0, None))
    figure.legend(loc="outside right center", fontsize=8)
