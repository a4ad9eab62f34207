"""Works out how wide a regression's intervals usually are, for `demur calibrate` to print.

A threshold alone does not say whether a gate is of use: it may be a multiple of each row's standard
deviation, or the amount by which quantiles move out. The median width is in the label's own units.
"""

from typing import Any, NamedTuple

import numpy as np

from demur.cli.files.source import Calibration
from demur.deciding.calibration.pipeline import score_for_gate
from demur.deciding.calibration.request import CalibrateRequest
from demur.engine.in_process import Engine
from demur.engine.operations.audit_reading import audit_sample
from demur.reading.wire.objects import as_document
from demur.scoring.items.scored import Items
from demur_core.arrays import Floats, Integers
from demur_core.calibration import intervals


class UsualWidths(NamedTuple):
    """Holds the median width of the intervals of the calibration's rows, with a number for each output."""

    of_all: Floats
    by_segment: dict[str, Floats]


def usual_widths(engine: Engine, body: dict[str, Any], made: Calibration) -> UsualWidths | None:
    """Measure the intervals of the gate `made` from this /calibrate body. Give None if it has none."""
    if (made["kind"], made["guarantee"]) != ("regression", "coverage"):
        return None
    items = _calibration_items(engine, body)
    assert items.targets is not None
    widths = np.full(items.targets.outputs.shape, np.nan)
    if made["threshold"] is not None:
        widths = _widths(items, np.arange(len(items)), made["threshold"])

    by_segment = {}
    rows_by_segment = items.segments.members() if items.segments else {}
    for name, rows in rows_by_segment.items():
        threshold = made["segments"][name]["threshold"]
        if threshold is None:
            continue
        if made["per_segment"]:
            widths[rows] = _widths(items, rows, threshold)
        by_segment[name] = np.median(widths[rows], axis=0)
    if np.isnan(widths).all():  # an adaptive gate may begin closed
        return None
    return UsualWidths(np.nanmedian(widths, axis=0), by_segment)


def _calibration_items(engine: Engine, body: dict[str, Any]) -> Items:
    """Measure again the rows that a body calibrates on: its own, or its audit's."""
    resources = engine.resources
    calibrating = CalibrateRequest.parse(as_document(body))
    if calibrating.from_audit:
        _, request, *_ = audit_sample(resources.audits, calibrating, resources.runtime)
    else:
        request = calibrating.parse_inputs(calibrating.kind)
    return score_for_gate(request, resources.runtime).measured.items


def _widths(items: Items, rows: Integers, threshold: float) -> Floats:
    """Return the intervals' widths, `[rows, outputs]`, under a gate that was fitted on just these rows.

    A dry run stores no gate that could be asked, so this takes the same steps as the gate does.
    """
    view = items.targets  # the regressor's outputs, with any std or quantiles
    assert view is not None
    shape = view.outputs[rows].shape
    if view.quantiles is not None:
        _, widths = intervals.moved_out(view.quantiles[rows].ravel(), threshold)
        return np.asarray(widths.reshape(shape).clip(0))
    std = None if view.std is None else view.std[rows]
    _, floor = intervals.scale_floors(std, shape[1])
    return np.full(shape, 2 * threshold * intervals.interval_scale(std, floor))
