"""Feedback by decisions: what a caller kept of the replies, read back as decided items with their truth.

The caller need not keep the inputs. The reasons, sets and intervals that were returned are enough for most
guarantees' losses, with the labels. Whatever could not have come from this version is refused, since it would
count against the wrong promise.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from demur.deciding.calibration import digests
from demur.deciding.calibration.definition import Definition
from demur.deciding.calibration.feedback import FeedbackRequest, promised_by
from demur.deciding.calibration.version import Version
from demur.errors import MisfitError, excerpt
from demur.reading.wire.fields import as_identifier, at_path, one_of
from demur.reading.wire.tensors import decode_tensor, in_named_order
from demur.scoring.items.decisions import REASONS, Decisions
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.items.views import SORTED_COLUMNS, Bundles, ClassView, Groups, TargetView
from demur.scoring.kinds.columns import calibrated_orders
from demur.scoring.kinds.labels import (
    check_one_per_item,
    read_classes,
    read_correct,
    read_label_sets,
    read_targets,
)
from demur.scoring.kinds.table import KINDS
from demur_core.arrays import Flags, Floats
from demur_core.errors import InputError, TooLargeError
from demur_core.rounding import rounded

_MOST_CELLS = 100_000_000  # decisions times classes, or times outputs
_AS_RETURNED = "must be a decision as it was returned"
_OTHER_SEGMENT = "is of a segment that this version has no threshold for; spell segments as they were scored"


def judge_decisions(body: FeedbackRequest, version: Version) -> tuple[DecisionsWithTruth, str]:
    """Read the decisions and their labels. Also return the digest of their content."""
    definition = version.usable_definition()
    orders = calibrated_orders(KINDS[definition.kind].table_fields, definition.traits)
    class_names = definition.classes.names if definition.classes else None
    with at_path("labels"):
        body = body.model_copy(update={"labels": in_named_order(body.labels, [class_names, *orders])})
    decided = _read_decided_items(body, version)
    rows = _flattened(body.decisions or [], decided.items.bundles, "decisions")
    outputs = [[row.get("reason"), row.get("set"), row.get("step")] for row in rows]
    return decided, digests.of_content(decided, [outputs, decided.decisions.intervals])


def _read_decided_items(body: FeedbackRequest, version: Version) -> DecisionsWithTruth:
    """Rebuild the items, their decisions and their truth. They have no scores, which losses never read."""
    definition = promised_by(version)
    if definition.guarantee.is_per_pixel:
        raise InputError(("decisions",), "say nothing of single pixels; send inputs")
    if KINDS[definition.kind].labels_need_inputs and body.labels is not None:
        raise InputError(("labels",), f"of {definition.kind} need inputs; with decisions, send correct")

    given = body.decisions or []
    bundles = _read_bundles(given, definition)
    rows = _flattened(given, bundles, "decisions")
    items = Items({"": np.zeros(len(rows))}, bundles=bundles)
    if body.segments is not None:
        items.segments = body.segments.of(items, "segments")
    elif definition.gate.description.segments:
        raise InputError(("segments",), "is required: this calibration has a promise for each segment")
    if body.subjects is not None:
        items.subjects = body.subjects.of(items, "subjects")

    decisions = Decisions.answering(len(rows))
    decisions.codes[:] = [_reason_code(row, number) for number, row in enumerate(rows)]
    _refuse_other_versions(rows, version)
    _close_the_undecided(items, decisions, version)

    predictions = None
    if body.predictions is not None:
        predictions = _flattened(body.predictions, bundles, "predictions")
        check_one_per_item(len(predictions), len(rows), "predictions")
    if definition.guarantee.needs == "values":
        return DecisionsWithTruth(items, decisions, _read_values(body, rows, items, decisions, definition))
    if one_of(body, "labels", "correct") == "correct":
        correct = read_correct(body.correct, items, are_episodes=definition.kind == "rollouts")
    else:
        correct = _match_labels(body.labels, predictions, len(rows), definition)
    if definition.guarantee.is_per_class:
        items.object_classes = _predicted_classes(predictions, decisions.answered, items, definition)
    return DecisionsWithTruth(items, decisions, Truth.of(correct))


def _read_bundles(given: list[Any], definition: Definition) -> Bundles | None:
    """Read how many decisions each image or response has. Return None for a kind of single items."""
    if not given:
        raise InputError(("decisions",), "must not be empty")
    nouns = KINDS[definition.kind].bundles_of_items
    if nouns is None:
        return None
    bundle, its_items = nouns
    if definition.guarantee.needs == "values":
        raise InputError(("decisions",), f"cannot show how the {its_items} fit the true ones; send inputs")
    if not all(isinstance(entry, list) for entry in given):
        raise InputError(("decisions",), f"must hold a list for each {bundle}, of its {its_items}' decisions")
    return Bundles(bundle, its_items, list(map(len, given)))


def _flattened(given: list[Any], bundles: Bundles | None, name: str) -> list[Any]:
    """Return an entry for each item, from a field that may have a list for each bundle."""
    if bundles is None or not all(isinstance(entry, list) for entry in given):
        return given
    if list(map(len, given)) != bundles.sizes:
        raise InputError((name,), f"must have as many for each {bundles.name} as decisions does")
    return list(chain.from_iterable(given))


def _reason_code(row: object, number: int) -> int:
    """Check a returned decision, and give its reason as `Decisions` keeps it."""
    if not isinstance(row, dict) or (reason := row.get("reason")) not in REASONS:
        raise InputError(("decisions", number), f"{_AS_RETURNED}, with its action and reason")
    if row.get("action") != ("answer" if reason is None else "abstain"):
        raise InputError(("decisions", number), f"{_AS_RETURNED}: an answer has no reason, an abstention one")
    return REASONS.index(reason)


def _refuse_other_versions(rows: Sequence[Any], version: Version) -> None:
    """Refuse decisions that another version made, whose errors say nothing of this one's promise."""
    for number, row in enumerate(rows):
        made_by = row.get("calibration")
        if made_by not in (None, version.reference):
            raise MisfitError(
                f"Decision {number} was made by {excerpt(made_by, 80)}, and not by {version.reference}. "
                "Send each version its own decisions; nothing was counted."
            )


