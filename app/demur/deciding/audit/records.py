"""The audit's records, and their ids and times.

A record is one picked bundle (a row, an image or a response) as the store keeps it: with its note, the
decision that it got and, later, its label. Its body and its label are MessagePack. Its *form* is a `Layout`
as JSON: all that the bundles of like requests share, such as their kind and options.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

import msgpack

from demur.deciding.calibration.watch import Batch
from demur.scoring.items.decisions import Reason
from demur.scoring.kept import KeptBundle, Layout
from demur.scoring.kinds.table import KINDS

MAX_RECORD_BYTES = 2**20
MAX_RECORDS, MAX_BYTES = 1_000_000, 2**30  # of a name's waiting records, and again of its labelled ones
MICROSECONDS = 10**6  # in a second
WHOLE_GATE = ""  # where times are kept by segment, the key of the one for the gate as a whole

_ID = re.compile(r"a(?P<at>[0-9a-f]{13})[0-9a-f]{16}")
_EPOCH = datetime.fromtimestamp(0, UTC)
# The values of a decision's keys that say nothing, and so are not stored.
_USUAL = {"reason": None, "set": None, "interval": None, "step": None, "by": None, "warming_up": False}


class Label(NamedTuple):
    """Holds what was said of a record: whether it was right, or what the truth is."""

    field: Literal["correct", "label"]
    value: Any

    def packed(self) -> bytes:
        """Write the label as the store keeps it."""
        return pack(self)


class Content(NamedTuple):
    """Holds a record's body, unpacked."""

    note: str | None
    closed: Reason | None  # why no gate decided the bundle, if none did
    decisions: list[dict[str, Any]]  # of its items, with only the keys that say something
    n_seen: int  # the labels that an adaptive gate had taken in when it decided
    bundle: KeptBundle

    def packed(self) -> bytes:
        """Write all but the form, which the store keeps once for many records."""
        return pack((self.note, self.closed, self.decisions, self.n_seen, *self.bundle[1:]))


class Record(NamedTuple):
    """Holds one picked bundle as it is stored."""

    id: str
    at: int  # microseconds since 1970
    lot: float  # uniform from 0 to 1, so that any stretch of lots is a random sample
    version: int  # that decided; 0 if there was none
    form: bytes
    body: bytes
    label: bytes | None = None

    @property
    def fits(self) -> bool:
        """Whether the body is within the limit on a record's size."""
        return len(self.body) <= MAX_RECORD_BYTES

    def content(self) -> Content:
        """Unpack the body."""
        note, closed, decisions, n_seen, *kept = unpack(self.body)
        return Content(note, closed, decisions, n_seen, KeptBundle(self.form, *kept))

    def given_label(self) -> Label | None:
        """Unpack the label, or return None if the record is still waiting for one."""
        return None if self.label is None else Label(*unpack(self.label))


class CountedFeedback(NamedTuple):
    """Holds what some labels add to the account of the version that decided."""

    version: int
    batch: Batch


def now() -> int:
    """Return the time in microseconds since 1970."""
    return time.time_ns() // 1000


def id_of(at: int, random_bits: int) -> str:
    """Make an id that tells its time. It begins with a letter, so no spreadsheet reads it as a number."""
    return f"a{at:013x}{random_bits:016x}"


def time_in(audit_id: str) -> int | None:
    """Read when an id was given out, or give None if Demur gives no such ids."""
    parts = _ID.fullmatch(audit_id)
    return None if parts is None else int(parts["at"], 16)


def as_text(at: int) -> str:
    """Write a time as replies show it, to the microsecond."""
    return (_EPOCH + timedelta(microseconds=at)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def as_microseconds(moment: datetime) -> int:
    """Count the microseconds from 1970 to that moment."""
    return (moment - _EPOCH) // timedelta(microseconds=1)


def in_order(
    page: Callable[[str, bool, tuple[int, str]], Sequence[Record]],
    name: str,
    is_labelled: bool,
    after: int = 0,
) -> Iterator[Record]:
    """Give the records that were decided after a time, oldest first, from a store's `page`."""
    place = after + 1, ""
    while records := page(name, is_labelled, place):
        yield from records
        place = records[-1].at, records[-1].id


def late_enough(records: Iterable[Record], start_times: Mapping[str, int]) -> list[Record]:
    """Keep the records that were decided after their segment's start time.

    The caller must already have left out those from before the whole gate's start time.
    """
    if start_times.keys() <= {WHOLE_GATE}:  # no record need be unpacked
        return list(records)
    recent = []
    for record in records:
        segment = record.content().bundle.segment or WHOLE_GATE
        if record.at > start_times.get(segment, 0):
            recent.append(record)
    return recent


def brief(decision: dict[str, Any]) -> dict[str, Any]:
    """Leave out of a decision the keys that say nothing, or that its record has anyway."""
    return {key: decision[key] for key, usual in _USUAL.items() if decision[key] is not usual}


def shown(record: Record, name: str, layout: Layout) -> dict[str, Any]:
    """Lay a record out for whoever labels it. An image or a response has a list of its items."""
    note, closed, briefs, _, bundle = record.content()
    origin: dict[str, Any] = {
        "calibration": f"{name}@{record.version}" if record.version else None,
        "audit_id": record.id,
    }
    decisions = [{"action": _action(each.get("reason")), **_USUAL, **each, **origin} for each in briefs]
    item = {"id": record.id, "at": as_text(record.at), "kind": layout.kind, "note": note}
    if KINDS[layout.kind].bundles_of_items is None:
        prediction = bundle.predictions[0]
        decision = decisions[0]
        of_items = None
    else:
        prediction = bundle.predictions
        of_items = decisions
        decision = {"action": _action(closed), "reason": closed} | origin
    if "boxes" in layout.shapes:
        boxes = layout.columns_in(bundle.numbers)[1]["boxes"]
        pairs = zip(boxes.tolist(), prediction, strict=True)
        prediction = [{"box": box, "label": label} for box, label in pairs]
    return item | {
        "segment": bundle.segment,
        "prediction": prediction,
        "decision": decision,
        "decisions": of_items,
    }


def _action(reason: Reason | None) -> str:
    return "answer" if reason is None else "abstain"


def pack(value: Any) -> bytes:
    """Write MessagePack. Any text can be written, even half of a surrogate pair."""
    packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return packed


def unpack(packed: bytes) -> Any:
    """Read what `pack` wrote."""
    return msgpack.unpackb(packed, unicode_errors="surrogatepass", strict_map_key=False)
