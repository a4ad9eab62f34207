"""From a `/calibrate` body to all that is stored of a new version.

`calibrate` scores the inputs, reads their labels, and learns a score or a reference for novelty if that is
asked for. It fits the gate on the items that nothing was learned from, measures how it does, and writes the
version's `Definition`. Stored with that are the *traits* of the inputs, such as their number of classes,
which later requests must share.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from demur.deciding.calibration import adaptive, diagnosis, learning, performance
from demur.deciding.calibration.copies import remark_on_copies
from demur.deciding.calibration.definition import Classes, Definition, Figures, SegmentFigures, pack
from demur.deciding.calibration.fitting import fit_gate
from demur.deciding.calibration.learning import Training, generator_for
from demur.deciding.calibration.matching import with_advice_to_calibrate
from demur.deciding.calibration.pipeline import (
    GateInput,
    InputsWithTruth,
    read_truth,
    score_for_gate,
    with_truth,
)
from demur.deciding.calibration.request import CalibrateRequest, choose_guarantee
from demur.deciding.calibration.version import dependencies_of
from demur.deciding.gates.base import Gate
from demur.deciding.gates.table import AnyGate
from demur.deciding.guarantees.base import CalibrationSet, Guarantee, percent
from demur.deciding.guarantees.conformal import Conformal
from demur.deciding.guarantees.table import AnyGuarantee
from demur.deciding.learned.fitted import LearnedModels
from demur.errors import Message, excerpt
from demur.reading.wire.fields import at_path
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.episodes import Episodes
from demur.scoring.items.scored import LEARNED, Items
from demur.scoring.items.traits import Range, Traits, find_outliers, require_right_values, to_keep
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.runtime import Runtime
from demur_core.calibration.adaptive import Tracker
from demur_core.errors import InputError, NotEnoughEvidenceError

_MOST_KEPT_SCORES = 1_000_000  # of a larger calibration, a random sample is stored
_NONE_ANSWERED = "None of the calibration items would be answered."
_AUTO = "auto"


class NewVersion(NamedTuple):
    """All that is to be stored of a new version."""

    definition: Definition
    arrays: bytes  # the calibration items' scores and outcomes, packed for the store
    fitted: bytes | None  # and what was learned
    trackers: dict[str, Tracker]  # the state with which an adaptive gate begins


def calibrate(
    body: CalibrateRequest, request: ScoreRequest, runtime: Runtime, on_inputs: Sequence[str] = ()
) -> NewVersion:
    """Fit a gate, and give all that is to be stored of it. `on_inputs` are remarks for its reply."""
    guarantee, request = choose_guarantee(body, request)
    inputs = _score_and_read_labels(body, request, guarantee, runtime)
    request, measured, _, truth, _ = inputs
    items = measured.items
    uses_verdicts = guarantee.needs != "values"  # its promise is about items that are right or wrong

    training = learning.learn(body, guarantee, inputs)
    learned = None
    if training is not None:
        learned = training.learned
        learned.apply(request, measured)

    # Sets and intervals read no named score.
    candidates = inputs.scores if uses_verdicts or items.bundles else ()
    candidates_traits = _traits(body, inputs, guarantee, candidates, learned, runtime)
    every_item = _as_they_would_be_served(inputs, candidates_traits)
    certifying = every_item if training is None else every_item.take(training.certifying)
    try:
        gate, gate_warnings, remarks = fit_gate(
            guarantee, certifying, body.per_segment, body.novelty, body.adaptive
        )
    except NotEnoughEvidenceError as error:
        raise _with_likely_causes(error, body, inputs, uses_verdicts, training) from None
    if learned is not None:
        learned = learned.for_scores(gate.description.scores)
    held_out, figures, by_segment = _measure_gate(body, guarantee, gate, every_item, training)

    # Every reply that the gate decides repeats the warnings. Only this call's reply has the remarks.
    warnings = with_advice_to_calibrate(measured.warnings, request)
    warnings += diagnosis.doubts(inputs, uses_verdicts)
    warnings += gate_warnings
    if training is not None:
        remarks += training.remarks
    elif request.features is not None:
        remarks.append('Nothing reads the features. Ask for score: "learned", or for novelty.')
    if not body.adaptive:
        remarks = remark_on_copies(items) + remarks
    if not figures.answer_rate and body.adaptive:  # labels may change that
        remarks.append(_NONE_ANSWERED)
    elif not figures.answer_rate:
        warnings.append(_NONE_ANSWERED)
    remarks += performance.hidden_failures(guarantee, gate, held_out, body.adaptive)

    scores = list(gate.description.scores or inputs.scores)
    traits = _traits(body, inputs, guarantee, gate.description.scores, learned, runtime)
    definition = Definition(
        format=3,
        kind=request.kind_name,
        scoring_revision=request.scoring_revision,
        options=request.model_dump(mode="json", include=set(request.kept_options)),
        traits=to_keep(traits),
        context=request.context,
        tolerance=body.tolerance,
        guarantee=cast(AnyGuarantee, guarantee),
        scores=scores,
        gate=cast(AnyGate, gate),
        figures=figures,
        statement=_statement(body, request, guarantee, gate, items),
        by_subject=items.subjects is not None,
        warnings=warnings,
        on_violation=body.on_violation,
        segments=by_segment or None,
        classes=_classes(items),
        true_classes=truth.object_classes() or None,
        remarks=[*on_inputs, *remarks],
        learned=learned.parts() if learned else None,
        longest=items.longest(),
    )
    learned_arrays = learned.arrays() if learned else {}
    return NewVersion(
        definition=definition,
        arrays=_kept_arrays(_as_new_items_would_score(every_item, training), gate, scores),
        fitted=pack(learned_arrays) if learned_arrays else None,
        trackers=adaptive.first_trackers(guarantee, gate, certifying) if body.adaptive else {},
    )


def _score_and_read_labels(
    body: CalibrateRequest, request: ScoreRequest, guarantee: Guarantee, runtime: Runtime
) -> InputsWithTruth:
    """Score the inputs, settle which scores the gate may read, check the options, and read the labels."""
    named = body.named_scores
    if not named and request.score == LEARNED:
        named = [LEARNED]
    with at_path("inputs"):
        gate_input = score_for_gate(request, runtime, scores=named)
    learning.check(body, guarantee, gate_input.measured.items, gate_input.scores)
    if named == [_AUTO]:
        best = request.score or _best_score(body, gate_input, guarantee, runtime)
        gate_input = gate_input._replace(scores=[best])
    if body.adaptive:
        adaptive.check(body, guarantee, gate_input.measured.items, gate_input.scores)
    _check_options(body, gate_input, guarantee)
    inputs = with_truth(body, gate_input, guarantee.needs, runtime)
    guarantee.check_labels(inputs.truth)
    return inputs


def _traits(
    body: CalibrateRequest,
    inputs: InputsWithTruth,
    guarantee: Guarantee,
    scores: Sequence[str],
    learned: LearnedModels | None,
    runtime: Runtime,
) -> Traits:
    """Report those traits of the inputs that matter to a gate on these scores."""
    reads = dependencies_of(scores, guarantee, learned)
    reads = reads._replace(predictions=body.labels is not None, true_classes=inputs.truth.object_classes())
    with at_path("inputs"):
        traits = inputs.request.traits(reads, runtime)
        if inputs.measured.traits:
            traits = traits | inputs.measured.traits(reads)
    return traits


def _with_likely_causes(
    error: NotEnoughEvidenceError,
    body: CalibrateRequest,
    inputs: InputsWithTruth,
    uses_verdicts: bool,
    training: Training | None,
) -> NotEnoughEvidenceError:
    """Add to a guarantee's refusal whatever in the inputs may explain it."""
    items = inputs.measured.items
    causes = [
        *diagnosis.likely_causes(inputs, body.labels, uses_verdicts),
        *remark_on_copies(items),
        error.message,
    ]
    if training is not None:
        draws = items.countings[-1]
        n_set_aside = draws.size - draws.count_among(training.certifying)
        causes.append(f"(Of all {draws.size}, {n_set_aside} were set aside to learn from.)")
    return NotEnoughEvidenceError(Message.of_sentences(causes))


