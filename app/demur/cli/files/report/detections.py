"""The report on a detector's results."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from demur.cli.files.report.figures import as_png, label_shares
from demur.cli.files.report.pages import NO_GUARANTEE, Begin, Report, ReportOptions, blocks_of, headlines_of
from demur.cli.files.report.plots import plotted_blocks
from demur.cli.files.report.sections import DETECTION_SECTIONS
from demur.cli.files.source import Source
from demur.deciding.calibration import diagnosis
from demur.deciding.calibration.pipeline import InputsWithTruth
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.recall import Recall
from demur.engine.analysis.evaluation.analyse import evaluate, outcomes_of
from demur.engine.analysis.evaluation.outcomes import Table, rows_of
from demur.errors import FileError
from demur_core.errors import NotEnoughEvidenceError
from demur_core.evaluation import ratio
from demur_core.rounding import rounded

_ALPHAS, _MOST_LISTED, _HARDLY_ANY = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5), 20, 0.02
_HEADLINES = [
    ("n_images", "Images", "{:,}", "with or without detections"),
    ("n_true", "True objects", "{:,}", "crowds aside"),
    ("n", "Detections", "{:,}", "outside the crowds"),
    ("precision", "Precision", "{:.1%}", "of them match a true object"),
    ("recall", "Recall", "{:.1%}", "of the true objects are found; no gate finds more"),
    ("auroc", "AUROC", "{:.3f}", "of finding false detections by their score; 0.5 is chance"),
]


def report_on_detections(source: Source, _: ReportOptions, begin: Begin) -> Report:
    """Report on what a detector finds and misses, and on what gates would keep."""
    begin("Evaluating")
    labelled = source.labelled("verdicts")
    if not labelled.truth.counted.any():
        raise FileError(f"{source.name} has no detection to judge: all are faint, or lie in crowds.")
    found, true = _objects(labelled, source)
    outcomes, notes = outcomes_of(labelled, {})
    judged, general = evaluate(outcomes, bins=1)
    images = pd.DataFrame(source.columns)
    metrics = {
        "n_images": len(images),
        "n_true": len(true),
        "n": len(found),
        "precision": float(found["right"].mean()),
        "recall": float(found["right"].sum() / len(true)) if len(true) else None,
        "auroc": judged["auroc"],
    }
    notes += diagnosis.doubts(labelled, judges=True)
    if (metrics["recall"] or 0) <= _HARDLY_ANY:
        notes.append(
            "Hardly any true object is found. Check that both files number the classes alike, and that "
            "each bbox is [x, y, width, height] in the same scale."
        )
    if "subject" in images:
        notes.append(
            "The recall gates and answer rates count each subject once, and are for the average subject."
        )
    tables = {
        "precision_and_recall": _by_cutoff(found, len(true)),
        "recall_gates": _recall_gates(labelled),
        "answer_rates": general["answer_rates"],
        "by_segment": _by_segment(found, true, images) if "segment" in images else [],
        "by_class": rows_of(
            _by_group(found, true, "class")
            .sort_values("n_true", ascending=False, kind="stable")
            .reset_index()
        ),
        "surest_errors": rows_of(
            found[~found["right"]].nlargest(_MOST_LISTED, "score").drop(columns="right")
        ),
    }
    begin("Drawing")
    plots = {"precision_and_recall": as_png(_draw_cutoffs, pd.DataFrame(tables["precision_and_recall"]))}
    blocks = blocks_of(DETECTION_SECTIONS, tables, plots)
    blocks[2:2] = plotted_blocks(tables, outcomes, only=["answer_rates"])
    n_right = int(found["right"].sum())
    verdict = (
        f"These detections find {n_right:,} of the {len(true):,} true objects, and {len(found) - n_right:,} "
        f"of the {len(found):,} are false. {NO_GUARANTEE.format('images')}"
    )
    return Report(verdict, headlines_of(metrics, _HEADLINES), notes, blocks, tables | {"metrics": [metrics]})


def _objects(labelled: InputsWithTruth, source: Source) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The detections that count, and the true objects, each with its image's columns."""
    measured, truth, images = labelled.measured, labelled.truth, pd.DataFrame(source.columns)
    assert measured.items.bundles is not None
    assert measured.items.boxes is not None
    assert measured.prediction is not None
    assert truth.true_labels is not None
    names = {label: name for name, label in source.classes.items()}
    if len(set(names.values())) < len(names):
        names = {}

    def of_images(counts: list[int], labels: Any) -> pd.DataFrame:
        rows = images.iloc[np.repeat(np.arange(len(images)), counts)].reset_index(drop=True)
        return rows.assign(
            **{"class": pd.Series([names.get(each, str(each)) for each in labels], dtype=object)}
        )

    corners, sizes = (
        measured.items.boxes[:, :2].T,
        (measured.items.boxes[:, 2:] - measured.items.boxes[:, :2]).T,
    )
    found = of_images(measured.items.bundles.sizes, measured.prediction).assign(
        score=measured.items.scores["mean_score"],
        **dict(zip(("x", "y", "width", "height"), rounded(np.vstack([corners, sizes])), strict=True)),
        right=truth.correct,
    )
    true = of_images(list(map(len, truth.true_labels)), [each for some in truth.true_labels for each in some])
    return found[truth.counted], true


