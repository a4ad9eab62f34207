"""Gathers what the list of calibrations shows, for `templates/list.html`.

The list has a row for each name, and those that need attention come first. Above it each state is counted,
and each count is a link that keeps only those rows. A calibration's own page reuses parts of a row.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from demur.deciding.audit.records import MICROSECONDS
from demur.deciding.calibration.version import NoVersion, Version
from demur.errors import StoreUnavailableError
from demur.server.live.counts import Snapshot
from demur.server.live.in_use import pinned_versions
from demur.server.ui.condition import Badge, Condition, Tone, condition_of, trouble_of
from demur.server.ui.paging import Paging
from demur.server.ui.rates import Rates
from demur.store import overview
from demur.store.audits import Audits
from demur.store.calibrations import Calibrations
from demur.store.pacing import with_rests

_ROWS_TO_A_PAGE = 50
_VERSIONS_TO_A_QUERY = 200
_URGENCY: dict[Tone, int] = {"bad": 0, "warn": 1, "plain": 2, "good": 2}
_UNKNOWN_SEGMENTS = Badge("sent unknown segments", "warn")


class Labelling(NamedTuple):
    """Says how an audit stands. It holds no item's note, since a key that only scores can open the pages."""

    share: float  # of the live items, that are picked to be labelled
    keep_days: float
    n_waiting: int
    n_labelled: int
    last_label_at: float | None  # in seconds since 1970


class PinnedTrouble(NamedTuple):
    """A version that callers ask for by number, and whose promise is void."""

    version: Version
    trouble: Condition


class Row(NamedTuple):
    """Holds all that the list says of one name."""

    version: Version  # the active one or, if none is, the newest
    condition: Condition
    rates: Rates
    pinned: list[PinnedTrouble]
    unknown_segments: list[str]
    labelling: Labelling | None

    def badges(self) -> list[Badge]:
        """List the counts above the list that take in this row."""
        badges = [Badge(self.condition.label, self.condition.tone)]
        if self.pinned:
            badges.append(Badge(f"{self.pinned[0].trouble.label} (pinned)", "bad"))
        if self.rates.flag is not None and self.condition.tone != "bad":
            badges.append(self.rates.flag)
        if self.unknown_segments:
            badges.append(_UNKNOWN_SEGMENTS)
        return badges

    def tone(self) -> Tone:
        """Return the colour of its most urgent badge."""
        return min((badge.tone for badge in self.badges()), key=_URGENCY.__getitem__)


class _Basis(NamedTuple):
    """Holds all that the condition of a fixed gate in service depends on."""

    name: str
    number: int
    digest: str  # of its definition
    feedback_mark: int | None  # changes whenever more feedback has counted; None before any


# For each store, the conditions in the last list that was drawn of it.
_LAST_JUDGED = WeakKeyDictionary[Calibrations, dict[_Basis, Condition]]()


def listing(
    calibrations: Calibrations, audits: Audits, live: Snapshot, query: Mapping[str, str]
) -> dict[str, Any]:
    """Return the template's variables. The query may hold `q`, part of a name; `state`; and `page`."""
    all_rows = _rows(calibrations, audits, live)
    tones = {row.version.name: row.tone() for row in with_rests(all_rows)}

    sought = query.get("q", "").strip()
    state = query.get("state", "")
    counts = Counter[Badge]()
    rows = []
    for row in with_rests(all_rows):
        if sought.lower() not in row.version.name.lower():
            continue
        badges = row.badges()
        counts.update(badges)
        if not state or any(badge.label == state for badge in badges):
            rows.append(row)

    rows.sort(key=lambda row: (_URGENCY[tones[row.version.name]], row.version.name.lower()))
    paging = Paging.of(query.get("page"), _ROWS_TO_A_PAGE, len(rows))
    return {
        "total": len(all_rows),
        "n_by_tone": Counter(tones.values()),
        "counts": sorted(counts.most_common(), key=lambda entry: _URGENCY[entry[0].tone]),
        "rows": paging.cut(rows),
        "paging": paging,
        "sought": sought,
        "state": state,
    }


