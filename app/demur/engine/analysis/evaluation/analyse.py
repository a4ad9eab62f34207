"""From a body of POST /evaluate to its figures and tables."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from demur.deciding.calibration.diagnosis import below_chance
from demur.deciding.calibration.pipeline import InputsWithTruth, label, score_for_gate
from demur.deciding.calibration.request import CalibrateRequest
from demur.deciding.calibration.version import Version
from demur.engine.analysis.evaluation import groups, performance
from demur.engine.analysis.evaluation.back_test import as_calibrated, back_test
from demur.engine.analysis.evaluation.outcomes import OWN_UNCERTAINTY, EvaluationRows, Table, TopLabels
from demur.engine.analysis.evaluation.request import Columns, EvaluateRequest
from demur.engine.analysis.evaluation.times import read_dates
from demur.reading.wire.fields import at_path
from demur.scoring.items.views import Groups
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.labels import check_one_per_item
from demur.scoring.runtime import Runtime
from demur_core.arrays import Floats
from demur_core.calibration.conformal import as_written
from demur_core.checks import MAX_MAGNITUDE
from demur_core.errors import InputError


def analyse(
    asked: EvaluateRequest, request: ScoreRequest, runtime: Runtime, version: Version | None = None
) -> dict[str, Any]:
    if asked.columns is not None:
        _check_subjects(asked.columns, request)
    if version is not None:
        asked = as_calibrated(asked, version)
    with at_path("inputs"):
        gate_input = score_for_gate(request, runtime, version)
    if len(gate_input.measured.items) == 0:
        raise InputError(("inputs",), "hold no item to evaluate")
    items = gate_input.measured.items
    with at_path("columns"):
        columns = _read_columns(asked.columns, len(items)) if asked.columns else {}
    if version is None:
        labelled, gate = label(asked, gate_input, "verdicts", runtime), None
    else:
        if "subject" in columns and items.bundles is None:
            subject_of, names = pd.factorize(columns["subject"], use_na_sentinel=False)
            items.subjects = Groups(names.tolist(), subject_of)
        labelled, gate = back_test(asked, gate_input, version, runtime)
    outcomes, warnings = outcomes_of(labelled, columns)
    metrics, tables = evaluate(outcomes, asked.bins)
    warnings = labelled.measured.warnings + warnings + below_chance(labelled) + outcomes.remarks
    return {
        "metrics": metrics,
        "tables": tables,
        "score": labelled.scores[0],
        "warnings": warnings,
        "gate": gate,
    }


def _check_subjects(columns: Columns, request: ScoreRequest) -> None:
    if columns.subject is not None and request.subjects is not None:
        raise InputError(("columns", "subject"), "repeats subjects in the inputs; give only those")
    if columns.time is not None and columns.subject is None and request.subjects is None:
        raise InputError(("columns", "time"), "needs subject, or subjects in the inputs")


def evaluate(outcomes: EvaluationRows, bins: int) -> tuple[dict[str, Any], dict[str, Table]]:
    metrics = performance.metrics(outcomes, bins) | groups.rating_correlations(outcomes)
    return metrics, performance.tables(outcomes, bins) | groups.tables(outcomes, bins)


def outcomes_of(
    labelled: InputsWithTruth, columns: dict[str, "pd.Series[Any]"]
) -> tuple[EvaluationRows, list[str]]:
    """With the uncertainty as a calibration would read it. Also gives warnings."""
    items, truth, score, warnings = labelled.measured.items, labelled.truth, labelled.scores[0], []
    counted, bundles, view = truth.counted, items.bundles, items.classes

    def uncertainty_at(alpha: float) -> Floats:
        return items.rank(score, truth, as_written(alpha)).scores[counted]

    ranking = items.rank(score, truth, as_written(CalibrateRequest.model_fields["alpha"].default))
    uncertainties, columns = {"uncertainty": ranking.scores}, dict(columns)
    for name, named in (("segment", items.segments), ("subject", items.subjects)):
        if named is not None and name not in columns:
            of_item = named.of[items.bundle_of_item]
            columns[name] = pd.Series(np.array(named.names, object)[of_item], dtype=object)
    if "uncertainty" in columns:
        uncertainties[OWN_UNCERTAINTY] = columns.pop("uncertainty").to_numpy(np.float64)
    if view is not None and np.isnan(view.probs).any():
        view = None
        warnings.append("Some items have no probabilities, so the figures that need them are null.")
    if truth.pixels is not None and not counted.all():
        raise InputError(("labels", int(counted.argmin())), "has no labelled pixel; leave that image out")
    if bundles is not None and not counted.all():
        if not counted.any():
            raise InputError(("inputs",), "hold no item to evaluate outside the crowds")
        warnings.append(f"{np.count_nonzero(~counted)} {bundles.items} lie in crowds, and are left out.")
        bundles = replace(
            bundles, sizes=np.bincount(bundles.of_item[counted], None, len(bundles.sizes)).tolist()
        )
        columns = {"id": pd.Series(np.arange(len(counted)))} | columns  # the items keep their numbers
        columns = {name: values[counted].reset_index(drop=True) for name, values in columns.items()}
    outcomes = EvaluationRows(
        truth.correct[counted],
        {source: values[counted] for source, values in uncertainties.items()},
        view and TopLabels.of(view),
        truth.classes if view else None,
        bundles,
        columns,
        view.probs if view else None,
        None if ranking.warm_up is None else uncertainty_at,
        None if items.copies is None else items.copies[items.bundle_of_item][counted],
    )
    return outcomes, warnings


def _read_columns(given: Columns, n_items: int) -> dict[str, "pd.Series[Any]"]:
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
    check_one_per_item(len(values), n_items, name)
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return pd.Series(values, dtype=object)
    largest = 2**63 if types == {int} else MAX_MAGNITUDE
    if not types <= {int, float} or any(value is not None and abs(value) >= largest for value in values):
        raise InputError((name,), "must be all text or all finite numbers, with null where there is none")
    return pd.Series(values, dtype=np.int64 if types == {int} and None not in values else np.float64)