def _by_cutoff(found: pd.DataFrame, n_true: int) -> Table:
    cutoffs = np.arange(100) / 100
    kept, right = (
        len(scores) - np.searchsorted(np.sort(scores), cutoffs)
        for scores in (found["score"], found["score"][found["right"]])
    )
    recall = ratio(right, np.full(len(right), n_true))
    return rows_of({"least_score": cutoffs, "n": kept, "precision": ratio(right, kept), "recall": recall})


def _recall_gates(labelled: InputsWithTruth) -> Table:
    items, truth, table = labelled.measured.items, labelled.truth, []
    for alpha in _ALPHAS:
        row: dict[str, Any] = {"alpha": alpha}
        row |= dict.fromkeys(("least_score", "share_kept", "precision", "missed_per_image", "missed_of_all"))
        with suppress(NotEnoughEvidenceError):
            guarantee = Recall(alpha=alpha)
            gate = guarantee.fit(CalibrationSet(items, truth, labelled.scores))
            decisions = gate.decide(items)
            row |= {
                "least_score": float(items.scores["mean_score"][decisions.answered].min()),
                "share_kept": float(decisions.answered.mean()),
                "precision": float(truth.correct[decisions.answered & truth.counted].mean()),
                "missed_per_image": float(guarantee.losses(items, decisions, truth).values.mean()),
                "missed_of_all": guarantee.figures(items, decisions, truth)["pooled_error"],
            }
        table.append(row)
    return table


def _by_group(found: pd.DataFrame, true: pd.DataFrame, column: str) -> pd.DataFrame:
    counted = {
        "n_true": true[column],
        "n_detections": found[column],
        "n_right": found[column][found["right"]],
    }
    table = pd.DataFrame({name: pd.Series(Counter(each), dtype=object) for name, each in counted.items()})
    table = table.fillna(0).astype(np.int64).rename_axis(column)
    return table.assign(
        precision=table["n_right"] / table["n_detections"], recall=table["n_right"] / table["n_true"]
    )


def _by_segment(found: pd.DataFrame, true: pd.DataFrame, images: pd.DataFrame) -> Table:
    table = images.groupby("segment").size().to_frame("n_images").join(_by_group(found, true, "segment"))
    counts = ["n_true", "n_detections", "n_right"]
    table[counts] = table[counts].fillna(0).astype(np.int64)
    return rows_of(table.reset_index())


def _draw_cutoffs(figure: Figure, table: pd.DataFrame) -> None:
    axes = figure.subplots()
    for name in ("precision", "recall"):
        axes.plot(table["least_score"], table[name].astype(float), label=name.capitalize())
    label_shares(axes, "Least score that is kept", "")
    axes.legend()
