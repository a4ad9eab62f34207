"""Feedback by decisions: what a caller kept of the replies, read back as judged items."""

from collections.abc import Sequence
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

_MOST_CELLS = 100_000_000
_AS_RETURNED = "must be a decision as it was returned"
_OTHER_SEGMENT = "is of a segment that this version has no threshold for; spell segments as they were scored"


def judge_decisions(asked: FeedbackRequest, version: Version) -> tuple[DecisionsWithTruth, str]:
    """Read the decisions as judged items. Also give the digest of their content."""
    definition = version.usable_definition()
    orders = calibrated_orders(KINDS[definition.kind].table_fields, definition.traits)
    class_names = definition.classes.names if definition.classes else None
    with at_path("labels"):
        asked = asked.model_copy(update={"labels": in_named_order(asked.labels, [class_names, *orders])})
    judged = _judge(asked, version)
    rows = _flat(asked.decisions or [], judged.items.bundles, "decisions")
    decided = [[row.get(key) for key in ("reason", "set", "step")] for row in rows]
    return judged, digests.of_content(judged, [decided, judged.decisions.intervals])


def _judge(asked: FeedbackRequest, version: Version) -> DecisionsWithTruth:
    """The items have no scores, which losses never read."""
    definition, given = promised_by(version), asked.decisions or []
    if definition.guarantee.is_per_pixel:
        raise InputError(("decisions",), "say nothing of single pixels; send inputs")
    if definition.kind == "pixels" and asked.labels is not None:
        raise InputError(("labels",), "of pixels need inputs; with decisions, send correct")
    bundles = _bundles(given, definition)
    rows = _flat(given, bundles, "decisions")
    items = Items({"": np.zeros(len(rows))}, bundles=bundles)
    if asked.segments is not None:
        items.segments = asked.segments.of(items, "segments")
    elif definition.gate.description.segments:
        raise InputError(("segments",), "is required: this calibration has a promise for each segment")
    if asked.subjects is not None:
        items.subjects = asked.subjects.of(items, "subjects")
    decisions = Decisions.answering(len(rows))
    decisions.codes[:] = [_code(row, number) for number, row in enumerate(rows)]
    _refuse_other_versions(rows, version)
    _close_the_undecided(items, decisions, version)
    predictions = None if asked.predictions is None else _flat(asked.predictions, bundles, "predictions")
    if predictions is not None:
        check_one_per_item(len(predictions), len(rows), "predictions")
    if definition.guarantee.needs == "values":
        return DecisionsWithTruth(items, decisions, _read_values(asked, rows, items, decisions, definition))
    if one_of(asked, "labels", "correct") == "correct":
        truth = Truth.of(read_correct(asked.correct, items, are_episodes=definition.kind == "rollouts"))
    else:
        truth = Truth.of(_compare(asked.labels, predictions, decisions.answered, definition))
    if getattr(definition.guarantee, "per_class", False):
        items.object_classes = _predicted_classes(predictions, decisions.answered, items, definition)
    return DecisionsWithTruth(items, decisions, truth)


def _bundles(given: list[Any], definition: Definition) -> Bundles | None:
    if not given:
        raise InputError(("decisions",), "must not be empty")
    if (names := KINDS[definition.kind].bundles_of_items) is None:
        return None
    if definition.guarantee.needs == "values":
        raise InputError(("decisions",), f"cannot show how the {names[1]} fit the true ones; send inputs")
    if not all(isinstance(each, list) for each in given):
        raise InputError(
            ("decisions",), f"must hold a list for each {names[0]}, of its {names[1]}' decisions"
        )
    return Bundles(*names, list(map(len, given)))


def _flat(given: list[Any], bundles: Bundles | None, name: str) -> list[Any]:
    if bundles is None or not all(isinstance(each, list) for each in given):
        return given
    if list(map(len, given)) != bundles.sizes:
        raise InputError((name,), f"must have as many for each {bundles.name} as decisions does")
    return [each for part in given for each in part]