def pinned_in_trouble(calibrations: Calibrations, live: Snapshot) -> dict[str, list[PinnedTrouble]]:
    """List, by name, the versions in trouble that callers have lately asked for by number."""
    by_name = defaultdict(list)
    for version in pinned_versions(calibrations, live):
        if (trouble := trouble_of(version, calibrations.cache.audit_shares)) is not None:
            by_name[version.name].append(PinnedTrouble(version, trouble))
    return dict(by_name)


def labelling_by_name(audits: Audits) -> dict[str, Labelling]:
    """Read each audit from the store or, while that is down, as it last stood."""
    try:
        stored = audits.all()
    except StoreUnavailableError:
        stored = list(audits.as_last_swept)
    by_name = {}
    for audit in stored:
        last_label_at = audit.last_label_at / MICROSECONDS if audit.last_label_at else None
        by_name[audit.name] = Labelling(
            audit.share, audit.keep_days, audit.n_waiting, audit.n_labelled, last_label_at
        )
    return by_name


def _rows(calibrations: Calibrations, audits: Audits, live: Snapshot) -> list[Row]:
    """Make a row for each name that has a version or an audit."""
    versions = calibrations.cache.current()
    labelling = labelling_by_name(audits)
    only_audited = labelling.keys() - {version.name for version in versions}
    versions += map(NoVersion.under, only_audited)

    by_feedback = _conditions_by_feedback(calibrations, versions)
    pinned = pinned_in_trouble(calibrations, live)
    last_hour = live.last_hour()
    rows = []
    for version in with_rests(versions):
        key = (version.name, version.number)
        row = Row(
            version,
            by_feedback.get(version.name) or _condition_of_name(version, calibrations.cache.audit_shares),
            Rates.of(version, last_hour.get(key)),
            pinned.get(version.name, []),
            live.unknown_segments.get(key, []),
            labelling.get(version.name),
        )
        rows.append(row)
    return rows


def _conditions_by_feedback(calibrations: Calibrations, versions: Sequence[Version]) -> dict[str, Condition]:
    """Return, by name, the conditions that depend on feedback, or none of them while the store is down.

    The counts need every version's condition, and judging a thousand takes half a second. So only those
    whose feedback has changed since the last list are read and judged again.
    """
    known = _LAST_JUDGED.get(calibrations, {})
    judged: dict[_Basis, Condition] = {}
    changed: list[tuple[Version, _Basis]] = []
    try:
        with calibrations.reading() as connection:
            marks = overview.feedback_marks(connection)
            for version in with_rests(filter(_is_judged_by_feedback, versions)):
                mark = marks.get((version.name, version.number))
                basis = _Basis(version.name, version.number, version.digest, mark)
                if basis in known:
                    judged[basis] = known[basis]
                else:
                    changed.append((version, basis))
            for start in range(0, len(changed), _VERSIONS_TO_A_QUERY):
                judged |= _judge(connection, changed[start : start + _VERSIONS_TO_A_QUERY])
    except StoreUnavailableError:
        return {}
    _LAST_JUDGED[calibrations] = judged
    return {basis.name: condition for basis, condition in judged.items()}


def _is_judged_by_feedback(version: Version) -> bool:
    return version.is_active and not (version.violated or version.is_adaptive or version.fault)


def _judge(connection: Connection, versions: Sequence[tuple[Version, _Basis]]) -> dict[_Basis, Condition]:
    """Read the feedback of some fixed gates in one go, and say how each stands."""
    feedback = overview.feedback_on(connection, [(basis.name, basis.number) for _, basis in versions])
    return {
        basis: condition_of(version, feedback[basis.name, basis.number], audited=())
        for version, basis in with_rests(versions)
    }


def _condition_of_name(version: Version, audited: Container[str]) -> Condition:
    """Say how a name stands where no feedback is at hand: as its active version does, or else as staged."""
    if version.is_active or isinstance(version, NoVersion):
        return condition_of(version, None, audited)
    meaning = "No version is active, so only calls that name one are served."
    if (trouble := trouble_of(version, audited)) is not None:
        meaning += f" The newest: {trouble.label}."
    return Condition("staged", "plain", meaning)
