"""Makes the report on a detector's COCO results: what it finds and misses, and what gates would keep.

A detector fails in two ways, so there are two gates to advise: one that bounds the false detections among
those kept, and one that bounds the true objects that are missed.

A *trial* is a gate that was calibrated on the file at one alpha, with its decisions. A *crowd* is a region
that COCO marks as many objects, and a detection in one is neither right nor wrong.
"""

from collections import Counter
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from demur.cli.files.report.advice import Adviser, Proposal, about_missed, mostly_missed
from demur.cli.files.report.figures import legend_below, show_as_percent
from demur.cli.files.report.gates import (
    Candidate,
    Trial,
    Trials,
    answer_rates,
    rows_to_calibrate,
    try_alphas,
)
from demur.cli.files.report.pages import (
    Advice,
    BeginStage,
    Metric,
    Report,
    ReportOptions,
    blocks_of,
    headlines_of,
)
from demur.cli.files.report.plots import plotted_blocks
from demur.cli.files.report.sections import DETECTION_SECTIONS
from demur.cli.files.report.wording import level, percent
from demur.cli.files.source import Source
from demur.deciding.calibration import diagnosis
from demur.deciding.calibration.pipeline import InputsWithTruth
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.recall import Recall
from demur.engine.analysis.evaluation.analyse import evaluation_rows_of
from demur.engine.analysis.evaluation.outcomes import Table, rows_of
from demur.errors import FileError
from demur_core.evaluation import auroc, ratio
from demur_core.rounding import rounded

_RECALL_ALPHAS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_MOST_LISTED = 20
_HARDLY_ANY = 0.02  # of the true objects; if no more are found, the two files likely disagree
_METRICS = [
    Metric("n_images", "Images", "{:,}".format, "with or without detections"),
    Metric("n_true", "True objects", "{:,}".format, "crowds aside"),
    Metric("n", "Detections", "{:,}".format, "outside the crowds"),
    Metric("precision", "Precision", percent, "of them match a true object"),
    Metric("recall", "Recall", percent, "of the true objects are found; no gate finds more"),
    Metric("auroc", "AUROC", "{:.3f}".format, "of finding false detections by their score; 0.5 is chance"),
]


def report_on_detections(source: Source, options: ReportOptions, begin: BeginStage) -> Report:
    """Report on what a detector finds and misses, and on what gates would keep."""
    begin("Evaluating")
    labelled = source.labelled("verdicts")
    if not labelled.truth.counted.any():
        raise FileError(f"{source.name} has no detection to judge: all are faint, or lie in crowds.")
    detected, true = _objects(labelled, source)
    outcomes, notes = evaluation_rows_of(labelled, {})
    images = pd.DataFrame(source.columns)
    n_right = int(detected["right"].sum())
    metrics = {
        "n_images": len(images),
        "n_true": len(true),
        "n": len(detected),
        "precision": n_right / len(detected),
        "recall": n_right / len(true) if len(true) else None,
        "auroc": auroc(outcomes.uncertainties["uncertainty"], outcomes.correct),
    }
    notes += diagnosis.doubts(labelled, uses_verdicts=True)
    if n_right <= _HARDLY_ANY * len(true):
        notes.append(
            "Hardly any true object is found. Check that both files number the classes alike, and that "
            "each bbox is [x, y, width, height] in the same scale."
        )
    if "subject" in images:
        notes.append(
            "The recall gates and answer rates count each subject once, and are for the average subject."
        )

    rows = rows_to_calibrate(labelled)
    candidate = Candidate.tried("uncertainty", "the detector's score", rows, options.alpha)
    recall_trials = try_alphas(Recall, rows, options.alpha, _RECALL_ALPHAS)
    by_class = _by_group(detected, true, "class").sort_values("n_true", ascending=False, kind="stable")
    false = detected[~detected["right"]].drop(columns="right")
    tables = {
        "precision_and_recall": _by_cutoff(detected, len(true)),
        "recall_gates": [_recall_row(alpha, trial, rows) for alpha, trial in recall_trials.items()],
        "answer_rates": answer_rates([candidate]),
        "by_segment": _by_segment(detected, true, images) if "segment" in images else [],
        "by_class": rows_of(by_class.reset_index()),
        "surest_errors": rows_of(false.nlargest(_MOST_LISTED, "score")),
    }
    plots = {"precision_and_recall": partial(_draw_cutoffs, table=tables["precision_and_recall"])}
    blocks = plotted_blocks(tables, outcomes, only=["answer_rates"])
    blocks += blocks_of(DETECTION_SECTIONS, tables, plots)

    adviser = Adviser(source, options, "the detections")
    advice = [adviser.on_error(candidate, verb="keeps"), _advice_on_recall(adviser, recall_trials, rows)]
    verdict = (
        f"These detections find {n_right:,} of the {len(true):,} true objects, and {len(false):,} of the "
        f"{len(detected):,} are false."
    )
    if missed := mostly_missed(tables["by_class"]):
        verdict += f"{about_missed(missed, 'objects')} No gate can find those: a gate only drops detections."
    headlines = [adviser.answered_card(candidate, "Kept"), *headlines_of(metrics, _METRICS)]
    return Report(advice, verdict, headlines, notes, blocks, tables | {"metrics": [metrics]})