def _code(row: object, number: int) -> int:
    if not isinstance(row, dict) or (reason := row.get("reason")) not in REASONS:
        raise InputError(("decisions", number), f"{_AS_RETURNED}, with its action and reason")
    if row.get("action") != ("answer" if reason is None else "abstain"):
        raise InputError(("decisions", number), f"{_AS_RETURNED}: an answer has no reason, an abstention one")
    return REASONS.index(reason)


def _refuse_other_versions(rows: Sequence[Any], version: Version) -> None:
    """Another version's errors say nothing of this one's promise."""
    for number, row in enumerate(rows):
        if (made_by := row.get("calibration")) not in (None, version.reference):
            raise MisfitError(
                f"Decision {number} was made by {excerpt(made_by, 80)}, and not by {version.reference}. "
                "Send each version its own decisions; nothing was counted."
            )


def _close_the_undecided(items: Items, decisions: Decisions, version: Version) -> None:
    definition, every = version.usable_definition(), np.ones(len(items), np.bool_)
    reasons = np.array(REASONS, object)[decisions.codes]
    bundle_of = items.bundles.of_item if items.bundles else every.nonzero()[0]
    unknown = np.bincount(bundle_of, reasons == "uncalibrated", items.n_bundles) > 0
    if getattr(definition.guarantee, "per_class", False) and definition.guarantee.needs != "values":
        unknown[:] = False  # there it is a class that has no threshold
    if items.segments is not None:
        lacking = [definition.gate.for_segment(name) is None for name in items.segments.names]
        unknown |= np.array(lacking)[items.segments.of]
    if (odd := unknown[bundle_of] & (reasons != "uncalibrated") & (reasons != "unscorable")).any():
        raise InputError(("decisions", int(odd.argmax())), _OTHER_SEGMENT)
    if unknown.any():
        items.close(decisions, unknown.nonzero()[0], "uncalibrated")
    version.close_suspended(items, decisions)
    is_open = every if decisions.closed is None else decisions.closed[bundle_of] == 0
    if (lost := is_open & np.isin(reasons, ("suspended", "outdated", "unreadable"))).any():
        raise MisfitError(
            f"Decision {lost.argmax()} is {reasons[lost.argmax()]}, so it does not show what the gate "
            "would have done. Send inputs, or only decisions from before that."
        )


def _class_view(definition: Definition, count: int) -> ClassView | None:
    """The classes' names, with no probabilities behind them."""
    if (classes := definition.classes) is None:
        return None
    if count * classes.count > _MOST_CELLS:
        raise TooLargeError(("decisions",), f"times the classes are over {_MOST_CELLS}; send fewer at a time")
    probs = np.broadcast_to(0.0, (count, classes.count))
    return ClassView(probs, np.zeros(count, np.int64), classes.names, SORTED_COLUMNS in definition.traits)


def _read_values(
    asked: FeedbackRequest, rows: Sequence[Any], items: Items, decisions: Decisions, definition: Definition
) -> Truth:
    if asked.labels is None or asked.correct is not None:
        raise InputError(("labels",), "must hold each item's true value: this guarantee takes no correct")
    reasons, right = np.array(REASONS, object)[decisions.codes], np.ones(len(rows), np.bool_)
    may_lack = np.isin(reasons, ("unscorable", "uncalibrated", "suspended", "novel"))
    view = _class_view(definition, len(rows))
    field = "interval" if view is None else "set"
    for number, row in enumerate(rows):
        if (
            not isinstance(row.get(field), list)
            and not may_lack[number]
            and (view or reasons[number] != "empty_set")
        ):
            raise InputError(("decisions", number), f"{_AS_RETURNED}, with its {field}")
    if view is None:
        decisions.intervals = _intervals(rows, definition)
        items.targets = TargetView(decisions.intervals[..., 0], None)
        return Truth.of(right, targets=read_targets(asked.labels, items.targets))
    decisions.members = _flags([row.get("set") or [] for row in rows], view, "decisions")
    if definition.classes and definition.classes.is_multi_label:
        items.multi_label = view
        return Truth(right, right, flags=read_label_sets(asked.labels, view))
    items.classes = view
    return Truth.of(right, classes=read_classes(asked.labels, view))


