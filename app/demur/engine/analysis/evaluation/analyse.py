"""Turns a body of POST /evaluate into its metrics and tables.

It scores and judges the inputs as a calibration would, and gathers them with the body's further columns as
`EvaluationRows`. `demur report` comes in at `evaluation_rows_of` and `evaluate`, with rows that it read from
a file.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from demur.deciding.calibration.diagnosis import below_chance
from demur.deciding.calibration.pipeline import InputsWithTruth, score_for_gate, with_truth
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.calibration.version import Version
from demur.engine.analysis.evaluation import groups, performance
from demur.engine.analysis.evaluation.back_test import as_calibrated, back_test
from demur.engine.analysis.evaluation.outcomes import MODEL_UNCERTAINTY, EvaluationRows, Table, TopLabels
from demur.engine.analysis.evaluation.request import Columns, EvaluateRequest
from demur.engine.analysis.evaluation.times import read_dates
from demur.reading.wire.fields import at_path
from demur.scoring.items.scored import Items, Ranking
from demur.scoring.items.views import Groups
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.labels import check_one_per_item
from demur.scoring.runtime import Runtime
from demur_core.arrays import Floats
from demur_core.calibration.conformal import as_written
from demur_core.checks import MAX_MAGNITUDE
from demur_core.errors import InputError


def analyse(
    body: EvaluateRequest, request: ScoreRequest, runtime: Runtime, version: Version | None = None
) -> dict[str, Any]:
    """Return the reply's fields. `request` is the body's inputs, and `version` any calibration they name."""
    if body.columns is not None:
        _check_subjects(body.columns, request)
    if version is not None:
        body = as_calibrated(body, version)
    with at_path("inputs"):
        gate_input = score_for_gate(request, runtime, version)
    items = gate_input.measured.items
    if len(items) == 0:
        raise InputError(("inputs",), "hold no item to evaluate")
    with at_path("columns"):
        columns = _read_columns(body.columns, len(items)) if body.columns else {}

    if version is None:
        labelled = with_truth(body, gate_input, "verdicts", runtime)
        gate = None
    else:
        if "subject" in columns and items.bundles is None:
            subject_of, names = pd.factorize(columns["subject"], use_na_sentinel=False)
            items.subjects = Groups(names.tolist(), subject_of)
        labelled, gate = back_test(body, gate_input, version, runtime)
    outcomes, warnings = evaluation_rows_of(labelled, columns)
    metrics, tables = evaluate(outcomes, body.bins)
    return {
        "metrics": metrics,
        "tables": tables,
        "score": labelled.scores[0],
        "warnings": labelled.measured.warnings + warnings + below_chance(labelled) + outcomes.remarks,
        "gate": gate,
    }


def _check_subjects(columns: Columns, request: ScoreRequest) -> None:
    """Refuse subjects that are given twice, and times that have no subjects."""
    if columns.subject is not None and request.subjects is not None:
        raise InputError(("columns", "subject"), "repeats subjects in the inputs; give only those")
    if columns.time is not None and columns.subject is None and request.subjects is None:
        raise InputError(("columns", "time"), "needs subject, or subjects in the inputs")


def evaluate(outcomes: EvaluationRows, bins: int) -> tuple[dict[str, Any], dict[str, Table]]:
    """Return the metrics, and every table that the rows allow, by name."""
    metrics = performance.metrics(outcomes, bins) | groups.rating_correlations(outcomes)
    return metrics, performance.tables(outcomes, bins) | groups.tables(outcomes, bins)


def evaluation_rows_of(
    labelled: InputsWithTruth, columns: dict[str, "pd.Series[Any]"]
) -> tuple[EvaluationRows, list[str]]:
    """Gather judged items and their columns as rows to evaluate. Return those, and any warnings.

    Their uncertainty is the score as a calibration would read it. Detections in crowds (true boxes that cover
    many objects) are neither right nor wrong, and are left out.
    """
    items, truth = labelled.measured.items, labelled.truth
    counted = truth.counted
    if truth.pixels is not None and not counted.all():
        raise InputError(("labels", int(counted.argmin())), "has no labelled pixel; leave that image out")

    def ranking_at(alpha: float) -> Ranking:
        return items.rank(labelled.scores[0], truth, as_written(alpha))

    def uncertainty_at(alpha: float) -> Floats:
        return ranking_at(alpha).scores[counted]

    ranking = ranking_at(CalibrateRequest.model_fields["alpha"].default)
    uncertainties = {"uncertainty": ranking.scores}
    columns = _with_groups(columns, items)
    if "uncertainty" in columns:
        uncertainties[MODEL_UNCERTAINTY] = columns.pop("uncertainty").to_numpy(np.float64)

    warnings = []
    view = items.classes
    if view is not None and np.isnan(view.probs).any():
        view = None
        warnings.append("Some items have no probabilities, so the figures that need them are null.")
    bundles = items.bundles
    if bundles is not None and not counted.all():
        if not counted.any():
            raise InputError(("inputs",), "hold no item to evaluate outside the crowds")
        warnings.append(f"{np.count_nonzero(~counted)} {bundles.items} lie in crowds, and are left out.")
        sizes = np.bincount(bundles.of_item[counted], minlength=len(bundles.sizes))
        bundles = replace(bundles, sizes=sizes.tolist())
        columns = {"id": pd.Series(np.arange(len(counted)))} | columns  # the items keep their numbers
        columns = {name: values[counted].reset_index(drop=True) for name, values in columns.items()}

    outcomes = EvaluationRows(
        correct=truth.correct[counted],
        uncertainties={source: values[counted] for source, values in uncertainties.items()},
        bundles=bundles,
        columns=columns,
        uncertainty_at=None if ranking.warm_up is None else uncertainty_at,
        copies=None if items.copies is None else items.copies[items.bundle_of_item][counted],
    )
    if view is not None:
        outcomes = replace(outcomes, classes=TopLabels.of(view), truth=truth.classes, probs=view.probs)
    return outcomes, warnings


def _with_groups(columns: dict[str, "pd.Series[Any]"], items: Items) -> dict[str, "pd.Series[Any]"]:
    """Return the columns with each item's segment and subject, where only the request has those."""
    columns = dict(columns)
    for name, grouping in (("segment", items.segments), ("subject", items.subjects)):
        if grouping is not None and name not in columns:
            group_of_item = grouping.of[items.bundle_of_item]
            columns[name] = pd.Series(np.array(grouping.names, object)[group_of_item], dtype=object)
    return columns


