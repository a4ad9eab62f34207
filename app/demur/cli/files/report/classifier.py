"""Makes the report on a classifier's table, with one class to a row or with several labels.

It advises a gate on the model's confidence or, if that answers more, on the column that --uncertainty names.
A rare class that is mostly missed hides in a small error, so for one of those it first advises recall.

A *trial* is a gate that was calibrated on the table at one alpha, and a *candidate* is a score with its
trials. `outcomes` holds each row's uncertainties, its further columns, and whether it was right.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from demur.cli.files.report.advice import Adviser, about_missed, mostly_missed
from demur.cli.files.report.gates import (
    Candidate,
    Trial,
    answer_rates,
    best_candidate,
    rows_to_calibrate,
    try_alphas,
)
from demur.cli.files.report.pages import (
    Advice,
    BeginStage,
    Block,
    Headline,
    Metric,
    Report,
    ReportOptions,
    blocks_of,
    headlines_of,
    markdown_table,
    markdown_text,
)
from demur.cli.files.report.plots import plotted_blocks
from demur.cli.files.report.sections import BY_CLASS, BY_LABEL, BY_SEGMENT
from demur.cli.files.report.wording import in_quotes, level, percent
from demur.cli.files.results.cells import in_commonest_case
from demur.cli.files.results.predictions import Predictions
from demur.cli.files.source import Source
from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.recall import Recall
from demur.engine.analysis.evaluation import groups, performance
from demur.engine.analysis.evaluation.analyse import evaluate, evaluation_rows_of
from demur.engine.analysis.evaluation.outcomes import (
    MODEL_UNCERTAINTY,
    EvaluationRows,
    Table,
    TopLabels,
    rows_of,
)
from demur_core.arrays import Integers
from demur_core.evaluation import ratio
from demur_core.rounding import rounded

_CONFIDENCE = "the model's confidence"
_THREE_PLACES = "{:.3f}".format
_METRICS = [
    Metric("n", "Rows", "{:,}".format, "evaluated"),
    Metric("accuracy", "Accuracy", percent, "with nothing left out"),
    Metric("f1", "F1", _THREE_PLACES, "of the positive class, or without one the mean over classes"),
    Metric("ece", "ECE", percent, "mean gap between confidence and accuracy"),
    Metric("mce", "MCE", percent, "the largest gap in any bin"),
    Metric("brier", "Brier", _THREE_PLACES, "squared error summed over classes; 0 is perfect"),
]
_WITHOUT_IDS = Advice(
    "Say which rows are the same input",
    "Inputs may recur at each noise level, and a promise needs independent rows. Give --id or --subject, or "
    "report on a single level.",
)


def report_on_predictions(source: Source, options: ReportOptions, begin: BeginStage) -> Report:
    """Report on a classifier that gives each row one class."""
    begin("Evaluating")
    predictions: Predictions = source.details
    rows = rows_to_calibrate(_by_confidence(source).labelled("verdicts"))
    outcomes = _outcomes_of(predictions, rows)
    candidates = [Candidate.tried("uncertainty", _CONFIDENCE, rows, options.alpha, uncertainty=None)]
    notes = []
    if MODEL_UNCERTAINTY in outcomes.uncertainties:
        if np.isnan(outcomes.uncertainties[MODEL_UNCERTAINTY]).any():
            notes.append("A gate cannot read the --uncertainty column until its gaps are filled in.")
        else:
            title = f"the column {in_quotes(options.reading['uncertainty'])}"
            own_rows = rows_to_calibrate(source.labelled("verdicts"))
            candidates.append(Candidate.tried(MODEL_UNCERTAINTY, title, own_rows, options.alpha))

    assert outcomes.classes is not None
    predicted, true = outcomes.classes.predicted, predictions.truth
    count = partial(np.bincount, minlength=len(predictions.classes))
    by_class = _by_class(predictions.classes, count(true), count(predicted), count(true[true == predicted]))
    report = _report(source, options, outcomes, candidates, by_class, _with_left_out(predictions, outcomes))
    report.notes.extend(notes)
    report.tables["unmatched_ids"] = predictions.unmatched
    return report


def report_on_label_sets(source: Source, options: ReportOptions, begin: BeginStage) -> Report:
    """Report on a multi-label classifier. A row is right when all of its labels are."""
    begin("Evaluating")
    labelled = source.labelled("verdicts")
    outcomes, _ = evaluation_rows_of(labelled, source.columns)
    if "subject" in source.columns:  # the request has only their numbers
        outcomes = replace(outcomes, columns=outcomes.columns | {"subject": source.columns["subject"]})
    view, true = labelled.measured.items.multi_label, labelled.truth.flags
    assert view is not None
    assert true is not None
    right = true & view.predicted
    by_class = _by_class(list(source.classes), true.sum(0), view.predicted.sum(0), right.sum(0))
    rows = rows_to_calibrate(labelled)
    candidate = Candidate.tried("uncertainty", _CONFIDENCE, rows, options.alpha, uncertainty=None)
    report = _report(source, options, outcomes, [candidate], by_class, outcomes)
    report.notes.insert(0, "A row counts as right when all of its labels are.")
    if MODEL_UNCERTAINTY in outcomes.uncertainties:
        report.notes.append("A gate on a multi-label table reads its probabilities, and not --uncertainty.")
    return report


def _by_confidence(source: Source) -> Source:
    """Return the source as it would be read without --uncertainty."""
    predictions: Predictions = source.details
    if "uncertainty" not in predictions.columns:
        return source
    groupings = {name: values for name, values in source.inputs.items() if name != "values"}
    if isinstance(predictions.outputs, TopLabels):
        return replace(source, inputs={"values": 1 - predictions.outputs.confidence, **groupings})
    outputs: dict[str, Any]
    if predictions.logits is None:
        outputs = {"probs": predictions.outputs}
    elif predictions.is_one_probability:
        outputs = {"logits": predictions.logits[:, 0], "activation": "sigmoid"}
    else:
        outputs = {"logits": predictions.logits}
    requested = list(source.classes.values())
    labels = [requested[column] for column in predictions.truth.tolist()]
    inputs = outputs | groupings | {"classes": predictions.class_names}
    return replace(source, inputs=inputs, truth={"labels": labels})


def _outcomes_of(predictions: Predictions, rows: CalibrationSet) -> EvaluationRows:
    """Join the file's columns to its rows, which were scored by confidence."""
    items, columns = rows.items, dict(predictions.columns)
    uncertainties = {"uncertainty": items.scores[rows.scores[0]]}
    if isinstance(predictions.outputs, TopLabels):
        top, probs = predictions.outputs, None
        uncertainties["uncertainty"] = rounded(uncertainties["uncertainty"])
    else:
        assert items.classes is not None
        top, probs = TopLabels.of(items.classes), items.classes.probs
    if "uncertainty" in columns:
        uncertainties[MODEL_UNCERTAINTY] = columns.pop("uncertainty").to_numpy(np.float64)
    correct = top.predicted == predictions.truth
    return EvaluationRows(
        correct, uncertainties, top, predictions.truth, columns=columns, probs=probs, copies=items.copies
    )


