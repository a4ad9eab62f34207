"""The one way from a request to its scores, and from labels to the truth about its items.

Serving, calibrating, feedback, checks and evaluation all take it. So the scores that a threshold is compared
with are always made as those that it was fitted on were.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur.deciding.calibration.copies import find_copies
from demur.deciding.calibration.matching import (
    refuse_if_unlike,
    stop_unlike_items,
    with_advice_to_calibrate,
    with_calibrations_options,
)
from demur.deciding.calibration.request import KindAndLabels, LabelledInputs
from demur.deciding.calibration.version import Version
from demur.deciding.guarantees.base import TruthNeeded
from demur.errors import MisfitError
from demur.reading.wire.body import Document
from demur.reading.wire.fields import at_path, one_of
from demur.reading.wire.tensors import in_named_order
from demur.scoring.items.truth import Truth
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.features import check_features
from demur.scoring.kinds.labels import read_correct
from demur.scoring.kinds.measurement import GateNeeds, Measurement
from demur.scoring.kinds.notes import check_notes
from demur.scoring.kinds.table import parse_request
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags
from demur_core.errors import InputError


class GateInput(NamedTuple):
    """A request that has been scored, and is ready for a gate to decide or to be fitted."""

    request: ScoreRequest  # with the calibration's options
    measured: Measurement
    scores: Sequence[str]  # those that are to be gated; the first is the uncertainty


class InputsWithTruth(NamedTuple):
    """A scored request, with what its labels say of each item."""

    request: ScoreRequest
    measured: Measurement
    scores: Sequence[str]
    truth: Truth
    decisive: Flags  # the items without any one of which `fitted_to` would have chosen other options


def score_for_gate(
    request: ScoreRequest,
    runtime: Runtime,
    version: Version | None = None,
    scores: Sequence[str] = (),
    replying: bool = False,
) -> GateInput:
    """Score a request. With a `version`, use its options and scores, and hold the request to its traits.

    With none, `scores` may name those that are to be gated. `replying` says that the result is for a reply,
    so that only what the reply and the gate need is worked out.
    """
    serving = None  # the version, unless it is outdated or unreadable
    if version is None:
        request = request.in_order_of({}, {})
    else:
        request = with_calibrations_options(request, version)
        scores = ()
        if version.definition is not None and not version.is_outdated:
            serving = version
            scores = version.definition.scores
            traits = request.traits(version.reads, runtime)
            of_single_items = refuse_if_unlike(traits, version)
    needs = GateNeeds() if serving is None else serving.needs

    if request.fields is not None and needs.every_field:
        request.with_all_fields().check_size(replying)
    request.check_size(replying)
    measured = request.measure_for_reply(runtime, needs) if replying else request.measure(runtime)
    if request.segments is not None:
        measured.items.segments = request.segments.of(measured.items, "segments")
    if request.subjects is not None:
        measured.items.subjects = request.subjects.of(measured.items, "subjects")
    if request.notes is not None:
        check_notes(request.notes, measured.items)
    if request.features is not None:
        check_features(request.features, measured.items)

    if serving is not None:
        if serving.learned is not None:
            serving.learned.apply(request, measured)
        stop_unlike_items(measured, traits, of_single_items, serving)
        if measured.warnings:
            measured.warnings = with_advice_to_calibrate(measured.warnings, request)
    elif version is not None and measured.default_score is None:
        # The version is to abstain, and not to refuse, so any score will do.
        scores = [request.score or next(iter(measured.items.scores))]
    return GateInput(request, measured, scores or [request.usable_score(measured, request.score)])


def read_inputs(inputs: Document) -> ScoreRequest:
    """Parse a body's `inputs` as a request of any kind, with all of its fields asked for."""
    with at_path("inputs"):
        return parse_request(inputs).with_all_fields()


def rescore_for_gate(request: ScoreRequest, runtime: Runtime, version: Version) -> GateInput:
    """Score the inputs of feedback or of a check. They may be the very body that was served before."""
    if request.calibration not in (None, version.name, version.reference):
        raise MisfitError(
            f"The inputs name a calibration other than {version.reference}. Put theirs in the path."
        )
    with at_path("inputs"):
        return score_for_gate(request.model_copy(update={"calibration": None}), runtime, version)


def read_truth(
    body: LabelledInputs,
    gate_input: GateInput,
    needs: TruthNeeded,
    tolerance: float | None,
    runtime: Runtime,
    version: Version | None = None,
) -> Truth:
    """Read what the labels say of each item. `version` is the one that the items were scored for."""
    request, measured, _ = gate_input
    if isinstance(body.labels, Truth):  # they came in batches, which have been read already
        return body.labels
    if needs == "values" and (body.labels is None or body.correct is not None):
        raise InputError(("labels",), "must hold each item's true value: this guarantee takes no correct")
    if needs == "nothing" and body.labels is None and body.correct is None:
        return Truth.of(np.ones(len(measured.items), np.bool_))
    if one_of(body, "labels", "correct") == "correct":
        return Truth.of(read_correct(body.correct, measured.items))
    if request.takes_tolerance and needs != "values" and tolerance is None:
        raise InputError(("tolerance",), "is required: how far from its label is a prediction still right?")
    with at_path("labels"):
        kept_traits = {} if version is None else version.usable_definition().traits
        labels = in_named_order(body.labels, request.output_orders(kept_traits))
    return request.judge(measured, labels, tolerance, runtime)


def with_truth(
    body: KindAndLabels, gate_input: GateInput, needs: TruthNeeded, runtime: Runtime
) -> InputsWithTruth:
    """Add the truth to scored inputs, and find their exact copies, as a calibration needs them.

    A kind may read some options off the items that are right. The inputs are then scored again with those.
    """
    truth = read_truth(body, gate_input, needs, body.tolerance, runtime)
    request, decisive = gate_input.request.fitted_to(truth.correct, gate_input.scores)
    if request is not gate_input.request:
        gate_input = score_for_gate(request, runtime, scores=gate_input.scores)
    items = gate_input.measured.items
    items.copies = find_copies(request, items, truth, gate_input.scores[0])
    return InputsWithTruth(*gate_input, truth, decisive)
