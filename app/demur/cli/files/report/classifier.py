"""The report on a classifier's predictions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.report.pages import (
    NO_GUARANTEE,
    Begin,
    Block,
    Report,
    ReportOptions,
    blocks_of,
    headlines_of,
    markdown_table,
    markdown_text,
)
from demur.cli.files.report.plots import plotted_blocks
from demur.cli.files.report.sections import BY_LABEL, BY_SEGMENT
from demur.cli.files.results.cells import in_commonest_case
from demur.cli.files.results.predictions import Predictions
from demur.cli.files.source import Source
from demur.deciding.calibration.copies import find_copies
from demur.deciding.calibration.pipeline import score_for_gate
from demur.engine.analysis.evaluation import groups
from demur.engine.analysis.evaluation.analyse import evaluate, outcomes_of
from demur.engine.analysis.evaluation.outcomes import (
    OWN_UNCERTAINTY,
    EvaluationRows,
    Table,
    TopLabels,
    rows_of,
)
from demur.reading.wire.objects import as_document
from demur.scoring.items.truth import Truth
from demur.scoring.kinds.table import parse_request
from demur.scoring.runtime import Runtime
from demur_core.evaluation import ratio
from demur_core.rounding import rounded

_HEADLINES = [
    ("n", "Rows", "{:,}", "evaluated"),
    ("accuracy", "Accuracy", "{:.1%}", "with nothing left out"),
    ("f1", "F1", "{:.3f}", "of the positive class, or without one the mean over classes"),
    ("auroc", "AUROC", "{:.3f}", "of finding errors by uncertainty; 0.5 is chance"),
    (f"auroc_{OWN_UNCERTAINTY}", "Own AUROC", "{:.3f}", "the same for the model's own uncertainty"),
    ("ece", "ECE", "{:.1%}", "mean gap between confidence and accuracy"),
    ("mce", "MCE", "{:.1%}", "the largest gap in any bin"),
    ("brier", "Brier", "{:.3f}", "squared error summed over classes; 0 is perfect"),
    ("rating_spearman_uncertainty", "Rank correlation", "{:+.2f}", "of uncertainty with the rating"),
]


def report_on_predictions(source: Source, options: ReportOptions, begin: Begin) -> Report:
    """Report on a classifier that gives each row one class."""
    begin("Evaluating")
    predictions: Predictions = source.details
    outcomes = _outcomes_of(predictions, source.inputs.get("subjects"))
    report = _report(source.name, outcomes, _with_left_out(predictions, outcomes), options.bins, begin)
    report.tables["unmatched_ids"] = predictions.unmatched
    return report


def report_on_label_sets(source: Source, options: ReportOptions, begin: Begin) -> Report:
    """Report on a multi-label classifier. A row is right when all of its labels are."""
    begin("Evaluating")
    labelled = source.labelled("verdicts")
    outcomes, _ = outcomes_of(labelled, source.columns)
    if "subject" in source.columns:  # the request has only their numbers
        outcomes = replace(outcomes, columns=outcomes.columns | {"subject": source.columns["subject"]})
    view, true = labelled.measured.items.multi_label, labelled.truth.flags
    assert view is not None
    assert true is not None
    n_true, n_predicted, n_right = (
        flags.sum(axis=0) for flags in (true, view.predicted, true & view.predicted)
    )
    by_class = rows_of(
        {"class": view.all_names, "n_true": n_true, "n_predicted": n_predicted, "n_right": n_right}
        | {"precision": ratio(n_right, n_predicted), "recall": ratio(n_right, n_true)}
    )
    report = _report(source.name, outcomes, outcomes, options.bins, begin)
    report.notes.insert(0, "A row counts as right when all of its labels are.")
    report.tables[BY_LABEL.table] = by_class
    report.blocks[-1:-1] = blocks_of([BY_LABEL], report.tables, {})
    return report


def _with_left_out(predictions: Predictions, outcomes: EvaluationRows) -> EvaluationRows:
    """Add the labels and splits of the training rows, which only the dataset's summary counts."""
    left_out = predictions.left_out.dropna(subset="label")
    if left_out.empty or outcomes.classes is None:
        return outcomes
    names, spelt = list(outcomes.classes.names), list(predictions.classes)
    column_of = {name.casefold(): column for column, name in enumerate(spelt)}
    column_of |= {name: column for column, name in enumerate(spelt)}
    for label in left_out["label"].unique():
        if column_of.setdefault(label, column_of.setdefault(label.casefold(), len(names))) == len(names):
            names.append(label)
    truth = np.append(left_out["label"].map(column_of), predictions.truth).astype(np.int64)
    splits = in_commonest_case(pd.concat([left_out["split"], predictions.columns["split"]]))
    classes = replace(outcomes.classes, names=names)
    return EvaluationRows(np.ones(len(truth), np.bool_), {}, classes, truth, columns={"split": splits})