def _advice_on_recall(adviser: Adviser, trials: Trials, rows: CalibrationSet) -> Advice:
    def effect(trial: Trial) -> str:
        precision = _recall_row(trial.alpha, trial, rows)["precision"] or 0
        draw = rows.items.draws.name or "image"
        return (
            f"Calibrated to miss at most {level(trial.alpha)} of the average {draw}'s objects, it keeps "
            f"{percent(trial.share)} of the detections, and {percent(1 - precision)} of those are false. "
            "For one class, add --positive CLASS."
        )

    proposal = Proposal(
        title="Where a missed object matters more, calibrate for recall",
        aim=f"missing at most {level(adviser.options.alpha)} of the objects",
        need=f"It takes at least {adviser.least_draws:,} images, and a detector that misses less than that.",
        effect=effect,
        flags={"guarantee": "recall"},
    )
    advice = adviser.on(proposal, trials)
    return advice if advice.command else advice._replace(title="Missed objects cannot be bounded yet")


def _objects(labelled: InputsWithTruth, source: Source) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate the detections that count, and the true objects. Each row has its image's columns."""
    items, truth = labelled.measured.items, labelled.truth
    assert items.bundles is not None
    assert items.boxes is not None
    assert labelled.measured.prediction is not None
    assert truth.true_labels is not None
    images = pd.DataFrame(source.columns)
    name_of = {label: name for name, label in source.classes.items()}
    if len(set(name_of.values())) < len(name_of):  # two classes would pass for one
        name_of = {}

    def table_of(n_in_image: list[int], labels: Any) -> pd.DataFrame:
        table = images.iloc[np.repeat(np.arange(len(images)), n_in_image)].reset_index(drop=True)
        table["class"] = pd.Series([name_of.get(label, str(label)) for label in labels], dtype=object)
        return table

    left, top, right, bottom = items.boxes.T
    detected = table_of(items.bundles.sizes, labelled.measured.prediction).assign(
        score=items.scores["mean_score"],
        x=rounded(left),
        y=rounded(top),
        width=rounded(right - left),
        height=rounded(bottom - top),
        right=truth.correct,
    )
    true = table_of(list(map(len, truth.true_labels)), chain.from_iterable(truth.true_labels))
    return detected[truth.counted], true


def _by_cutoff(detected: pd.DataFrame, n_true: int) -> Table:
    """Tabulate the precision and recall of the detections at or above each hundredth of the score."""
    cutoffs = np.arange(100) / 100

    def count_kept(scores: "pd.Series[Any]") -> Any:
        return len(scores) - np.searchsorted(np.sort(scores), cutoffs)

    n_kept = count_kept(detected["score"])
    n_right = count_kept(detected["score"][detected["right"]])
    precision = ratio(n_right, n_kept)
    recall = ratio(n_right, np.full(len(cutoffs), n_true))
    return rows_of({"least_score": cutoffs, "n": n_kept, "precision": precision, "recall": recall})


def _recall_row(alpha: float, trial: Trial | None, rows: CalibrationSet) -> dict[str, Any]:
    """Return a row of the table of recall gates. It is empty where there is no gate."""
    row: dict[str, Any] = {"alpha": alpha}
    row |= dict.fromkeys(("least_score", "share_kept", "precision", "missed_per_image", "missed_of_all"))
    if trial is None or trial.share == 0:
        return row
    is_kept = trial.decisions.answered
    return row | {
        "least_score": float(rows.items.scores["mean_score"][is_kept].min()),
        "share_kept": trial.share,
        "precision": float(rows.truth.correct[is_kept & rows.truth.counted].mean()),
        "missed_per_image": trial.observed_error,
        "missed_of_all": trial.pooled_error,
    }


def _by_group(detected: pd.DataFrame, true: pd.DataFrame, column: str) -> pd.DataFrame:
    """Count the true objects, the detections and the right ones for each value of a column."""
    counts = {
        "n_true": Counter(true[column]),
        "n_detections": Counter(detected[column]),
        "n_right": Counter(detected[column][detected["right"]]),
    }
    table = pd.DataFrame({name: pd.Series(counter, dtype=object) for name, counter in counts.items()})
    table = table.fillna(0).astype(np.int64).rename_axis(column)
    return table.assign(
        precision=table["n_right"] / table["n_detections"], recall=table["n_right"] / table["n_true"]
    )


def _by_segment(detected: pd.DataFrame, true: pd.DataFrame, images: pd.DataFrame) -> Table:
    table = images.groupby("segment").size().to_frame("n_images").join(_by_group(detected, true, "segment"))
    counts = ["n_true", "n_detections", "n_right"]
    table[counts] = table[counts].fillna(0).astype(np.int64)
    return rows_of(table.reset_index())


def _draw_cutoffs(figure: Figure, table: Table) -> None:
    axes = figure.subplots()
    frame = pd.DataFrame(table)
    for name in ("precision", "recall"):
        axes.plot(frame["least_score"], frame[name].astype(float), label=name.capitalize())
    axes.set_xlabel("Least score that is kept")
    show_as_percent(axes)
    legend_below(figure, *axes.get_legend_handles_labels(), columns=2)