def _by_class(names: list[str], n_true: Integers, n_predicted: Integers, n_right: Integers) -> Table:
    counts = {"class": names, "n_true": n_true, "n_predicted": n_predicted, "n_right": n_right}
    return rows_of(counts | {"precision": ratio(n_right, n_predicted), "recall": ratio(n_right, n_true)})


def _with_left_out(predictions: Predictions, outcomes: EvaluationRows) -> EvaluationRows:
    """Add the labels and splits of the training rows, which only the dataset's summary counts."""
    left_out = predictions.left_out.dropna(subset="label")
    if left_out.empty or outcomes.classes is None:
        return outcomes
    names = list(outcomes.classes.names)
    column_of = {name.casefold(): column for column, name in enumerate(predictions.classes)}
    column_of |= {name: column for column, name in enumerate(predictions.classes)}
    for label in left_out["label"].unique():
        if label not in column_of and label.casefold() not in column_of:  # only training rows have it
            column_of[label.casefold()] = len(names)
            names.append(label)
        if label not in column_of:
            column_of[label] = column_of[label.casefold()]
    truth = np.append(left_out["label"].map(column_of), predictions.truth).astype(np.int64)
    splits = in_commonest_case(pd.concat([left_out["split"], predictions.columns["split"]]))
    classes = replace(outcomes.classes, names=names)
    return EvaluationRows(np.ones(len(truth), np.bool_), {}, classes, truth, columns={"split": splits})