def _report(name: str, outcomes: EvaluationRows, whole: EvaluationRows, bins: int, begin: Begin) -> Report:
    """Report on `outcomes`. The dataset's summary is of `whole`, which may have training rows too."""
    # The rows are chosen already, and with --only they may be those of a split that is called train.
    outcomes = replace(
        outcomes, columns={role: each for role, each in outcomes.columns.items() if role != "split"}
    )
    metrics, tables = evaluate(outcomes, bins)
    splits = {role: each for role, each in whole.columns.items() if role == "split"}
    tables["dataset_summary"] = groups.tables(replace(whole, columns=splits), bins)["dataset_summary"]
    begin("Drawing")
    blocks = plotted_blocks(tables, outcomes)
    blocks[1:1] = blocks_of([BY_SEGMENT], tables, {})
    blocks.append(
        Block(
            "The most uncertain items",
            "Look at these first. Items count from 0.",
            None,
            tables["most_uncertain"],
        )
    )
    return Report(
        _verdict(metrics, tables),
        headlines_of(metrics, _HEADLINES),
        outcomes.remarks,
        blocks,
        tables | {"metrics": [metrics]},
        {"dataset_summary.md": _dataset_page(name, tables["dataset_summary"])},
    )


def _outcomes_of(predictions: Predictions, subjects: list[int] | None) -> EvaluationRows:
    """Score the probabilities as the service would, even where a gate would read the model's own number."""
    outputs, columns, probs = predictions.outputs, dict(predictions.columns), None
    if isinstance(outputs, TopLabels):
        inputs: dict[str, Any] = {"values": rounded(1 - outputs.confidence)}
    else:
        inputs = {"probs": outputs, "classes": predictions.class_names}
    request = parse_request(as_document(inputs | {"subjects": subjects}))
    _, measured, (score,) = score_for_gate(request, Runtime())
    items, uncertainty = measured.items, measured.items.scores[score]
    if isinstance(outputs, TopLabels):
        top = outputs
    else:
        assert items.classes is not None
        top, probs = TopLabels.of(items.classes), items.classes.probs
    correct = top.predicted == predictions.truth
    copies = find_copies(request, items, Truth.of(correct), score)
    uncertainties = {"uncertainty": uncertainty}
    if "uncertainty" in columns:
        uncertainties[OWN_UNCERTAINTY] = columns.pop("uncertainty").to_numpy(np.float64)
    return EvaluationRows(correct, uncertainties, top, predictions.truth, None, columns, probs, copies=copies)


def _verdict(metrics: dict[str, Any], tables: dict[str, Table]) -> str:
    """It describes these rows and promises nothing, because the cut is chosen by looking at them."""
    n, error = metrics["n"], 1 - metrics["accuracy"]
    wrong = f"{round(n * error):,} of these {n:,} predictions are wrong ({error:.1%})."
    cuts = [
        row
        for row in tables["performance_uncertainty_percentile_cutoff"]
        if row["source"] == "uncertainty" and row["share_kept"] >= 0.5
    ]
    halved = next((row for row in cuts if 1 - row["accuracy"] <= error / 2), cuts[-1])
    if halved["n"] < n:
        wrong += (
            f" Of the surest {math.floor(100 * halved['share_kept'])}%, "
            f"{round(halved['n'] * (1 - halved['accuracy'])):,} are ({1 - halved['accuracy']:.1%})."
        )
    return f"{wrong} {NO_GUARANTEE.format('rows')}"


def _dataset_page(source: str, summary: Table) -> str:
    by_title: dict[str, Table] = {}
    for row in summary:
        title = (
            "All rows" if row["overall"] else "No split" if row["split"] is None else f"Split {row['split']}"
        )
        by_title.setdefault(title, []).append(
            {"label": row["label"], "n": row["n"], "share": f"{row['share']:.1%}"}
        )
    parts = [f"# Dataset summary: {markdown_text(source)}"]
    for title, rows in by_title.items():
        parts += [f"## {markdown_text(title)}: {sum(row['n'] for row in rows)}", markdown_table(rows)]
    return "\n\n".join(parts) + "\n"