def _read_columns(given: Columns, n_items: int) -> dict[str, "pd.Series[Any]"]:
    """Check the body's further columns, and return those that it has. Times as text become dates."""
    columns = {name: _series(values, name, n_items) for name, values in given if values is not None}
    if "time" in columns:
        if columns["time"].isna().any():
            raise InputError(("time", int(columns["time"].isna().argmax())), "must be a number or a date")
        if not pd.api.types.is_numeric_dtype(columns["time"]):
            with at_path("time"):
                columns["time"] = read_dates(columns["time"])
    if "uncertainty" in columns and not pd.api.types.is_numeric_dtype(columns["uncertainty"]):
        raise InputError(("uncertainty",), "must be numbers")
    return columns


def _series(values: list[Any], name: str, n_items: int) -> "pd.Series[Any]":
    """Read one column as text, whole numbers or floats. A column that mixes text and numbers is refused."""
    check_one_per_item(len(values), n_items, name)
    present = [value for value in values if value is not None]
    types = set(map(type, present))
    if types == {str}:
        return pd.Series(values, dtype=object)
    are_whole = types == {int}
    too_large = 2**63 if are_whole else MAX_MAGNITUDE
    if not types <= {int, float} or any(abs(value) >= too_large for value in present):
        raise InputError((name,), "must be all text or all finite numbers, with null where there is none")
    if are_whole and len(present) == len(values):
        return pd.Series(values, dtype=np.int64)
    return pd.Series(values, dtype=np.float64)