def _close_the_undecided(items: Items, decisions: Decisions, version: Version) -> None:
    """Mark the bundles that no gate decided, so that they do not count. Refuse any that cannot be told."""
    definition = version.usable_definition()
    guarantee = definition.guarantee
    reasons = np.array(REASONS, object)[decisions.codes]
    bundle_of = items.bundle_of_item

    has_no_gate = np.bincount(bundle_of, reasons == "uncalibrated", items.n_bundles) > 0
    if guarantee.is_per_class and guarantee.needs != "values":
        has_no_gate[:] = False  # there the reason means a class that has no threshold
    if items.segments is not None:
        segment_has_none = [definition.gate.for_segment(name) is None for name in items.segments.names]
        has_no_gate |= np.array(segment_has_none)[items.segments.of]
    came_from_a_gate = (reasons != "uncalibrated") & (reasons != "unscorable")
    is_misplaced = has_no_gate[bundle_of] & came_from_a_gate
    if is_misplaced.any():
        raise InputError(("decisions", int(is_misplaced.argmax())), _OTHER_SEGMENT)
    if has_no_gate.any():
        items.close(decisions, np.flatnonzero(has_no_gate), "uncalibrated")
    version.close_suspended(items, decisions)

    hides_the_gate = np.isin(reasons, ("suspended", "outdated", "unreadable"))
    if decisions.closed is not None:
        hides_the_gate &= decisions.closed[bundle_of] == 0
    if hides_the_gate.any():
        first = hides_the_gate.argmax()
        raise MisfitError(
            f"Decision {first} is {reasons[first]}, so it does not show what the gate "
            "would have done. Send inputs, or only decisions from before that."
        )


def _class_view(definition: Definition, count: int) -> ClassView | None:
    """Give label readers the classes' names, with zeros for probabilities. None if it has no classes."""
    classes = definition.classes
    if classes is None:
        return None
    if count * classes.count > _MOST_CELLS:
        raise TooLargeError(("decisions",), f"times the classes are over {_MOST_CELLS}; send fewer at a time")
    probs = np.broadcast_to(0.0, (count, classes.count))
    return ClassView(probs, np.zeros(count, np.int64), classes.names, SORTED_COLUMNS in definition.traits)


def _read_values(
    body: FeedbackRequest, rows: Sequence[Any], items: Items, decisions: Decisions, definition: Definition
) -> Truth:
    """Read the true classes or targets, and put the returned sets or intervals into `decisions`."""
    if body.labels is None or body.correct is not None:
        raise InputError(("labels",), "must hold each item's true value: this guarantee takes no correct")
    view = _class_view(definition, len(rows))
    field = "interval" if view is None else "set"
    reasons = np.array(REASONS, object)[decisions.codes]
    may_lack_it = np.isin(reasons, ("unscorable", "uncalibrated", "suspended", "novel"))
    if view is None:
        may_lack_it |= reasons == "empty_set"  # an interval whose ends crossed
    for number, row in enumerate(rows):
        if not isinstance(row.get(field), list) and not may_lack_it[number]:
            raise InputError(("decisions", number), f"{_AS_RETURNED}, with its {field}")

    right = np.ones(len(rows), np.bool_)  # these guarantees read only the true values
    if view is None:
        decisions.intervals = _intervals(rows, definition)
        items.targets = TargetView(decisions.intervals[..., 0], None)
        return Truth.of(right, targets=read_targets(body.labels, items.targets))
    decisions.members = _class_flags([row.get("set") or [] for row in rows], view, "decisions")
    if definition.classes and definition.classes.is_multi_label:
        items.multi_label = view
        return Truth(right, right, flags=read_label_sets(body.labels, view))
    items.classes = view
    return Truth.of(right, classes=read_classes(body.labels, view))


