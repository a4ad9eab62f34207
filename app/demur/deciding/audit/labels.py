"""Labels by id: reading each against its record, and making them feedback for the version that decided.

An audit keeps a *record* of each *bundle* that it picks: an image, a response, or a single item. A label for
one is either `correct` (whether it was right) or `label` (the truth). It is checked and stored once, and can
never be changed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from demur.deciding.audit.messages import LabelledItem
from demur.deciding.audit.records import Label, Record
from demur.deciding.calibration.feedback import Feedback, FeedbackRequest, judge_inputs, vet
from demur.deciding.calibration.version import Version
from demur.errors import InvalidRequestError, MisfitError, excerpt
from demur.reading.wire.tensors import decode_tensor, is_encoded
from demur.scoring.items.decisions_with_truth import DecisionsWithTruth
from demur.scoring.items.scored import Items
from demur.scoring.items.truth import Truth
from demur.scoring.kept import KeptBundle, Layout, as_request
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.labels import read_correct
from demur.scoring.kinds.table import KINDS
from demur.scoring.runtime import Runtime
from demur_core import checks
from demur_core.calibration.monitoring import REFUTES
from demur_core.errors import InputError


class LabelledBundle(NamedTuple):
    """A record, the scored bundle that it holds, and its label."""

    record: Record
    bundle: KeptBundle
    label: Label

    @classmethod
    def stored(cls, record: Record) -> "LabelledBundle":
        """Open a record that has its label."""
        label = record.given_label()
        assert label is not None
        return cls(record, record.content().bundle, label)


def new_labels(
    items: Sequence[LabelledItem], records: Mapping[str, Record], name: str, runtime: Runtime
) -> list[LabelledBundle]:
    """Give the labels that their records lack, in the order sent. A faulty one refuses them all."""
    given = []
    alike = defaultdict(list)  # the numbers of those that can be checked as one request
    for number, item in enumerate(items):
        record = records.get(item.id)
        if record is None:
            problem = f"{excerpt(item.id)!r} is not in the audit of {name}; it may have expired"
            raise InputError(("items", number, "id"), problem)
        label = Label("label", item.label) if item.correct is None else Label("correct", item.correct)
        given.append(LabelledBundle(record, record.content().bundle, label))
        alike[record.form, label.field].append(number)
    for numbers in alike.values():
        values = _checked_values(given, numbers, runtime)
        for number, value in zip(numbers, values, strict=True):
            record, bundle, label = given[number]
            given[number] = LabelledBundle(record, bundle, Label(label.field, value))
    return _not_yet_stored(given)


def _not_yet_stored(given: Sequence[LabelledBundle]) -> list[LabelledBundle]:
    """Leave out the labels that repeat an earlier one. Refuse any that contradicts one."""
    new: dict[str, LabelledBundle] = {}
    for labelled in given:
        audit_id = labelled.record.id
        earlier = new[audit_id].label if audit_id in new else labelled.record.given_label()
        if earlier is None:
            new[audit_id] = labelled
        elif earlier != labelled.label:
            raise MisfitError(
                f"{audit_id} is already labelled, with {earlier.field} {excerpt(repr(earlier.value), 80)}, "
                "and a label cannot be changed. Leave it out; nothing was stored."
            )
    return list(new.values())


def _checked_values(given: Sequence[LabelledBundle], numbers: list[int], runtime: Runtime) -> list[Any]:
    """Check the labels of like bundles together. If that fails, halve them until the faulty one is found."""
    try:
        return _in_one_spelling([given[number] for number in numbers], runtime)
    except InputError as error:
        if len(numbers) == 1:
            record, _, label = given[numbers[0]]
            within_the_label = error.path[2:]  # after the field, and the place in the list of one
            path = ("items", numbers[0], label.field, *within_the_label)
            raise type(error)(path, f"{error.problem} (id {record.id})") from None
    half = len(numbers) // 2
    return _checked_values(given, numbers[:half], runtime) + _checked_values(given, numbers[half:], runtime)


def _in_one_spelling(alike: Sequence[LabelledBundle], runtime: Runtime) -> list[Any]:
    """Give plain values, spelt so that labels which mean the same are equal and can stand in one list."""
    request = as_request([labelled.bundle for labelled in alike])
    measured = request.measure(runtime)
    if alike[0].label.field == "correct":
        flags = [_flag_for_each_item(labelled, measured.items) for labelled in alike]
        return _by_bundle(read_correct(flags, measured.items).tolist(), measured.items)
    values = [_plain(labelled.label.value) for labelled in alike]
    truth = request.judge(measured, values, None, runtime)
    return _standard_spelling(truth, measured.items) or values


def _flag_for_each_item(given: LabelledBundle, items: Items) -> Any:
    """Let one flag stand for an image or a response, unless it leaves open which items are wrong."""
    value = _plain(given.label.value)
    size = len(given.bundle.predictions)
    if items.bundles is None or isinstance(value, list):
        return value
    if not isinstance(value, int | float):
        raise InputError((), "must be true or false, or a list of them")
    if size > 1 and not checks.flags(np.array([value]), "correct")[0]:
        raise InputError(
            (), f"must say which of its {size} {items.bundles.items} are right, as a list of flags"
        )
    return [value] * size


def _by_bundle(of_items: list[Any], items: Items) -> list[Any]:
    """Split the items' values into a list for each image or response, where there are such."""
    if items.bundles is None:
        return of_items
    ends = np.cumsum([0, *items.bundles.sizes]).tolist()
    return [of_items[start:end] for start, end in pairwise(ends)]


