"""Tries a stored calibration on a folder's images, for `demur calibrations back-test`.

The images may not fit in memory together. So each is scored and judged by itself, and only what an audit
would keep of it is held for the figures of the whole.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from demur.deciding.calibration.pipeline import read_truth, score_for_gate
from demur.deciding.calibration.request import LabelledInputs
from demur.deciding.guarantees.base import TruthNeeded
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
    """Return the `gate` that /evaluate would, had all the images been sent together.

    `reference` names the calibration, and each of the `batches` is one image's `{inputs, labels}`.
    """
    runtime = engine.resources.runtime
    version = engine.resources.calibrations.latest(reference)
    request = as_calibrated(EvaluateRequest(inputs={}, tolerance=tolerance), version)
    guarantee = version.usable_definition().guarantee
    needs: TruthNeeded = "values" if guarantee.needs == "values" else "verdicts"
    kept: list[KeptBundle] = []
    truths = []
    for number, batch in enumerate(batches):
        with at_path("batches", number):
            image = LabelledInputs.parse(as_document(batch))
            gate_input = score_for_gate(image.parse_inputs("pixels"), runtime, version)
            truths.append(read_truth(image, gate_input, needs, request.tolerance, runtime, version))
        kept += keep(gate_input.request, gate_input.measured, np.arange(1), runtime)
    request = request.model_copy(update={"labels": Truth.joined(truths)})
    _, gate = back_test(request, score_for_gate(as_request(kept), runtime, version), version, runtime)
    return gate
