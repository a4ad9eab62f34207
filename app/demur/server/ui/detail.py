"""Gathers what a calibration's own page shows, for `templates/calibration.html`.

The page is about one version. It has its condition, its live decisions, the feedback on it, its scores and
its segments, and lists the name's other versions. `adaptive.py` adds what only an adaptive gate has, whose
threshold follows labels. Any other gate is *fixed*.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from demur.deciding.calibration.adaptive import WHOLE, gate_at
from demur.deciding.calibration.definition import Definition, SegmentFigures
from demur.deciding.calibration.shift import LastCheck
from demur.deciding.calibration.version import NoVersion, Version
from demur.deciding.calibration.watch import refutes_at
from demur.errors import StoreUnavailableError
from demur.scoring.items.decisions import REASONS
from demur.scoring.kinds.table import KINDS
from demur.server.live.counts import Key, Snapshot, Usage
from demur.server.ui.adaptive import adaptive_detail
from demur.server.ui.condition import (
    FEEDBACK_UNKNOWN,
    STILL_ANSWERING,
    UNCALIBRATED,
    UNCHECKED,
    Badge,
    Condition,
    badge_for,
    condition_of,
    samples_of,
)
from demur.server.ui.listing import labelling_by_name, pinned_in_trouble
from demur.server.ui.paging import SEGMENTS_TO_A_PAGE, Paging
from demur.server.ui.plot import Figure
from demur.server.ui.rates import Rates
from demur.server.ui.score_plots import score_figures
from demur.server.ui.support import Sample
from demur.server.ui.terms import REASONS_EXPLAINED, Terms
from demur.server.ui.thresholds import Threshold, quantity_of, thresholds_of
from demur.server.ui.time_plots import decisions_plot, feedback_plot
from demur.store import overview, versions
from demur.store.adaptive_states import read_positions
from demur.store.audits import Audits
from demur.store.calibrations import Calibrations
from demur.store.feedback import read_check
from demur.store.overview import FeedbackSeen
from demur.store.pacing import with_rests

_VERSIONS_TO_A_PAGE = 20


class ReasonRow(NamedTuple):
    """Counts the decisions that had one reason or, under None, the answers."""

    reason: str | None
    explanation: str
    recent: int  # in the last hour
    total: int


class SegmentRow(NamedTuple):
    """Holds what the table of segments says of one segment of a fixed gate."""

    name: str
    badge: Badge
    thresholds: list[Threshold]  # none if it has no gate
    figures: SegmentFigures  # from calibrating
    sample: Sample | None  # its feedback, if it can have any


class VersionRow(NamedTuple):
    """Holds what the table of versions says of one."""

    number: int
    created_at: str
    definition: Definition | None
    condition: Condition
    n_recent: int  # its decisions in the last hour


class _FromTheStore(NamedTuple):
    """Holds what the page needs and a worker does not keep in memory."""

    listed: list[overview.Listed]  # a page of the name's versions
    paging: Paging
    feedback: dict[Key, FeedbackSeen | None]
    last_check: LastCheck | None
    arrays: bytes | None  # the calibration's scores


def detail(
    calibrations: Calibrations, audits: Audits, live: Snapshot, reference: str, query: Mapping[str, str]
) -> dict[str, Any]:
    """Return the template's variables. In the query, `versions` and `segments` number those tables' pages."""
    version = _find(calibrations, reference)
    key = (version.name, version.number)
    stored = _read_store(calibrations, version, query.get("versions"))
    feedback = stored.feedback.get(key)
    condition = condition_of(version, feedback, calibrations.cache.audit_shares)
    usage = live.of(key)
    variables: dict[str, Any] = {
        "version": version,
        "active": _active_version(calibrations, version.name),
        "condition": condition,
        "pinned": pinned_in_trouble(calibrations, live).get(version.name, []),
        "rates": Rates.of(version, live.last_hour().get(key)),
        "decisions_plot": decisions_plot(live, usage),
        "reasons": _reason_rows(usage),
        "unknown_segments": live.unknown_segments.get(key, []),
        "labelling": labelling_by_name(audits).get(version.name),
        "last_check": stored.last_check,
        "versions": list(_version_rows(calibrations, version, condition, stored, live)),
        "version_paging": stored.paging,
    }
    definition = version.definition
    if definition is None:
        return variables

    variables["terms"] = Terms.of(definition.guarantee)
    variables["quantity"] = quantity_of(definition)
    variables["figures"] = _score_figures(version, definition, stored.arrays)
    if not definition.gate.description.segments:
        variables["thresholds"] = thresholds_of(definition, definition.gate)
    if version.is_adaptive:
        return variables | adaptive_detail(calibrations, version, definition, query)
    return variables | _fixed_detail(version, definition, feedback, query)


def _fixed_detail(
    version: Version, definition: Definition, feedback: FeedbackSeen | None, query: Mapping[str, str]
) -> dict[str, Any]:
    """Return the variables that only a fixed gate has: those of its feedback, and of its segments."""
    samples = {}
    if feedback is not None and not version.is_outdated:
        samples = samples_of(version, feedback)
    names = _segments_in_order(version, definition, samples)
    paging = Paging.of(query.get("segments"), SEGMENTS_TO_A_PAGE, len(names))
    return {
        "feedback": feedback,
        "feedback_plot": feedback and feedback_plot(definition, feedback),
        "sample": samples.get(WHOLE),
        "own_rate": max(version.rates.at_most.values(), default=None),
        "refutes_at": refutes_at(len(definition.gate.description.segments)),
        "may_be_audited": KINDS[definition.kind].is_audited and not definition.guarantee.is_per_pixel,
        "segments": [_segment_row(version, definition, samples, name) for name in paging.cut(names)],
        "segment_paging": paging,
    }


def _score_figures(version: Version, definition: Definition, arrays: bytes | None) -> list[Figure]:
    """Plot the calibration's scores, with an adaptive gate's thresholds as they are today."""
    if arrays is None:
        return [Figure("Scores", None, "They are in the store, which is unavailable.")]
    if version.is_adaptive:
        definition = definition.model_copy(update={"gate": gate_at(definition.gate, version.positions)})
    return score_figures(definition, arrays)


def _find(calibrations: Calibrations, reference: str) -> Version:
    """Find the version that an address names. A bare name with no active version means its newest."""
    for version in calibrations.cache.current():
        if version.name == reference:
            return version
    version, _ = calibrations.serving(reference)
    return version


def _active_version(calibrations: Calibrations, name: str) -> Version | None:
    version = calibrations.cache.peek(name)
    return None if isinstance(version, NoVersion) else version


def _read_store(calibrations: Calibrations, version: Version, versions_page: str | None) -> _FromTheStore:
    """Read all that the page needs of the store, or nothing while it is down."""
    name, number = version.name, version.number
    nothing = _FromTheStore([], Paging.of(None, _VERSIONS_TO_A_PAGE, 0), {}, None, None)
    if isinstance(version, NoVersion):
        return nothing
    try:
        with calibrations.reading() as connection:
            paging = Paging.of(versions_page, _VERSIONS_TO_A_PAGE, overview.count_versions(connection, name))
            newest = overview.newest_versions(connection, name, paging.start, paging.size)
            listed = [_with_positions(connection, entry) for entry in newest]
            keys = {(name, entry.number) for entry in listed if _in_full(calibrations, name, entry)}
            feedback = overview.feedback_on(connection, keys | {(name, number)})
            last_check = read_check(connection, name, number)
            arrays = versions.arrays(connection, name, number)
    except StoreUnavailableError:
        return nothing
    return _FromTheStore(listed, paging, feedback, last_check, arrays)


def _with_positions(connection: Connection, listed: overview.Listed) -> overview.Listed:
    """Add to a listed version where it stands, if it is adaptive."""
    if listed.version is None or not listed.version.is_adaptive:
        return listed
    positions = read_positions(connection, listed.version.name, listed.number)
    return listed._replace(version=replace(listed.version, positions=positions))


def _in_full(calibrations: Calibrations, name: str, listed: overview.Listed) -> Version | None:
    """Return a listed version with its definition, unless that is large and not in memory."""
    return calibrations.cache.peek(f"{name}@{listed.number}") or listed.version


def _version_rows(
    calibrations: Calibrations,
    shown: Version,
    its_condition: Condition,
    stored: _FromTheStore,
    live: Snapshot,
) -> Iterator[VersionRow]:
    """Make the rows of the table of versions. `shown` is the version that the page is about."""
    name = shown.name
    for listed in stored.listed:
        key = (name, listed.number)
        version = _in_full(calibrations, name, listed)
        definition = None
        if listed.number == shown.number:
            definition = shown.definition
            condition = its_condition
        elif version is not None:
            definition = version.definition
            condition = condition_of(version, stored.feedback.get(key), calibrations.cache.audit_shares)
        elif any(listed.refuted):
            condition = Condition("refuted", "bad", "")
        else:
            condition = Condition("see its page", "plain", "")
        n_recent = int(live.of(key).slots.sum())
        yield VersionRow(listed.number, listed.created_at, definition, condition, n_recent)


def _reason_rows(usage: Usage) -> list[ReasonRow]:
    """List the answers and then each reason that has come up, the commonest of the last hour first."""
    rows = []
    recent_counts = usage.slots.sum(axis=0).tolist()
    for reason, recent, total in zip(REASONS, recent_counts, usage.totals.tolist(), strict=True):
        if total:
            explanation = "" if reason is None else REASONS_EXPLAINED[reason]
            rows.append(ReasonRow(reason, explanation, recent, total))
    return sorted(rows, key=lambda row: (row.reason is not None, -row.recent))


def _segments_in_order(version: Version, definition: Definition, samples: Mapping[str, Sample]) -> list[str]:
    """Put first the refuted segments, then those in doubt, and the rest as calibrating left them."""
    refuted, in_doubt, others = [], [], []
    for name in with_rests(definition.segments or {}):
        if name in version.refuted.segments:
            refuted.append(name)
        elif name in samples and samples[name].verdict(len(samples)) == "against":
            in_doubt.append(name)
        else:
            others.append(name)
    return sorted(refuted) + in_doubt + others


def _segment_row(
    version: Version, definition: Definition, samples: Mapping[str, Sample], name: str
) -> SegmentRow:
    assert definition.segments is not None
    figures = definition.segments[name]
    gate = definition.gate.for_segment(name)
    if gate is None:
        return SegmentRow(name, UNCALIBRATED, [], figures, None)

    sample = samples.get(name)
    has_its_own_promise = name in definition.gate.description.segments and definition.guarantee.promises
    if version.out_of_service is not None or name in version.suspended_segments:
        badge = Badge(version.out_of_service or "suspended", "bad")
    elif version.refuted.whole or name in version.refuted.segments:
        badge = STILL_ANSWERING
    elif not has_its_own_promise:
        badge = Badge("no promise of its own", "plain")
    elif sample is None:
        badge = FEEDBACK_UNKNOWN
    elif sample.n == 0:
        badge = UNCHECKED
    else:
        badge = badge_for(sample.verdict(len(samples)), definition)
    return SegmentRow(name, badge, thresholds_of(definition, gate), figures, sample)
