"""Trying a stored calibration on a folder's images, one at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from demur.deciding.calibration.pipeline import judge, score_for_gate
from demur.deciding.calibration.request import LabelledInputs
from demur.deciding.guarantees.base import Needs
from demur.engine.analysis.evaluation.back_test import as_calibrated, back_test
from demur.engine.analysis.evaluation.request import EvaluateRequest
from demur.engine.in_process import Engine
from demur.reading.wire.fields import at_path
from demur.reading.wire.objects import as_document
from demur.scoring.items.truth import Truth
from demur.scoring.kept import KeptBundle, as_request, keep


def gate_on_images(
    engine: Engine, reference: str, batches: Iterable[dict[str, Any]], tolerance: float | None
) -> dict[str, Any]:
    """Give the `gate` that /evaluate would, had all the images been sent together."""
    runtime, version = engine.resources.runtime, engine.resources.calibrations.latest(reference)
    asked = as_calibrated(EvaluateRequest(inputs={}, tolerance=tolerance), version)
    guarantee = version.usable_definition().guarantee
    needs: Needs = "values" if guarantee.needs == "values" else "verdicts"
    bundles: list[KeptBundle] = []
    truths = []
    for number, batch in enumerate(batches):
        with at_path("batches", number):
            image = LabelledInputs.parse(as_document(batch))
            gate_input = score_for_gate(image.parse_inputs("pixels"), runtime, version)
            truths.append(judge(image, gate_input, needs, asked.tolerance, runtime, version))
        bundles += keep(gate_input.request, gate_input.measured, np.arange(1), runtime)
    asked = asked.model_copy(update={"labels": Truth.joined(truths)})
    _, gate = back_test(asked, score_for_gate(as_request(bundles), runtime, version), version, runtime)
    return gate
