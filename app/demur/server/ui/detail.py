"""What a calibration's own page shows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from demur.deciding.calibration.adaptive import gate_at
from demur.deciding.calibration.definition import Definition, SegmentFigures
from demur.deciding.calibration.shift import LastCheck
from demur.deciding.calibration.version import NoVersion, Version
from demur.deciding.calibration.watch import refutes_at
from demur.deciding.gates.base import Gate
from demur.errors import StoreUnavailableError
from demur.scoring.items.decisions import REASONS
from demur.server.live.counts import Key, Snapshot, Usage
from demur.server.ui.adaptive import adaptive_detail
from demur.server.ui.condition import Condition, Tone, condition_of
from demur.server.ui.labelling import labelling_by_name
from demur.server.ui.listing import pinned_in_trouble
from demur.server.ui.paging import SEGMENTS_TO_A_PAGE, Paging
from demur.server.ui.plot import Figure
from demur.server.ui.rates import Rates
from demur.server.ui.score_plots import score_figures
from demur.server.ui.time_plots import decisions_plot, feedback_plot
from demur.store import feedback, overview, versions
from demur.store.adaptive_states import read_positions
from demur.store.audits import Audits
from demur.store.calibrations import Calibrations
from demur.store.overview import FeedbackSeen
from demur.store.pacing import with_rests

_VERSIONS = 20


class ReasonRow(NamedTuple):
    reason: str | None
    recent: int
    total: int


class SegmentRow(NamedTuple):
    name: str
    label: str
    tone: Tone
    gate: Gate | None
    figures: SegmentFigures
    n_fed: int
    fed_error: float | None


class VersionRow(NamedTuple):
    number: int
    created_at: str
    definition: Definition | None
    condition: Condition
    n_recent: int


class _Stored(NamedTuple):
    """What memory does not hold."""

    listed: list[overview.Listed]
    paging: Paging
    watches: dict[Key, FeedbackSeen | None]
    last_check: LastCheck | None
    arrays: bytes | None


def detail(
    calibrations: Calibrations, audits: Audits, live: Snapshot, reference: str, query: Mapping[str, str]
) -> dict[str, Any]:
    version = _find(calibrations, reference)
    key, definition = (version.name, version.number), version.definition
    stored, usage = _read(calibrations, version, query.get("versions")), live.of(key)
    watch, active = stored.watches.get(key), _active(calibrations, version.name)
    shown: dict[str, Any] = {
        "version": version,
        "active": active,
        "condition": condition_of(version, watch, calibrations.cache.audit_shares),
        "pinned": pinned_in_trouble(calibrations, live).get(version.name, []),
        "rates": Rates.of(version, live.last_hour().get(key)),
        "decisions": decisions_plot(live, usage),
        "reasons": _reasons(usage),
        "labelling": labelling_by_name(audits).get(version.name),
        "watch": watch,
        "last_check": stored.last_check,
        "versions": list(_versions(calibrations, version.name, stored, live)),
        "version_paging": stored.paging,
    }
    if definition is None:
        return shown
    shown["figures"] = _score_figures(version, definition, stored.arrays)
    if version.is_adaptive:
        return shown | adaptive_detail(calibrations, version, definition, query)
    names = _segments_in_order(version, definition)
    paging = Paging.of(query.get("segments"), SEGMENTS_TO_A_PAGE, len(names))
    return shown | {
        "feedback": watch and feedback_plot(definition, watch),
        "refutes_at": refutes_at(len(definition.gate.description.segments)),
        "segments": [
            _segment(version, definition, watch, name) for name in names[paging.start : paging.stop]
        ],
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
    """A bare name with no active version shows its newest."""
    current = (version for version in calibrations.cache.current() if version.name == reference)
    return next(current, None) or calibrations.serving(reference)[0]


def _active(calibrations: Calibrations, name: str) -> Version | None:
    version = calibrations.cache.peek(name)
    return None if isinstance(version, NoVersion) else version


def _read(calibrations: Calibrations, version: Version, page: str | None) -> _Stored:
    name, key = version.name, (version.name, version.number)
    nothing = _Stored([], Paging.of(None, _VERSIONS, 0), {}, None, None)
    if isinstance(version, NoVersion):
        return nothing
    try:
        with calibrations.reading() as connection:
            paging = Paging.of(page, _VERSIONS, overview.count_versions(connection, name))
            newest = overview.newest_versions(connection, name, paging.start, paging.size)
            listed = [_with_positions(connection, each) for each in newest]
            read = [each.number for each in listed if _in_full(calibrations, name, each) is not None]
            watches = overview.feedback_on(connection, {key, *((name, number) for number in read)})
            check, arrays = feedback.read_check(connection, *key), versions.arrays(connection, *key)
    except StoreUnavailableError:
        return nothing
    return _Stored(listed, paging, watches, check, arrays)


def _with_positions(connection: Connection, listed: overview.Listed) -> overview.Listed:
    if listed.version is None or not listed.version.is_adaptive:
        return listed
    positions = read_positions(connection, listed.version.name, listed.number)
    return listed._replace(version=replace(listed.version, positions=positions))


def _in_full(calibrations: Calibrations, name: str, listed: overview.Listed) -> Version | None:
    return calibrations.cache.peek(f"{name}@{listed.number}") or listed.version


def _versions(calibrations: Calibrations, name: str, stored: _Stored, live: Snapshot) -> Iterator[VersionRow]:
    for listed in stored.listed:
        key, version = (name, listed.number), _in_full(calibrations, name, listed)
        if version is not None:
            condition = condition_of(version, stored.watches.get(key), calibrations.cache.audit_shares)
        elif any(listed.refuted):
            condition = Condition("refuted", "bad", "")
        else:
            condition = Condition("see its page", "plain", "")
        definition = version.definition if version else None
        yield VersionRow(
            listed.number, listed.created_at, definition, condition, int(live.of(key).slots.sum())
        )


def _reasons(usage: Usage) -> list[ReasonRow]:
    rows = map(ReasonRow, REASONS, usage.slots.sum(axis=0).tolist(), usage.totals.tolist())
    return sorted((row for row in rows if row.total), key=lambda row: (row.reason is not None, -row.recent))


def _segments_in_order(version: Version, definition: Definition) -> list[str]:
    """The refuted ones, then the rest, each as calibrating left them."""
    refuted, names = version.refuted.segments, definition.segments or {}
    return sorted(refuted.intersection(names)) + [name for name in with_rests(names) if name not in refuted]


def _segment(version: Version, definition: Definition, watch: FeedbackSeen | None, name: str) -> SegmentRow:
    assert definition.segments is not None
    gate, (n, loss) = definition.gate.for_segment(name), (watch.segments if watch else {}).get(name, (0, 0))
    state: tuple[str, Tone]
    if gate is None:
        state = "uncalibrated", "plain"
    elif version.out_of_service is not None or name in version.suspended_segments:
        state = version.out_of_service or "suspended", "bad"
    elif version.refuted.whole or name in version.refuted.segments:
        state = "refuted, still answering", "bad"
    elif not (len(definition.gate.description.segments) and definition.guarantee.promises):
        state = "no promise of its own", "plain"
    elif watch is None:
        state = "feedback unknown", "plain"
    else:
        state = ("holding", "good") if n else ("not yet checked", "plain")
    label, tone = state
    return SegmentRow(name, label, tone, gate, definition.segments[name], n, loss / n if n else None)
