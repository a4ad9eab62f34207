"""Calibrating on batches that are read once, such as a generator's, where all of them would not fit in
memory.

Of each batch, only the scores and what the labels say are kept. `Engine.calibrate` then goes on as if they
had come in one request, so the batches must be alike in their options and their shapes.
"""

from typing import Any

import numpy as np

from demur.deciding.calibration.pipeline import read_truth, score_for_gate
from demur.deciding.calibration.request import CalibrateRequest, LabelledInputs, choose_guarantee
from demur.reading.wire.fields import at_path
from demur.scoring.items.traits import GateDependencies, KeptTraits, differences, to_keep
from demur.scoring.items.truth import Truth
from demur.scoring.kept import KeptBundle, as_request, keep
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.runtime import Runtime
from demur_core.errors import InputError


def read_batches(body: CalibrateRequest, runtime: Runtime) -> tuple[CalibrateRequest, ScoreRequest]:
    """Give a body and its inputs as if all the batches had been sent together."""
    assert body.batches is not None
    bundles: list[KeptBundle] = []
    truths: list[Truth] = []
    first_setting: dict[str, Any] = {}
    kept_traits: KeptTraits = {}
    for number, document in enumerate(body.batches):
        with at_path("batches", number):
            batch = LabelledInputs.parse(document)
            request = batch.parse_inputs(body.kind)
        batch_body = body.model_copy(update={"labels": batch.labels, "correct": batch.correct})
        guarantee, request = choose_guarantee(batch_body, request)
        if not request.is_audited:  # batches are kept as the audit keeps its items
            raise InputError(("batches",), f"cannot hold {request.kind_name}; send them all in inputs")

        with at_path("batches", number):
            with at_path("inputs"):
                gate_input = score_for_gate(request, runtime)
            request, measured, _ = gate_input
            setting = _setting_of(batch, request)
            traits = request.traits(GateDependencies(), runtime)
            first_setting = first_setting or setting
            _refuse_another_setting(setting, first_setting)
            for difference in differences(traits, kept_traits):
                if difference.items is None:
                    raise InputError((), f"follows batches {difference.was}, and has {difference.now}")
            truths.append(read_truth(batch_body, gate_input, guarantee.needs, body.tolerance, runtime))
        kept_traits = to_keep(traits) | dict(kept_traits)
        bundles += keep(request, measured, np.arange(measured.items.n_bundles), runtime)
        # The next batch is made before the loop would let go of this one.
        del document, batch, batch_body, request, gate_input, measured
    if not bundles:
        raise InputError(("batches",), "is empty. A generator can be read only once")

    truth = Truth.joined(truths)
    truth_fields: dict[str, Any] = {}
    if first_setting["labels"]:
        truth_fields["labels"] = truth
    elif first_setting["correct"]:
        truth_fields["correct"] = truth.correct.tolist()
    return body.model_copy(update=truth_fields), as_request(bundles)


def _setting_of(batch: LabelledInputs, request: ScoreRequest) -> dict[str, Any]:
    """Give what all batches must share: their options, and which fields they have."""
    options = {name: getattr(request, name) for name in (*request.kept_options, "context")}
    groups = {name: getattr(request, name) is not None for name in ("segments", "subjects")}
    truth = {name: getattr(batch, name) is not None for name in ("labels", "correct")}
    return {"kind": request.kind_name, **options, **groups, **truth, "features": request.n_features()}


def _refuse_another_setting(setting: dict[str, Any], first: dict[str, Any]) -> None:
    for name, value in setting.items():
        if value != first[name]:
            raise InputError((), f"differs from the first batch in {name}; give them all the same")
