"""From a /calibrate body to the definition that is stored."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from demur.deciding.calibration import adaptive, diagnosis, learning, performance
from demur.deciding.calibration.copies import remark_on_copies
from demur.deciding.calibration.definition import Classes, Definition, Figures, SegmentFigures, pack
from demur.deciding.calibration.fitting import fit_gate
from demur.deciding.calibration.learning import generator_for
from demur.deciding.calibration.matching import with_advice_to_calibrate
from demur.deciding.calibration.pipeline import GateInput, InputsWithTruth, judge, label, score_for_gate
from demur.deciding.calibration.request import CalibrateRequest, choose_guarantee
from demur.deciding.calibration.version import reads_of
from demur.deciding.gates.base import Gate
from demur.deciding.gates.table import AnyGate
from demur.deciding.guarantees.base import CalibrationSet, Guarantee, percent
from demur.deciding.guarantees.conformal import Conformal
from demur.deciding.guarantees.table import AnyGuarantee
from demur.deciding.learned.fitted import Learned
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

_MOST_KEPT_SCORES = 1_000_000
_AUTO = "auto"


class Made(NamedTuple):
    definition: Definition
    arrays: bytes  # the calibration items' scores and outcomes, packed for the store
    fitted: bytes | None  # and what was learned
    trackers: dict[str, Tracker]  # the state with which an adaptive gate begins


def calibrate(
    asked: CalibrateRequest, request: ScoreRequest, runtime: Runtime, on_inputs: Sequence[str] = ()
) -> Made:
    """Fit a gate, and give all that is to be stored of it. `on_inputs` are remarks for its reply."""
    guarantee, request = choose_guarantee(asked, request)
    named = [asked.score] if isinstance(asked.score, str) else list(dict.fromkeys(asked.score or ()))
    with at_path("inputs"):
        gate_input = score_for_gate(
            request, runtime, scores=named or ([LEARNED] if request.score == LEARNED else ())
        )
    learning.check(asked, guarantee, gate_input.measured.items, gate_input.scores)
    if named == [_AUTO]:
        gate_input = gate_input._replace(
            scores=[request.score or _best_score(asked, gate_input, guarantee, runtime)]
        )
    if asked.adaptive:
        adaptive.check(asked, guarantee, gate_input.measured.items, gate_input.scores)
    _check(asked, gate_input, guarantee)
    labelled = label(asked, gate_input, guarantee.needs, runtime)
    request, measured, _, truth, _ = labelled
    items, judges = measured.items, guarantee.needs != "values"
    guarantee.check_labels(truth)
    if (taught := learning.learn(asked, guarantee, labelled)) is not None:
        taught.learned.apply(request, measured)

    def traits_for(scores: Sequence[str], learned: Learned | None) -> Traits:
        reads = reads_of(scores, guarantee, learned)
        reads = reads._replace(predictions=asked.labels is not None, true_classes=truth.object_classes())
        with at_path("inputs"):
            return request.traits(reads, runtime) | (measured.traits(reads) if measured.traits else {})

    gated = labelled.scores if judges or items.bundles else ()  # sets and intervals read no named score
    rows = _as_they_would_be_served(labelled, traits_for(gated, taught.learned if taught else None))
    certifying = rows if taught is None else rows.take(taught.certifying)
    try:
        gate, warnings, remarks = fit_gate(
            guarantee, certifying, asked.per_segment, asked.novelty, asked.adaptive
        )
    except NotEnoughEvidenceError as error:
        causes = [
            *diagnosis.likely_causes(labelled, asked.labels, judges),
            *remark_on_copies(items),
            error.message,
        ]
        if taught is not None:
            draws = items.countings[-1]
            aside = draws.size - draws.count_among(taught.certifying)
            causes.append(f"(Of all {draws.size}, {aside} were set aside to learn from.)")
        raise NotEnoughEvidenceError(Message.of_sentences(causes)) from None

    learned = taught.learned.for_scores(gate.description.scores) if taught else None
    judged, figures, by_segment = _how_it_does(asked, guarantee, gate, rows, taught)
    scores = list(gate.description.scores or labelled.scores)
    if taught is not None:
        remarks += taught.remarks
    elif request.features is not None:
        remarks.append('Nothing reads the features. Ask for score: "learned", or for novelty.')
    silent = [] if figures.answer_rate else ["None of the calibration items would be answered."]
    if asked.adaptive:  # labels may change that, so its replies are not to repeat it
        silent, remarks = [], remarks + silent
    else:
        remarks = remark_on_copies(items) + remarks
    noticed = with_advice_to_calibrate(measured.warnings, request)  # later replies repeat these
    definition = Definition(
        format=3,
        kind=request.kind_name,
        scoring_revision=request.scoring_revision,
        options=request.model_dump(mode="json", include=set(request.kept_options)),
        traits=to_keep(traits_for(gate.description.scores, learned)),
        context=request.context,
        tolerance=asked.tolerance,
        guarantee=cast(AnyGuarantee, guarantee),
        scores=scores,
        gate=cast(AnyGate, gate),
        figures=figures,
        statement=statement_of(guarantee, gate, items, asked),
        by_subject=items.subjects is not None,
        warnings=noticed + diagnosis.doubts(labelled, judges) + warnings + silent,
        on_violation=asked.on_violation,
        segments=by_segment or None,
        classes=_classes(items),
        true_classes=truth.object_classes() or None,
        remarks=[
            *on_inputs,
            *remarks,
            *performance.hidden_failures(guarantee, gate, judged, asked.adaptive),
        ],
        learned=learned.parts() if learned else None,
        longest=items.longest(),
    )
    fitted = pack(arrays) if learned and (arrays := learned.arrays()) else None
    trackers = adaptive.first_trackers(guarantee, gate, certifying) if asked.adaptive else {}
    arrays_kept = _kept_arrays(_as_new_items_would_score(rows, taught), gate, scores)
    return Made(definition, arrays_kept, fitted, trackers)


def _as_they_would_be_served(labelled: InputsWithTruth, traits: Traits) -> CalibrationSet:
    """Count, against the promise, the items that their traits would stop if they were new."""
    items = labelled.measured.items
    with at_path("inputs"):
        for unlike in require_right_values(traits):
            items = items.without_scores_of(unlike)
    outliers = []
    if any(isinstance(trait, Range) for trait in traits.values()):
        outliers = find_outliers(traits, items.countings[-1].of_bundle)
    return CalibrationSet(items, labelled.truth, labelled.scores, labelled.decisive, outliers)


def _best_score(
    asked: CalibrateRequest, gate_input: GateInput, guarantee: Guarantee, runtime: Runtime
) -> str:
    request, measured, _ = gate_input
    if isinstance(measured.items, Episodes):
        truth = judge(asked, gate_input, guarantee.needs, asked.tolerance, runtime)
        if learning.is_best(asked, guarantee, measured.items, truth):
            return LEARNED
    with at_path("inputs"):
        return request.usable_score(measured, request.auto_score(measured))


def _how_it_does(
    asked: CalibrateRequest,
    guarantee: Guarantee,
    gate: Gate,
    rows: CalibrationSet,
    taught: learning.Learning | None,
) -> tuple[DecisionsWithTruth, Figures, dict[str, SegmentFigures]]:
    def fit(labelled: CalibrationSet, novelty: float | None = None) -> Gate:
        return fit_gate(guarantee, labelled, asked.per_segment, novelty).gate

    judged = performance.judge(rows, gate, taught, lambda labelled: fit(labelled, asked.novelty))
    figures = performance.beside_the_clock(performance.figures(guarantee, judged), judged, rows, fit)
    by_segment = performance.figures_by_segment(guarantee, gate, judged)
    if taught is not None:
        figures, by_segment = performance.in_the_whole_mix(figures, by_segment, judged, rows, gate)
    return judged, figures, by_segment


def _as_new_items_would_score(rows: CalibrationSet, taught: learning.Learning | None) -> CalibrationSet:
    """A fair sample of what the shift check will see. Failures that were fitted on stand in for new ones."""
    if taught is None or taught.learned.score is None:
        return rows
    if taught.lesson is None:
        return rows.take(taught.certifying)
    failures = generator_for(rows.items, rows.truth).permutation(np.flatnonzero(rows.truth.wrong))
    count = math.ceil(len(failures) * len(taught.certifying) / rows.truth.correct.sum())
    return rows.take(np.union1d(taught.certifying, failures[:count]))


def _check(asked: CalibrateRequest, gate_input: GateInput, guarantee: Guarantee) -> None:
    request, measured, scores = gate_input
    if request.score is not None and list(scores) != [request.score]:
        raise InputError(("inputs", "score"), "differs from score; give only that one")
    own = [score for score in scores if score != LEARNED]
    for score in own:
        try:
            request.usable_score(measured, score)
        except InputError as error:
            raise InputError(error.path, f"{error.problem}, or {_AUTO} or {LEARNED}") from None
    if len(measured.items) == 0:
        raise NotEnoughEvidenceError("The inputs hold no item to calibrate on.")
    if not asked.per_segment and request.segments is None:
        raise InputError(("per_segment",), "applies only to inputs with segments; leave it out")
    guarantee.check(measured.items, scores)
    judges = guarantee.needs != "values"
    if asked.tolerance is not None and (not request.takes_tolerance or asked.labels is None):
        raise InputError(("tolerance",), "applies only to the labels of regression and pixels; leave it out")
    if asked.tolerance is not None and not judges:
        raise InputError(
            ("tolerance",),
            "has no use under coverage, regression's default; leave it out, or send guarantee error",
        )
    for score in own if judges else ():
        if np.isnan(measured.items.scores[score]).all():
            noticed = "".join(f" ({warning.rstrip('.')})" for warning in measured.warnings[:1])
            raise InputError(
                ("score",), f"{excerpt(score)} is null for every item{noticed}; send {request.scores_need}"
            )


def _classes(items: Items) -> Classes | None:
    if (view := items.class_view) is None:
        return None
    names = None if view.names is None else list(view.names)
    return Classes(count=view.probs.shape[1], names=names, is_multi_label=items.classes is None)


def _kept_arrays(rows: CalibrationSet, gate: Gate, scores: Sequence[str]) -> bytes:
    """For checks, plots and chances, which a large random sample serves as well as the whole."""
    items, truth = rows.items, rows.truth
    if (share := _MOST_KEPT_SCORES / (len(items) * len(scores))) < 1:
        n_kept = math.ceil(share * items.n_bundles)
        bundles = np.sort(generator_for(items, rows.truth).choice(items.n_bundles, n_kept, replace=False))
        items, truth = items.take(bundles), truth.take(items.rows_of(bundles), bundles)
    arrays = {
        "scores": np.stack(
            [items.final_scores(score, gate.description.warm_ups.get(score)) for score in scores]
        ),
        "correct": truth.correct,
    }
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


def statement_of(guarantee: Guarantee, gate: Gate, items: Items, asked: CalibrateRequest) -> str:
    """Put the guarantee's own sentence together with what segments and novelty change in it."""
    if asked.adaptive:
        promise = adaptive.promise(guarantee, items, asked.tolerance)
    else:
        promise = guarantee.statement(items, asked.tolerance)
    if gate.description.segments and guarantee.promises:
        # This comes first: read as a claim on all the answers, the promise would be false more often.
        promise = f"For each segment by itself, {promise[0].lower()}{promise[1:]}"
    if "dice_doubt" in items.scores and asked.tolerance is not None and guarantee.needs == "verdicts":
        promise += " An image is off by 1 less its Dice, averaged over the classes in it or its label."
    sentences = [promise]
    if isinstance(guarantee, Conformal) and not asked.adaptive:
        sentences.append("That rate is an average over calibration sets; at_most bounds this one's.")
    if asked.novelty is not None and guarantee.ranks_good_items:
        sentences.append("Being stopped as novel counts as an alarm.")
    elif asked.novelty is not None:
        sentences.append(
            f"This is for the items that are not novel; about {percent(asked.novelty)} of usual ones are."
        )
    if gate.description.segments and not guarantee.promises:
        sentences.append("Each segment is calibrated by itself in this way.")
    elif items.segments is not None and not gate.description.segments:
        sentences.append("This is for the whole mix of segments, and not for each.")
    return " ".join(sentences)