def _report(
    source: Source,
    options: ReportOptions,
    outcomes: EvaluationRows,
    candidates: list[Candidate],
    by_class: Table,
    dataset: EvaluationRows,
) -> Report:
    """Report on `outcomes`. The first candidate is confidence, and `dataset` may have training rows too."""
    # The rows are chosen already, and with --only they may be those of a split that is called train.
    columns = {role: values for role, values in outcomes.columns.items() if role != "split"}
    outcomes = replace(outcomes, columns=columns)
    best = best_candidate(candidates, options.alpha)
    metrics, tables = evaluate(outcomes, options.bins)
    tables["dataset_summary"] = groups.class_balance(dataset)
    tables["by_class"] = by_class
    tables["most_uncertain"] = performance.most_uncertain(outcomes, best.name)
    if "segment" in columns:
        tables["by_segment"] = groups.by_segment(outcomes, best.name)

    adviser = Adviser(source, options, f"these {len(outcomes):,} rows")
    missed = mostly_missed(by_class)
    with_rating = Metric(
        f"rating_spearman_{best.name}", "Rank correlation", "{:+.2f}".format, "of uncertainty with the rating"
    )
    headlines = _auroc_cards(metrics, best) + headlines_of(metrics, [*_METRICS, with_rating])
    if len(outcomes.held_out.items) == 0:
        advice = [_WITHOUT_IDS]
    else:
        tables["answer_rates"] = answer_rates(sorted(candidates, key=lambda other: other is not best))
        advice = [adviser.on_error(best)]
        headlines.insert(0, adviser.answered_card(best))
        if missed:
            advice.insert(0, _advice_on_recall(adviser, candidates[0].rows, missed[0]))
    if missed:
        meaning = f"of {in_quotes(missed[0]['class'])} is found, with no gate"
        headlines.insert(0, Headline("Recall", percent(missed[0]["recall"]), meaning))

    verdict = _verdict(outcomes, tables["performance_uncertainty_percentile_cutoff"], best)
    return Report(
        advice,
        verdict + about_missed(missed, "rows"),
        headlines,
        outcomes.remarks,
        _blocks(source, tables, outcomes, best),
        tables | {"metrics": [metrics]},
        {"dataset_summary.md": _dataset_page(source.name, tables["dataset_summary"])},
    )


def _verdict(outcomes: EvaluationRows, by_percentile: Table, best: Candidate) -> str:
    """Count the errors, and say how many rows the advised score can keep while it halves their rate."""
    n_wrong = np.count_nonzero(~outcomes.correct)
    error = n_wrong / len(outcomes)
    verdict = f"{n_wrong:,} of these {len(outcomes):,} predictions are wrong ({percent(error)})."
    cuts = [row for row in by_percentile if row["source"] == best.name and row["share_kept"] >= 0.5]
    cut = next((row for row in cuts if 1 - row["accuracy"] <= error / 2), cuts[-1])
    if cut["n"] < len(outcomes):
        n_kept_wrong = round(cut["n"] * (1 - cut["accuracy"]))
        verdict += (
            f" Of the surest {percent(cut['share_kept'])}, {n_kept_wrong:,} are "
            f"({percent(n_kept_wrong / cut['n'])}), going by {best.title}."
        )
    return verdict