def _as_they_would_be_served(inputs: InputsWithTruth, traits: Traits) -> CalibrationSet:
    """Make the set to fit on, with the items marked whose traits would stop them if they were new."""
    items = inputs.measured.items
    with at_path("inputs"):
        for unlike in require_right_values(traits):
            items = items.without_scores_of(unlike)
    outliers = []
    if any(isinstance(trait, Range) for trait in traits.values()):
        outliers = find_outliers(traits, items.countings[-1].of_bundle)
    return CalibrationSet(items, inputs.truth, inputs.scores, inputs.decisive, outliers)


def _best_score(body: CalibrateRequest, gate_input: GateInput, guarantee: Guarantee, runtime: Runtime) -> str:
    """Choose the score that `auto` stands for."""
    request, measured, _ = gate_input
    if isinstance(measured.items, Episodes):
        truth = read_truth(body, gate_input, guarantee.needs, body.tolerance, runtime)
        if learning.is_best(body, guarantee, measured.items, truth):
            return LEARNED
    with at_path("inputs"):
        return request.usable_score(measured, request.auto_score(measured))


def _measure_gate(
    body: CalibrateRequest,
    guarantee: Guarantee,
    gate: Gate,
    every_item: CalibrationSet,
    training: Training | None,
) -> tuple[DecisionsWithTruth, Figures, dict[str, SegmentFigures]]:
    """Return the gate's decisions on held-out items, its figures, and each segment's figures."""

    def fit_again(calibration_set: CalibrationSet) -> Gate:
        return fit_gate(guarantee, calibration_set, body.per_segment, body.novelty).gate

    def fit_time_limit(calibration_set: CalibrationSet) -> Gate:
        return fit_gate(guarantee, calibration_set, body.per_segment).gate

    held_out = performance.decide_held_out(every_item, gate, training, fit_again)
    figures = performance.figures(guarantee, held_out)
    figures = performance.with_episode_figures(figures, held_out, every_item, fit_time_limit)
    by_segment = performance.figures_by_segment(guarantee, gate, held_out)
    if training is not None:
        figures, by_segment = performance.for_all_items(figures, by_segment, held_out, every_item, gate)
    return held_out, figures, by_segment


