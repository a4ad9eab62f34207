"""Makes the report on a language model's log, which sets side by side every score that the log allows.

It advises the score whose gate answers most, and says what that score needs of each request, since samples
cost further calls to the model. An item is an answer or, in a log of claims, a claim. A *trial* is a gate
that was calibrated on the log at one alpha, and a *candidate* is a score with its trials.
"""

import math
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from demur.cli.files.logs.judged import JudgedLog
from demur.cli.files.report.advice import Adviser
from demur.cli.files.report.figures import (
    COLOURS,
    GREY,
    bar_panels,
    legend_below,
    named_bars,
    show_as_percent,
)
from demur.cli.files.report.gates import (
    Candidate,
    answer_rates,
    best_candidate,
    nearest_trial,
    rows_to_calibrate,
)
from demur.cli.files.report.pages import (
    BeginStage,
    Formatted,
    Metric,
    Report,
    ReportOptions,
    blocks_of,
    headlines_of,
)
from demur.cli.files.report.sections import LANGUAGE_SECTIONS
from demur.cli.files.report.wording import level, percent
from demur.cli.files.source import Source
from demur.engine.analysis.evaluation import groups
from demur.engine.analysis.evaluation.outcomes import EvaluationRows, Table
from demur.engine.analysis.evaluation.performance import ALPHAS
from demur.reading.wire.fields import as_identifier
from demur.scoring.runtime import Runtime
from demur.server.settings import load_settings
from demur_core import evaluation
from demur_core.arrays import Flags, Floats, Integers

_SHOWN_ALPHAS = (0.02, 0.05, 0.1, 0.2)
_CURVE_POINTS = 50
_FEW_POINTS = 20
_MOST_LISTED = 20


def report_on_log(source: Source, options: ReportOptions, begin: BeginStage) -> Report:
    """Set the scores that a log allows side by side."""
    begin("Evaluating")
    settings = load_settings()
    judged = JudgedLog(source, Runtime(settings.device, settings.embedding_model, settings.nli_model))
    candidates = [
        Candidate.tried(name, name, rows_to_calibrate(judged.labelled, name), options.alpha, score=name)
        for name in sorted(judged.scores, key=lambda name: _cost(judged.needs(name)))
    ]
    best = best_candidate(candidates, options.alpha)  # of equals, the cheapest
    trial = nearest_trial(best.trials, options.alpha)
    advised_alpha = options.alpha if trial is None else trial.alpha

    compared = {each.name: _comparison(judged, each, advised_alpha) for each in candidates}
    curves = {name: _curve(name, judged.scores[name], judged.correct) for name in compared}
    surest_first = np.argsort(judged.scores[best.name], kind="stable")  # NaN is last
    is_sure_error = ~judged.correct & ~np.isnan(judged.scores[best.name])
    tables = {
        "scores_compared": list(compared.values()),
        "answer_rates": answer_rates(candidates),
        "error_by_share_answered": [row for curve in curves.values() for row in curve],
        "by_segment": _by_segment(judged, best.name, source.inputs.get("segments")),
        "surest_errors": _listed(judged, best.name, surest_first[is_sure_error[surest_first]]),
        "most_uncertain": _listed(judged, best.name, surest_first[::-1], with_verdict=True),
    }
    plots = {
        "answer_rates": partial(_draw_answer_rates, candidates=candidates, best=best, alpha=advised_alpha),
        "error_by_share_answered": partial(_draw_errors, curves=curves, best=best.name),
    }
    shown = tables | {"scores_compared": _side_by_side(tables["scores_compared"], advised_alpha)}

    n_items = len(judged.correct)
    n_wrong = np.count_nonzero(~judged.correct)
    metrics = {"n": n_items, "accuracy": float(judged.correct.mean())}
    metrics |= {name: compared[best.name][name] for name in ("score", "auroc", "aurc")}
    cards = [
        Metric("auroc", "AUROC", "{:.3f}".format, f"of finding errors by {best.name}; 0.5 is chance"),
        Metric("n", judged.noun.capitalize(), "{:,}".format, "evaluated"),
        Metric("accuracy", "Right", percent, "with nothing left out"),
    ]
    adviser = Adviser(source, options, f"these {n_items:,} {judged.noun}")
    advice = adviser.on_error(best)
    if trial is not None:
        advice = advice._replace(text=advice.text + _about_cost(judged, candidates, best, trial.alpha))
    return Report(
        [advice],
        f"{n_wrong:,} of these {n_items:,} {judged.noun} are wrong ({percent(n_wrong / n_items)}).",
        [adviser.answered_card(best), *headlines_of(metrics, cards)],
        judged.notes,
        blocks_of(LANGUAGE_SECTIONS, shown, plots),
        tables | {"metrics": [metrics]},
    )


def _cost(needs: str) -> tuple[bool, int]:
    """Give a sort key for a score's needs, such as "samples, groups": no samples first, then the shortest."""
    return "samples" in needs, len(needs)


def _about_cost(judged: JudgedLog, candidates: list[Candidate], best: Candidate, alpha: float) -> str:
    """Say what the advised score needs and, if that is samples, how the best without them does."""
    text = f" It needs {judged.needs(best.name).replace(', ', ' and ')}."
    cheap = [other for other in candidates if "samples" not in judged.needs(other.name)]
    if "samples" in judged.needs(best.name) and cheap:
        rival = max(cheap, key=lambda other: other.share_at(alpha))
        if rival.share_at(alpha) > 0:
            text += f" With no samples, --score {rival.name} answers {percent(rival.share_at(alpha))}."
    return text