def _auroc_cards(metrics: dict[str, Any], best: Candidate) -> list[Headline]:
    """Return a card for the AUROC of confidence and of any --uncertainty, the advised one first."""
    meaning = "of finding errors by {}; 0.5 is chance"
    cards = [
        Metric("auroc", "AUROC", _THREE_PLACES, meaning.format(_CONFIDENCE)),
        Metric(
            f"auroc_{MODEL_UNCERTAINTY}", "Own AUROC", _THREE_PLACES, meaning.format("its own uncertainty")
        ),
    ]
    if best.name == MODEL_UNCERTAINTY:
        cards = [
            cards[1]._replace(title="AUROC", meaning=meaning.format(best.title)),
            cards[0]._replace(title="Other AUROC"),
        ]
    return headlines_of(metrics, cards)


def _advice_on_recall(adviser: Adviser, rows: CalibrationSet, missed: dict[str, Any]) -> Advice:
    """Advise a gate that flags a missed class, given its row of the table by class."""
    source, name = adviser.source, missed["class"]
    column = list(source.classes).index(name)
    lacks_its_probability = rows.items.class_view is None or (
        source.kind == "classes" and source.details.is_one_probability and column == 0
    )
    opening = f"The model misses most of {in_quotes(name)}, and a gate on error does not mend that."
    if lacks_its_probability:
        remedy = (
            "--guarantee recall does, and needs that class's own probability: save it, and give it as --prob."
        )
        return Advice(f"To catch {in_quotes(name)}, save its probability", f"{opening} {remedy}")

    truth = rows.truth
    is_of_class = truth.classes == column if truth.flags is None else truth.flags[:, column]

    def effect(trial: Trial) -> str:
        assert trial.decisions.members is not None
        is_flagged = trial.decisions.members[:, column]
        return (
            f"{opening} Calibrated to miss at most {level(trial.alpha)}, this gate flags "
            f"{percent(is_flagged.mean())} of {adviser.things}, and so catches "
            f"{np.count_nonzero(is_flagged & is_of_class):,} of the {missed['n_true']:,}. It answers "
            f"{percent(trial.share)} of the rows, and abstains on any others."
        )

    trials = try_alphas(partial(Recall, positive=source.classes[name]), rows, adviser.options.alpha)
    return adviser.on_recall(name, trials, effect, uncertainty=None)


def _blocks(
    source: Source, tables: dict[str, Table], outcomes: EvaluationRows, best: Candidate
) -> list[Block]:
    """Lay out the page: the answer rates, the tables by class and by segment, and then the other plots."""
    by_class = BY_CLASS
    if source.kind == "multi-label":
        by_class = BY_LABEL
        tables = tables | {"dataset_summary": []}  # it counts only right and wrong rows, which is no balance
    most_missed_first = sorted(tables["by_class"], key=lambda row: (row["recall"] is None, row["recall"]))
    blocks = plotted_blocks(tables, outcomes)
    blocks[1:1] = blocks_of([by_class, BY_SEGMENT], tables | {"by_class": most_missed_first}, {})
    reading = f"By {best.title}. Look at these first. Items count from 0."
    return [*blocks, Block("The most uncertain items", reading, table=tables["most_uncertain"])]


def _dataset_page(source: str, summary: Table) -> str:
    """Write the class balance as Markdown, for all rows and for each split."""
    by_title: dict[str, Table] = {}
    for row in summary:
        if row["overall"]:
            title = "All rows"
        elif row["split"] is None:
            title = "No split"
        else:
            title = f"Split {row['split']}"
        by_title.setdefault(title, []).append({name: row[name] for name in ("label", "n", "share")})
    parts = [f"# Dataset summary: {markdown_text(source)}"]
    for title, rows in by_title.items():
        parts += [f"## {markdown_text(title)}: {sum(row['n'] for row in rows)}", markdown_table(rows)]
    return "\n\n".join(parts) + "\n"