def _as_new_items_would_score(every_item: CalibrationSet, training: Training | None) -> CalibrationSet:
    """Choose the items whose scores are stored, as a fair sample of what a check for a shift will see.

    A score flatters the items that it was learned from, so those are left out. Where that would be all the
    failures, some of them stand in for new ones, at their true share.
    """
    if training is None or training.learned.score is None:
        return every_item
    if training.training_set is None:
        return every_item.take(training.certifying)
    truth = every_item.truth
    failures = generator_for(every_item.items, truth).permutation(np.flatnonzero(truth.wrong))
    n_failures = math.ceil(len(failures) * len(training.certifying) / truth.correct.sum())
    return every_item.take(np.union1d(training.certifying, failures[:n_failures]))


def _check_options(body: CalibrateRequest, gate_input: GateInput, guarantee: Guarantee) -> None:
    """Refuse scores and options that do not fit these inputs or this guarantee."""
    request, measured, scores = gate_input
    if request.score is not None and list(scores) != [request.score]:
        raise InputError(("inputs", "score"), "differs from score; give only that one")
    measured_scores = [score for score in scores if score != LEARNED]
    for score in measured_scores:
        try:
            request.usable_score(measured, score)
        except InputError as error:
            raise InputError(error.path, f"{error.problem}, or {_AUTO} or {LEARNED}") from None
    if len(measured.items) == 0:
        raise NotEnoughEvidenceError("The inputs hold no item to calibrate on.")
    if not body.per_segment and request.segments is None:
        raise InputError(("per_segment",), "applies only to inputs with segments; leave it out")
    guarantee.check(measured.items, scores)
    uses_verdicts = guarantee.needs != "values"
    if body.tolerance is not None and (not request.takes_tolerance or body.labels is None):
        raise InputError(("tolerance",), "applies only to the labels of regression and pixels; leave it out")
    if body.tolerance is not None and not uses_verdicts:
        raise InputError(
            ("tolerance",),
            "has no use under coverage, regression's default; leave it out, or send guarantee error",
        )
    if not uses_verdicts:
        return
    for score in measured_scores:
        if np.isnan(measured.items.scores[score]).all():
            cause = f" ({measured.warnings[0].rstrip('.')})" if measured.warnings else ""
            raise InputError(
                ("score",), f"{excerpt(score)} is null for every item{cause}; send {request.scores_need}"
            )