def _flags(sets: Sequence[Any], view: ClassView, name: str) -> Flags:
    for number, members in enumerate(sets):
        if not isinstance(members, list) or not all(isinstance(each, str | int) for each in members):
            raise InputError((name, number), "must list classes")
    rows = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    columns = view.columns_of(each for members in sets for each in members)
    if None in columns:
        raise InputError((name, int(rows[columns.index(None)])), "has a class that the calibration lacks")
    flags = np.zeros(view.probs.shape, np.bool_)
    flags[rows, np.array(columns, np.int64)] = True
    return flags


def _intervals(rows: Sequence[Any], definition: Definition) -> Floats:
    """`[B, D, 2]`. An end is null where it is infinite or, if the row is unscorable, unknown."""
    n_outputs = int(str(definition.traits["n_outputs"]))
    if len(rows) * n_outputs > _MOST_CELLS:
        raise TooLargeError(("decisions",), f"times the outputs are over {_MOST_CELLS}; send fewer at a time")
    intervals = np.full((len(rows), n_outputs, 2), np.nan)
    for number, row in enumerate(rows):
        if row.get("interval") is not None:
            with at_path("decisions", number, "interval"):
                if (ends := decode_tensor(row["interval"])).shape not in ((2 * n_outputs,), (n_outputs, 2)):
                    raise InputError((), f"must be [low, high] for each of {n_outputs} outputs")
            ends = ends.reshape(-1, 2)
            is_unbounded = np.isnan(ends) & (row.get("reason") == "too_wide")
            intervals[number] = np.where(is_unbounded, (-np.inf, np.inf), ends)
    return intervals


def _compare(labels: Any, predictions: list[Any] | None, answered: Flags, definition: Definition) -> Flags:
    view, count = _class_view(definition, len(answered)), len(answered)
    if view is None and definition.tolerance is None:
        raise InputError(("labels",), f"cannot judge {definition.kind} by decisions alone; send correct")
    if predictions is None:
        raise InputError(("predictions",), "is required with labels; or send correct")
    if view is None:
        outputs = TargetView(np.broadcast_to(0.0, (count, int(str(definition.traits["n_outputs"])))), None)
        with at_path("predictions"):
            predicted = decode_tensor(predictions)
        if predicted.size != outputs.mean.size:
            raise InputError(("predictions",), f"must have shape {list(outputs.mean.shape)}")
        misses = np.abs(read_targets(labels, outputs) - predicted.reshape(count, -1)).max(axis=1)
        return np.asarray(rounded(misses) <= (definition.tolerance or 0))
    if definition.classes and definition.classes.is_multi_label:
        return np.asarray(
            (_flags(predictions, view, "predictions") == read_label_sets(labels, view)).all(axis=1)
        )
    flags = _flags([[] if each is None else [each] for each in predictions], view, "predictions")
    return flags[np.arange(count), read_classes(labels, view)]


def _predicted_classes(
    predictions: list[Any] | None, answered: Flags, items: Items, definition: Definition
) -> Groups:
    if predictions is None:
        raise InputError(("predictions",), "is required: this calibration has a promise for each class")
    segments, names = items.segments, []
    of_item = (
        None if segments is None else segments.of[items.bundles.of_item] if items.bundles else segments.of
    )
    for number, name in enumerate(predictions):
        with at_path("predictions", number):
            names.append(name if name is None or isinstance(name, bool) else as_identifier(name))
        segment = "" if segments is None or of_item is None else segments.names[of_item[number]]
        if answered[number] and not (
            (gate := definition.gate.for_segment(segment))
            and gate.description.certified_classes.get(names[-1])
        ):
            raise InputError(
                ("predictions", number), f"is {excerpt(repr(name))}, which this version never answers"
            )
    return Groups.named(names)