def _standard_spelling(truth: Truth, items: Items) -> list[Any] | None:
    """Write true classes and values as Demur would. Give None for other labels."""
    if items.classes is not None and truth.classes is not None:
        return items.classes.named(truth.classes)
    if items.multi_label is not None and truth.flags is not None:
        if items.multi_label.order_is_guessed:
            return [items.multi_label.named(np.flatnonzero(row)) for row in truth.flags]
        return list(truth.flags.tolist())
    if truth.targets is not None:
        targets = truth.targets[:, 0] if truth.targets.shape[1] == 1 else truth.targets
        return list(targets.tolist())
    return None


def _plain(value: Any) -> Any:
    """Turn the tensors in a label into lists, so that it can be stored and compared."""
    if is_encoded(value):
        return decode_tensor(value).tolist()
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InputError((), "holds a whole number of over 64 bits; send it as text")
    return value


def as_inputs(labelled_bundles: Sequence[LabelledBundle]) -> ScoreRequest:
    """Make one request of the bundles. Where only some have a subject, each of the others is its own."""
    bundles = [labelled.bundle for labelled in labelled_bundles]
    if any(bundle.subject is not None for bundle in bundles):
        bundles = [
            labelled.bundle._replace(subject=labelled.bundle.subject or labelled.record.id)
            for labelled in labelled_bundles
        ]
    return as_request(bundles)


def as_truth(
    labelled_bundles: Sequence[LabelledBundle], tolerance: float | None, runtime: Runtime
) -> dict[str, Any]:
    """Return the `labels` and `correct` of a body that holds these bundles.

    If only some have their true value, those are judged by it, and all are given as `correct`.
    """
    values = [labelled.label.value for labelled in labelled_bundles]
    with_truth = [
        number for number, labelled in enumerate(labelled_bundles) if labelled.label.field == "label"
    ]
    if len(with_truth) == len(labelled_bundles):
        return {"labels": values, "correct": None}
    if with_truth:
        request = as_request([labelled_bundles[number].bundle for number in with_truth])
        if request.takes_tolerance and tolerance is None:
            raise InputError(("tolerance",), "is required: some items have true values, and others correct")
        measured = request.measure(runtime)
        truth = request.judge(measured, [values[number] for number in with_truth], tolerance, runtime)
        for number, flags in zip(with_truth, _by_bundle(truth.correct.tolist(), measured.items), strict=True):
            values[number] = flags
    return {"labels": None, "correct": values}


def feedback_on(
    version: Version, labelled_bundles: Sequence[LabelledBundle], runtime: Runtime
) -> Feedback | None:
    """Make feedback of the labels on what a version decided. Give None if none of them bears on a promise."""
    definition = version.definition
    if definition is None or version.fault or not definition.guarantee.promises:
        return None
    if definition.guarantee.is_per_pixel:  # the audit keeps no pixels
        return None
    labelled_bundles = with_usable_labels(labelled_bundles, version)
    if definition.by_subject:
        labelled_bundles = [labelled for labelled in labelled_bundles if labelled.bundle.subject is not None]
    if not labelled_bundles:
        return None
    body, decided, content = judge_bundles(version, labelled_bundles, runtime)
    return vet(body, decided, content, version)


