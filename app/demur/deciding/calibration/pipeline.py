"""The one way from a request to its scores.

Serving, calibrating, feedback, checks and evaluation all take it.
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
from demur.deciding.guarantees.base import Needs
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
    request: ScoreRequest  # with the calibration's options
    measured: Measurement
    scores: Sequence[str]  # those that are to be gated; the first is the uncertainty


class InputsWithTruth(NamedTuple):
    request: ScoreRequest
    measured: Measurement
    scores: Sequence[str]
    truth: Truth
    decisive: Flags  # the items without which the kind would have been given other options


def score_for_gate(
    request: ScoreRequest,
    runtime: Runtime,
    version: Version | None = None,
    scores: Sequence[str] = (),
    replying: bool = False,
) -> GateInput:
    """Read the request as `version` would, if there is one, and score it."""
    if version is None:
        request = request.in_order_of({}, {})
    else:
        request = with_calibrations_options(request, version)
        scores = version.definition.scores if version.definition and not version.is_outdated else ()
    if version is not None and scores:
        traits = request.traits(version.reads, runtime)
        of_single_items = refuse_if_unlike(traits, version)
    needs = version.needs if version is not None and scores else GateNeeds()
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
    if version is not None and scores:
        if version.learned is not None:
            version.learned.apply(request, measured)
        stop_unlike_items(measured, traits, of_single_items, version)
        if measured.warnings:
            measured.warnings = with_advice_to_calibrate(measured.warnings, request)
    elif version is not None and measured.default_score is None:
        scores = [request.score or next(iter(measured.items.scores))]  # it is to abstain, not to refuse
    return GateInput(request, measured, scores or [request.usable_score(measured, request.score)])


def read_inputs(inputs: Document) -> ScoreRequest:
    with at_path("inputs"):
        return parse_request(inputs).with_all_fields()


def rescore_for_gate(request: ScoreRequest, runtime: Runtime, version: Version) -> GateInput:
    """For inputs that may be the very body that was scored, `calibration` included."""
    if request.calibration not in (None, version.name, version.reference):
        raise MisfitError(
            f"The inputs name a calibration other than {version.reference}. Put theirs in the path."
        )
    with at_path("inputs"):
        return score_for_gate(request.model_copy(update={"calibration": None}), runtime, version)


def judge(
    asked: LabelledInputs,
    gate_input: GateInput,
    needs: Needs,
    tolerance: float | None,
    runtime: Runtime,
    version: Version | None = None,
) -> Truth:
    """Read what the labels say of each item. `version` is the one that the items were scored for."""
    request, measured, _ = gate_input
    if isinstance(asked.labels, Truth):  # they came in batches, and each was judged as it was read
        return asked.labels
    if needs == "values" and (asked.labels is None or asked.correct is not None):
        raise InputError(("labels",), "must hold each item's true value: this guarantee takes no correct")
    if needs == "nothing" and asked.labels is None and asked.correct is None:
        return Truth.of(np.ones(len(measured.items), np.bool_))
    if one_of(asked, "labels", "correct") == "correct":
        return Truth.of(read_correct(asked.correct, measured.items))
    if request.takes_tolerance and needs != "values" and tolerance is None:
        raise InputError(("tolerance",), "is required: how far from its label is a prediction still right?")
    with at_path("labels"):
        kept = {} if version is None else version.usable_definition().traits
        labels = in_named_order(asked.labels, request.output_orders(kept))
    return request.judge(measured, labels, tolerance, runtime)


def label(asked: KindAndLabels, gate_input: GateInput, needs: Needs, runtime: Runtime) -> InputsWithTruth:
    """Judge the items and find their copies. Measure again if the kind reads options off the good ones."""
    truth = judge(asked, gate_input, needs, asked.tolerance, runtime)
    request, decisive = gate_input.request.fitted_to(truth.correct, gate_input.scores)
    if request is not gate_input.request:
        gate_input = score_for_gate(request, runtime, scores=gate_input.scores)
    items = gate_input.measured.items
    items.copies = find_copies(request, items, truth, gate_input.scores[0])
    return InputsWithTruth(*gate_input, truth, decisive)