def _classes(items: Items) -> Classes | None:
    if (view := items.class_view) is None:
        return None
    names = None if view.names is None else list(view.names)
    return Classes(count=view.probs.shape[1], names=names, is_multi_label=items.classes is None)


def _kept_arrays(calibration_set: CalibrationSet, gate: Gate, scores: Sequence[str]) -> bytes:
    """Pack the items' scores and outcomes for the store.

    They are for checks, plots and chances, which a large random sample serves as well as the whole.
    """
    items = calibration_set.items
    truth = calibration_set.truth
    share = _MOST_KEPT_SCORES / (len(items) * len(scores))
    if share < 1:
        n_kept = math.ceil(share * items.n_bundles)
        bundles = np.sort(generator_for(items, truth).choice(items.n_bundles, n_kept, replace=False))
        truth = truth.take(items.rows_of(bundles), bundles)
        items = items.take(bundles)
    columns = [items.final_scores(score, gate.description.warm_ups.get(score)) for score in scores]
    arrays = {"scores": np.stack(columns), "correct": truth.correct}
    if not truth.counted.all():
        arrays["counted"] = truth.counted
    if items.segments is not None and gate.description.segments:
        # Each item's place among the sorted names of the segments that have a gate, or -1.
        place_of = {name: place for place, name in enumerate(sorted(gate.description.segments))}
        places = np.array([place_of.get(name, -1) for name in items.segments.names], np.int32)
        arrays["segments"] = places[items.segments.of[items.bundle_of_item]]
    if items.bundles is not None:
        arrays["unit_sizes"] = np.array(items.bundles.sizes)
    if items.subjects is not None:
        arrays["subjects"] = items.draws.of_bundle  # numbers, and not the names
    return pack(arrays)


def _statement(
    body: CalibrateRequest, request: ScoreRequest, guarantee: Guarantee, gate: Gate, items: Items
) -> str:
    """Write the promise in plain words: the guarantee's sentence, and what the options change in it."""
    if body.adaptive:
        promise = adaptive.promise(guarantee, items, body.tolerance)
    else:
        promise = guarantee.statement(items, body.tolerance)
    if gate.description.segments and guarantee.promises:
        # This comes first: read as a claim on all the answers, the promise would be false more often.
        promise = f"For each segment by itself, {promise[0].lower()}{promise[1:]}"
    sentences = [promise]
    if request.tolerance_note and body.tolerance is not None and guarantee.needs == "verdicts":
        sentences.append(request.tolerance_note)
    if isinstance(guarantee, Conformal) and not body.adaptive:
        sentences.append(
            "That rate is an average over calibration sets; at_most bounds the rate of this one."
        )
    if body.novelty is not None and guarantee.ranks_good_items:
        sentences.append("Being stopped as novel counts as an alarm.")
    elif body.novelty is not None:
        sentences.append(
            f"This is for the items that are not novel; about {percent(body.novelty)} of usual ones are."
        )
    if gate.description.segments and not guarantee.promises:
        sentences.append("Each segment is calibrated by itself in this way.")
    elif items.segments is not None and not gate.description.segments:
        sentences.append("This is for the whole mix of segments, and not for each.")
    return " ".join(sentences)