def judge_bundles(
    version: Version, labelled_bundles: Sequence[LabelledBundle], runtime: Runtime
) -> tuple[FeedbackRequest, DecisionsWithTruth, str]:
    """Take the bundles as a batch of feedback. Return its body, its decided items, and their digest."""
    batch_id = " ".join(["audit", *sorted(labelled.record.id for labelled in labelled_bundles)])
    truth = as_truth(labelled_bundles, version.usable_definition().tolerance, runtime)
    body = FeedbackRequest.model_construct(id=batch_id, inputs={}, random=True, **truth)
    decided, content = judge_inputs(body, as_inputs(labelled_bundles), version, runtime)
    return body, decided, content


def field_needed_by(version: Version) -> str | None:
    """Say whether the version's items must get `label` or `correct`. Give None if either will do."""
    definition = version.definition
    if definition is None or version.fault or not definition.guarantee.promises:
        return None
    if KINDS[definition.kind].labels_need_inputs:  # which the audit does not keep
        return "correct"
    if definition.guarantee.needs == "values":
        return "label"
    if KINDS[definition.kind].takes_tolerance and definition.tolerance is None:
        return "correct"
    return None


def with_implied_classes(labelled_bundles: Sequence[LabelledBundle]) -> list[LabelledBundle]:
    """Turn each verdict on an item of two classes into its true class: the prediction, or else the other."""
    layout_of = cache(Layout.read)
    converted = []
    for labelled in labelled_bundles:
        layout = layout_of(labelled.bundle.form)
        has_two_classes = list(layout.shapes.get("probs", ())) == [2] and not layout.shapes["predicted"]
        if labelled.label.field == "correct" and has_two_classes:
            classes = list(layout.class_names or (0, 1))
            predicted = labelled.bundle.predictions[0]
            if predicted in classes:  # an unscorable item has no prediction
                place = classes.index(predicted)
                true_place = place if labelled.label.value else 1 - place
                labelled = labelled._replace(label=Label("label", classes[true_place]))
        converted.append(labelled)
    return converted


def with_usable_labels(
    labelled_bundles: Sequence[LabelledBundle], version: Version
) -> Sequence[LabelledBundle]:
    """Return the bundles with the labels that the version needs. Refuse any that cannot check its promise."""
    needed = field_needed_by(version)
    if needed is None:
        return labelled_bundles
    why = f"{version.reference} has no tolerance by which to judge a true value"
    if needed == "label":
        why = f"the promise of {version.reference} is about the true value"
        labelled_bundles = with_implied_classes(labelled_bundles)
    for record, _, label in labelled_bundles:
        if label.field != needed:
            raise InvalidRequestError(f"{record.id} needs {needed}, since {why}. Nothing was stored.")
    return labelled_bundles


def are_all_abstentions(labelled_bundles: Sequence[LabelledBundle]) -> bool:
    return not any(_has_an_answer(labelled.record) for labelled in labelled_bundles)


def refuse_a_review_queue(abstentions: Sequence[LabelledBundle], waiting: Sequence[Record]) -> None:
    """Refuse labels that are all on abstentions, if a random sample of the waiting items would hardly be.

    They likely come from a queue of held-back items, and so say nothing of the rest. "Hardly" is a chance
    under 1 / `REFUTES`, the same at which feedback may wrongly refute a promise.
    """
    # The 1 allows for abstentions even where none of the waiting items is one.
    share = 1 - sum(map(_has_an_answer, waiting)) / (len(waiting) + 1)
    if share ** len(abstentions) < 1 / REFUTES:
        raise InvalidRequestError(
            f"All {len(abstentions)} of these are abstentions, where about {share:.0%} of the waiting items "
            "are. That could refute a promise that holds, so nothing was stored. Label items as the audit "
            "lists them, whatever their decision."
        )


def _has_an_answer(record: Record) -> bool:
    return any("reason" not in decision for decision in record.content().decisions)