def _class_flags(sets: Sequence[Any], view: ClassView, name: str) -> Flags:
    """Turn a list of classes for each item into `[B, C]` flags. `name` is their field, for errors."""
    for number, members in enumerate(sets):
        if not isinstance(members, list) or not all(isinstance(entry, str | int) for entry in members):
            raise InputError((name, number), "must list classes")
    rows = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    columns = view.columns_of(chain.from_iterable(sets))
    if None in columns:
        raise InputError((name, int(rows[columns.index(None)])), "has a class that the calibration lacks")
    flags = np.zeros(view.probs.shape, np.bool_)
    flags[rows, np.array(columns, np.int64)] = True
    return flags


def _n_outputs(definition: Definition) -> int:
    return int(str(definition.traits["n_outputs"]))


def _intervals(rows: Sequence[Any], definition: Definition) -> Floats:
    """Read the returned intervals as `[B, D, 2]`, for B decisions and D outputs.

    A null end was infinite if the interval was too wide, and is otherwise unknown.
    """
    n_outputs = _n_outputs(definition)
    if len(rows) * n_outputs > _MOST_CELLS:
        raise TooLargeError(("decisions",), f"times the outputs are over {_MOST_CELLS}; send fewer at a time")
    intervals = np.full((len(rows), n_outputs, 2), np.nan)
    for number, row in enumerate(rows):
        if row.get("interval") is None:
            continue
        with at_path("decisions", number, "interval"):
            ends = decode_tensor(row["interval"])
            if ends.shape not in ((2 * n_outputs,), (n_outputs, 2)):
                raise InputError((), f"must be [low, high] for each of {n_outputs} outputs")
        ends = ends.reshape(-1, 2)
        is_unbounded = np.isnan(ends) & (row.get("reason") == "too_wide")
        intervals[number] = np.where(is_unbounded, (-np.inf, np.inf), ends)
    return intervals


def _match_labels(labels: Any, predictions: list[Any] | None, count: int, definition: Definition) -> Flags:
    """Flag the predictions that match their labels or, for a regression, lie within the tolerance."""
    view = _class_view(definition, count)
    if view is None and definition.tolerance is None:
        raise InputError(("labels",), f"cannot judge {definition.kind} by decisions alone; send correct")
    if predictions is None:
        raise InputError(("predictions",), "is required with labels; or send correct")
    if view is None:
        outputs = TargetView(np.broadcast_to(0.0, (count, _n_outputs(definition))), None)
        with at_path("predictions"):
            predicted = decode_tensor(predictions)
        if predicted.size != outputs.mean.size:
            raise InputError(("predictions",), f"must have shape {list(outputs.mean.shape)}")
        misses = np.abs(read_targets(labels, outputs) - predicted.reshape(count, -1)).max(axis=1)
        return np.asarray(rounded(misses) <= (definition.tolerance or 0))
    if definition.classes and definition.classes.is_multi_label:
        agree = _class_flags(predictions, view, "predictions") == read_label_sets(labels, view)
        return np.asarray(agree.all(axis=1))
    as_sets = [[] if prediction is None else [prediction] for prediction in predictions]
    is_predicted = _class_flags(as_sets, view, "predictions")
    return is_predicted[np.arange(count), read_classes(labels, view)]


def _predicted_classes(
    predictions: list[Any] | None, answered: Flags, items: Items, definition: Definition
) -> Groups:
    """Group the items by their predicted class. Refuse an answer in a class that has no threshold."""
    if predictions is None:
        raise InputError(("predictions",), "is required: this calibration has a promise for each class")
    segment_of_item = [""] * len(items)
    if items.segments is not None:
        places = items.segments.of[items.bundle_of_item]
        segment_of_item = [items.segments.names[place] for place in places.tolist()]
    names = []
    for number, prediction in enumerate(predictions):
        name = prediction
        if prediction is not None and not isinstance(prediction, bool):
            with at_path("predictions", number):
                name = as_identifier(prediction)
        names.append(name)
        gate = definition.gate.for_segment(segment_of_item[number])
        is_certified = gate is not None and gate.description.certified_classes.get(name)
        if answered[number] and not is_certified:
            raise InputError(
                ("predictions", number), f"is {excerpt(repr(prediction))}, which this version never answers"
            )
    return Groups.named(names)