def _comparison(judged: JudgedLog, candidate: Candidate, advised_alpha: float) -> dict[str, Any]:
    """Return one score's row of the table that compares them."""
    values = judged.scores[candidate.name]
    # A cut-off reply is both wrong and unscored, which is no merit of the score.
    is_scored = ~np.isnan(values)
    auroc = evaluation.auroc(values[is_scored], judged.correct[is_scored])
    row = {
        "score": candidate.name,
        "needs": judged.needs(candidate.name),
        "share_scored": float(is_scored.mean()),
        "auroc": None if math.isnan(auroc) else auroc,
        "aurc": evaluation.aurc(values, judged.correct),
    }
    alphas = sorted({*ALPHAS, advised_alpha})
    return row | {f"answer_rate_at_{alpha}": candidate.share_at(alpha) for alpha in alphas}


def _side_by_side(compared: Table, advised_alpha: float) -> Table:
    """Word the comparison for the page. The advised alpha comes first, where a phone shows it."""

    def answered(row: dict[str, Any], alpha: float) -> dict[str, Formatted]:
        return {f"answers at {level(alpha)} error": Formatted(percent(row[f"answer_rate_at_{alpha}"]))}

    table = []
    for row in compared:
        shown = {
            "score": row["score"],
            **answered(row, advised_alpha),
            "AUROC": None if row["auroc"] is None else Formatted(f"{row['auroc']:.3f}"),
            "needs": row["needs"],
            "has a value": Formatted(percent(row["share_scored"])),
        }
        for alpha in _SHOWN_ALPHAS:
            shown |= answered(row, alpha)
        table.append(shown)
    return table


def _by_segment(judged: JudgedLog, score: str, segment_of_line: list[Any] | None) -> Table:
    if segment_of_line is None:
        return []
    segments = pd.Series([str(as_identifier(name)) for name in segment_of_line], dtype=object)
    if judged.bundles is not None:  # each claim has its line's segment
        segments = segments.repeat(judged.bundles.sizes).reset_index(drop=True)
    uncertainties = {"uncertainty": judged.scores[score]}
    return groups.by_segment(EvaluationRows(judged.correct, uncertainties, columns={"segment": segments}))


def _curve(score: str, values: Floats, correct: Flags) -> Table:
    """Tabulate the error among the items at or under each of some evenly spread cut-offs."""
    scored = np.sort(values[~np.isnan(values)])
    wrong = np.sort(values[~correct])
    even_ranks = np.linspace(0, len(values), _CURVE_POINTS + 1)[1:]
    ranks = np.ceil(even_ranks).astype(np.int64).clip(1, len(scored))
    table = []
    for cutoff in np.unique(scored[ranks - 1]).tolist():
        n_answered = int(np.searchsorted(scored, cutoff, side="right"))
        n_wrong = int(np.searchsorted(wrong, cutoff, side="right"))
        table.append(
            {
                "score": score,
                "cutoff": cutoff,
                "n": n_answered,
                "share_answered": n_answered / len(values),
                "n_wrong": n_wrong,
                "error": n_wrong / n_answered,
            }
        )
    return table


def _listed(judged: JudgedLog, score: str, items: Integers, with_verdict: bool = False) -> Table:
    """Tabulate the first few of those items, each with its line, its text and its score."""
    table = []
    for item in items[:_MOST_LISTED].tolist():
        row = judged.describe(item)
        if with_verdict:
            row["right"] = bool(judged.correct[item])
        value = float(judged.scores[score][item])
        row[score] = None if math.isnan(value) else value
        table.append(row)
    return table


def _draw_answer_rates(figure: Figure, candidates: list[Candidate], best: Candidate, alpha: float) -> None:
    ranked = sorted(candidates, key=lambda candidate: (candidate is not best, -candidate.share_at(alpha)))
    (axes,) = bar_panels(figure, 1, len(ranked))
    shares = [candidate.share_at(alpha) for candidate in ranked]
    colours = [COLOURS[0]] + [GREY] * (len(ranked) - 1)
    named_bars(axes, [candidate.name for candidate in ranked], shares, percent, colours)
    axes.set_title(f"Answered, for at most {level(alpha)} wrong")


def _draw_errors(figure: Figure, curves: dict[str, Table], best: str) -> None:
    axes = figure.subplots()
    styles = cycle(product(("-", "--", ":"), COLOURS))
    for score in sorted(curves, key=lambda name: name != best):
        dashes, colour = next(styles)
        curve = pd.DataFrame(curves[score])
        style: dict[str, Any] = {"color": colour, "label": score, "linewidth": 1}
        if len(curve) < _FEW_POINTS:  # so that a curve of one point, or a few, still shows
            style["marker"] = "."
        if score == best:
            style |= {"linewidth": 2.5, "zorder": 3}
        axes.plot(curve["share_answered"], curve["error"], dashes, **style)
    axes.set(xlim=(0, 1), ylim=(0, None), xlabel="Answered, surest first", ylabel="Wrong among those")
    show_as_percent(axes, x=True)
    legend_below(figure, *axes.get_legend_handles_labels())
