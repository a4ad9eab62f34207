"""The report on a language model's log."""

import math
from typing import Any

from demur.analysis.evaluation.outcomes import Table
from demur.files.logs.judged import JudgedLog
from demur.files.report import comparison, language_plots
from demur.files.report.figures import as_png
from demur.files.report.judged_items import segment_blocks
from demur.files.report.pages import (
    NO_GUARANTEE,
    Begin,
    Formatted,
    Headline,
    Report,
    ReportOptions,
    blocks_of,
)
from demur.files.report.sections import LANGUAGE_SECTIONS
from demur.files.source import Source
from demur.runtime import Runtime
from demur.settings import load_settings
from demur.wire.fields import as_identifier

_SHOWN_ALPHAS = (0.02, 0.05, 0.1, 0.2)


def report_on_log(source: Source, _: ReportOptions, begin: Begin) -> Report:
    """Set the scores that a log allows side by side."""
    begin("Evaluating")
    settings = load_settings()
    judged = JudgedLog(source, Runtime(settings.device, settings.embedding_model, settings.nli_model))
    segments = None
    if "segments" in source.inputs:
        segments = [str(as_identifier(each)) for each in source.inputs["segments"]]
    tables = comparison.tables(judged) | {"by_segment": comparison.by_segment(judged, segments)}
    own = next(row for row in tables["scores_compared"] if row["score"] == judged.score)
    metrics = {"n": len(judged.correct), "accuracy": float(judged.correct.mean()), "score": judged.score}
    metrics |= {"auroc": own["auroc"], "aurc": own["aurc"]}
    begin("Drawing")
    plots = {
        "answer_rates": as_png(language_plots.answer_rates, tables["answer_rates"]),
        "error_by_share_answered": as_png(language_plots.errors, tables["error_by_share_answered"]),
    }
    shown = tables | {
        "scores_compared": _side_by_side(tables["scores_compared"]),
        "error_by_share_answered": [],
    }
    blocks = blocks_of(LANGUAGE_SECTIONS.values(), shown, plots)
    blocks[1:1] = segment_blocks(tables)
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
