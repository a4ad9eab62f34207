"""The operations that start, read and stop an audit, and take its labels.

An audit keeps a random share of a name's live bundles, each as a record that waits for a label. A label is
feedback for the version that decided on its bundle: it can refute a fixed gate, or move an adaptive one.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from demur.deciding.audit import labels
from demur.deciding.audit.following import AdaptiveUpdate, adaptive_update
from demur.deciding.audit.labels import LabelledBundle
from demur.deciding.audit.messages import (
    N_SHOWN,
    AuditReply,
    AuditRequest,
    LabelsReply,
    LabelsRequest,
    WaitingItem,
)
from demur.deciding.audit.records import CountedFeedback, as_text, shown
from demur.deciding.calibration.feedback import batch_of
from demur.deciding.calibration.version import Version
from demur.engine.operations.base import Resources, Task, in_the_store, operation
from demur.errors import InvalidRequestError, NoAuditError, UnknownCalibrationError
from demur.reading.cost import Cost
from demur.reading.wire.body import Document
from demur.reading.wire.fields import NAME_PATTERN, NAME_RULE
from demur.scoring.kept import Layout
from demur.scoring.kinds.table import KINDS
from demur_core.errors import InputError

_SECONDS_PER_LABEL = 1e-4


@operation(
    "start_audit",
    "PUT",
    "/calibrations/{name}/audit",
    tag="Audits",
    summary="Keep a random share of the live items for labelling. The name need have no version",
    bodies=(AuditRequest,),
    reply=AuditReply,
    changes_something=True,
)
def start_audit(resources: Resources, document: Document, name: str) -> Task:
    """Return the task that starts an audit, or changes a running one's settings."""
    request = AuditRequest.parse(document)
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise InputError(("name",), f"must be {NAME_RULE}")

    def run() -> AuditReply:
        version = _current_version(resources, name)
        if version is not None and version.kind in KINDS and not KINDS[version.kind].is_audited:
            raise InvalidRequestError(
                f"{name} is a robot's gate, and episodes are not audited. Have its monitor record them."
            )
        resources.audits.start(name, request.share, request.keep_days)
        return _described(resources, name)

    return in_the_store(run)


@operation(
    "read_audit",
    "GET",
    "/calibrations/{name}/audit",
    tag="Audits",
    summary="How many items are waiting and labelled, and some to label",
    reply=AuditReply,
    is_for_labellers=True,
)
def read_audit(resources: Resources, _: Document, name: str) -> Task:
    return in_the_store(lambda: _described(resources, name))


@operation(
    "stop_audit",
    "DELETE",
    "/calibrations/{name}/audit",
    tag="Audits",
    summary="Stop the audit, and erase its items",
    reply=None,
    status=204,
    changes_something=True,
)
def stop_audit(resources: Resources, _: Document, name: str) -> Task:
    """Return the task that stops an audit. A name that has none is refused."""

    def run() -> None:
        if not resources.audits.stop(name):
            raise NoAuditError.of(name)

    return in_the_store(run)


@operation(
    "label",
    "POST",
    "/calibrations/{name}/labels",
    tag="Audits",
    summary="Label picked items by their ids. They are feedback for the version that decided",
    bodies=(LabelsRequest,),
    reply=LabelsReply,
    changes_something=True,
    is_for_labellers=True,
)
def label(resources: Resources, document: Document, name: str) -> Task:
    """Return the task that stores labels, together with what they do to the versions that decided."""
    items = LabelsRequest.parse(document).items
    audits = resources.audits

    def run() -> LabelsReply:
        audits.read(name)  # refuses a name that has no audit
        while True:  # again if another call has labelled one of them, or counted its subject, meanwhile
            records = audits.records(name, {item.id for item in items})
            new = labels.new_labels(items, records, name, resources.runtime)
            effects, warnings = _effects_of(resources, name, new)
            packed = {bundle.record: bundle.label.packed() for bundle in new}
            if not new or audits.add_labels(name, packed, effects):
                break
        audit = audits.read(name)
        version = _current_version(resources, name)
        if version is not None:
            warnings += version.refutation()
        return LabelsReply(
            n_labelled=audit.n_labelled,
            n_waiting=audit.n_waiting,
            state=version.state if version is not None and version.is_active else "uncalibrated",
            warnings=warnings,
        )

    return Task(lambda: Cost(_SECONDS_PER_LABEL * len(items), uses_store=True), run)


def _effects_of(
    resources: Resources, name: str, labelled: Sequence[LabelledBundle]
) -> tuple[list[CountedFeedback | AdaptiveUpdate], list[str]]:
    """Work out what the labels do to each version that decided some of them. Also give the warnings."""
    by_version = defaultdict(list)
    for bundle in labelled:
        if bundle.record.version:
            by_version[bundle.record.version].append(bundle)
    effects: list[CountedFeedback | AdaptiveUpdate] = []
    warnings = []
    for number, bundles in by_version.items():
        version, _ = resources.calibrations.serving(f"{name}@{number}")
        if version.is_adaptive and not version.fault:
            effects.append(adaptive_update(version, bundles, resources.runtime))
            continue
        feedback = labels.feedback_on(version, bundles, resources.runtime)
        if feedback is None:
            continue
        definition = version.usable_definition()
        if not definition.guarantee.may_abstain_freely and labels.are_all_abstentions(bundles):
            labels.refuse_a_review_queue(bundles, resources.audits.draw_waiting(name, N_SHOWN))
        seen: set[str] = set()  # the subjects that earlier feedback has counted
        if feedback.subjects is not None:
            seen = resources.calibrations.counted_subjects(name, number, feedback.subjects.names)
        effects.append(CountedFeedback(number, batch_of(feedback, seen, definition)))
        warnings += feedback.warnings
    return effects, warnings


def _current_version(resources: Resources, name: str) -> Version | None:
    """Return the version that the bare name stands for, or None if the name has only an audit."""
    with suppress(UnknownCalibrationError):
        return resources.calibrations.stored(name)
    return None


def _described(resources: Resources, name: str) -> AuditReply:
    """Give the audit's settings and counts, and a few waiting items to label."""
    audit = resources.audits.read(name)
    layout_of = cache(Layout.read)  # most records share their form
    waiting = resources.audits.draw_to_label(audit, N_SHOWN)
    return AuditReply(
        name=name,
        share=audit.share,
        keep_days=audit.keep_days,
        started_at=as_text(audit.started_at),
        last_label_at=None if audit.last_label_at is None else as_text(audit.last_label_at),
        n_waiting=audit.n_waiting,
        n_labelled=audit.n_labelled,
        items=[WaitingItem(**shown(record, name, layout_of(record.form))) for record in waiting],
    )
