"""What a gate decided on each item: to answer, or to abstain for a reason.

Decisions are kept as columns, which is quick for a large batch, until a reply needs them one by one. Gates
write them with the `abstain` methods. Replies, the audit and the guarantees' losses read them.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from demur.scoring.items.views import ClassView
from demur_core.arrays import Flags, Floats, Integers, as_lists, host
from demur_core.collector import without_collections
from demur_core.compiled import compiled

Reason = Literal[
    "above_threshold",
    "empty_set",
    "ambiguous_set",
    "too_wide",
    "alarm",
    "unscorable",
    "novel",
    "uncalibrated",
    "suspended",
    "outdated",
    "unreadable",
]
# A decision's code is its reason's place here, so 0 is an answer. The order matters: see the next three.
REASONS: tuple[Reason | None, ...] = (None, *get_args(Reason))
_CODES = {reason: code for code, reason in enumerate(REASONS)}
_UNSCORABLE = _CODES["unscorable"]  # from this code on, an item gets no prediction set
_NOVEL = _CODES["novel"]  # from this one on, no interval either
_UNDECIDED = _CODES["uncalibrated"]  # from this one on, no gate decided it

_FEW = 8  # decisions, which it is quicker to lay out one by one than to search for equal ones
# The optional fields of `Decisions` that have an entry for each item.
_BY_ITEM = ("members", "intervals", "outer_boxes", "steps", "warming_up", "pixel_thresholds")

Codes = NDArray[np.int8]
Form = TypeVar("Form")


class DecisionRows(NamedTuple):
    """Decisions as a reply has them. Where many items get the same one, it is here once."""

    distinct: list[dict[str, Any]]
    of_item: Integers | None = None  # places in `distinct`; None where that has a row for each item

    def places(self) -> Integers:
        """Return each item's place in `distinct`."""
        return np.arange(len(self.distinct)) if self.of_item is None else self.of_item

    def spread(self, forms: list[Form]) -> list[Form]:
        """Give each item its entry of `forms`, which has one for each distinct decision."""
        if self.of_item is None:
            return forms
        table = np.empty(len(forms), object)
        table[:] = forms
        return list(table[self.of_item].tolist())

    def with_audit_ids(self, ids: dict[int, str]) -> "DecisionRows":
        """Return the rows with the audit's ids, which come by item. An item with an id shares no row."""
        if self.of_item is None:
            for item, audit_id in ids.items():
                self.distinct[item]["audit_id"] = audit_id
            return self
        picked = list(ids)
        shared_rows = map(self.distinct.__getitem__, self.of_item[picked].tolist())
        new_rows = [
            row | {"audit_id": audit_id} for row, audit_id in zip(shared_rows, ids.values(), strict=True)
        ]
        self.of_item[picked] = len(self.distinct) + np.arange(len(new_rows))
        return DecisionRows(self.distinct + new_rows, self.of_item)

    def each(self) -> list[dict[str, Any]]:
        """Return a separate dict for each item, which the caller may change."""
        if self.of_item is None:
            return self.distinct
        return list(map(dict.copy, self.spread(self.distinct)))


class AuditIds(NamedTuple):
    """The ids of the bundles that an audit has picked, and the same by item."""

    of_bundle: dict[int, str]
    of_item: dict[int, str]


@dataclass(slots=True)
class Decisions:
    """The decisions on a request's items, with whatever the gate gives beside them.

    A bundle (an image, a response, or else a single item) is *closed* when no gate was in service for it.
    Nothing is promised of a closed bundle.
    """

    codes: Codes  # places in REASONS, so 0 is an answer
    by: Codes  # the score that stopped each item, as its place in `stoppers`
    stoppers: list[str | None] = field(default_factory=lambda: [None])
    members: Flags | None = None  # [B, C]: the prediction sets
    intervals: Floats | None = None  # the mean's shape, by 2; a tensor, where the mean is one
    outer_boxes: Floats | None = None  # [B, 4], of detected objects
    steps: list[int | None] | None = None  # for episodes: the control step of each alarm
    warming_up: Flags | None = None  # for episodes: those that go on because they have no score yet
    closed: Codes | None = None  # for each bundle: why no gate decided it, or 0 if one did
    audit_ids: AuditIds | None = None
    pixel_thresholds: Floats | None = None  # from which a reply makes each image's mask

    @classmethod
    def answering(cls, count: int) -> "Decisions":
        """Make decisions that answer every item. A gate begins with these, and then abstains on some."""
        return cls(np.zeros(count, np.int8), np.zeros(count, np.int8), [None])

    def stopper_of(self, item: int) -> str | None:
        """Name the score that stopped an item, if one did."""
        return self.stoppers[int(self.by[item])]

    def _place_of(self, stopper: str | None) -> int:
        """Return a score's place in `stoppers`, and add it there if it is new."""
        if stopper not in self.stoppers:
            self.stoppers.append(stopper)
        return self.stoppers.index(stopper)

    def take(self, rows: Integers, bundles: Integers) -> "Decisions":
        """Return the decisions on some bundles. `rows` are the items of those bundles."""
        taken = Decisions(self.codes[rows], self.by[rows], list(self.stoppers))
        if self.closed is not None:
            taken.closed = self.closed[bundles]
        for name in _BY_ITEM:
            values = getattr(self, name)
            if isinstance(values, list):
                setattr(taken, name, [values[row] for row in rows.tolist()])
            elif values is not None:
                setattr(taken, name, values[rows])
        return taken

    def put(self, rows: Integers, part: "Decisions") -> None:
        """Overwrite some rows with `part`, which holds the decisions on just those rows."""
        count = len(self.codes)
        self.codes[rows] = part.codes
        new_places = np.array(list(map(self._place_of, part.stoppers)))
        self.by[rows] = new_places[part.by]
        for name in _BY_ITEM:
            values = getattr(part, name)
            column = getattr(self, name)
            if isinstance(values, list):
                column = column or [None] * count
                for row, value in zip(rows.tolist(), values, strict=True):
                    column[row] = value
            elif values is not None:
                values = host(values)
                if column is None:
                    column = np.zeros((count, *values.shape[1:]), values.dtype)
                column[rows] = values
            setattr(self, name, column)

    def close(self, bundles: Integers, n_bundles: int, reason: Reason) -> None:
        """Note why no gate decided some bundles. `Items.close` also abstains on their items."""
        if self.closed is None:
            self.closed = np.zeros(n_bundles, np.int8)
        self.closed[bundles] = _CODES[reason]

    def on_bundles(self, n_bundles: int, calibration: str | None) -> list[dict[str, Any]]:
        """Lay out a decision for each bundle, which says whether a gate was in service for it.

        An image with no objects could not show that otherwise.
        """
        codes = [0] * n_bundles if self.closed is None else self.closed.tolist()
        ids = {} if self.audit_ids is None else self.audit_ids.of_bundle
        return [
            {
                "action": "abstain" if code else "answer",
                "reason": REASONS[code],
                "calibration": calibration,
                "audit_id": ids.get(bundle),
            }
            for bundle, code in enumerate(codes)
        ]

    def abstain(self, items: Flags | Integers | int, reason: Reason, by: str | None = None) -> None:
        """Abstain on some items, in place of any reason that they had. `by` is the score that stops them."""
        if isinstance(items, np.ndarray) and items.dtype == np.bool_:
            _mark(np.ascontiguousarray(items), _CODES[reason], self._place_of(by), self.codes, self.by)
        else:
            self.codes[items] = _CODES[reason]
            self.by[items] = self._place_of(by)

    def abstain_over(self, scores: Floats, threshold: float, reason: Reason, by: str | None) -> None:
        """Abstain for `reason` where a score is over the threshold.

        An item whose score is null becomes `unscorable`, unless it has another reason already.
        """
        _mark_over(scores, threshold, _CODES[reason], self._place_of(by), self.codes, self.by)

    def withhold(self, items: Flags) -> None:
        """Abstain on items that are unlike the calibration's, and give no prediction set for them."""
        self.abstain(items, "unscorable")
        if self.members is not None:
            self.members[items] = False

    @property
    def novel(self) -> Flags:
        """Flags for the items that were stopped as novel."""
        novel: Flags = self.codes == _NOVEL
        return novel

    @property
    def outside_the_calibration(self) -> Flags:
        """Flags for the items that are unscorable or novel, or that no gate decided."""
        outside: Flags = self.codes >= _UNSCORABLE
        return outside

    @property
    def answered(self) -> Flags:
        """Flags for the items that were answered."""
        answered: Flags = self.codes == 0
        return answered

    def given_sets(self) -> Flags | None:
        """Give the sets as a reply has them: empty for an item whose set carries no promise."""
        if self.members is None:
            return None
        has_set = self.codes < _UNSCORABLE
        return self.members & has_set[:, None]

    def given_intervals(self) -> Floats | None:
        """Give the intervals as a reply has them: NaN for an item or an end that has none."""
        if self.intervals is None:
            return None
        intervals = np.array(host(self.intervals))
        intervals[np.isinf(intervals)] = np.nan
        intervals[self.codes >= _NOVEL] = np.nan
        return intervals

    def given_outer_boxes(self) -> Floats | None:
        """Give the outer boxes as a reply has them: NaN for an object that is not answered."""
        if self.outer_boxes is None:
            return None
        return np.where(self.answered[:, None], self.outer_boxes, np.nan)

    def rows(self, classes: ClassView | None, calibration: str | None) -> DecisionRows:
        """Lay the decisions out for a reply. `audit_id` is null in each."""
        are_plain = self.members is None and self.intervals is None and self.steps is None
        if are_plain and self.warming_up is None and len(self.codes) == 1:
            row = _plain_row(self.codes.item(), self.stoppers[self.by.item()], calibration)
            return DecisionRows([row.copy()])
        if not are_plain or len(self.codes) <= _FEW:
            return DecisionRows(self._row_of_each(classes, calibration))
        # Plain decisions differ only in their stopper and reason, so each such pair is laid out once.
        pairs = self.by.astype(np.int64) * len(REASONS) + self.codes
        is_present = np.bincount(pairs) > 0
        present = (divmod(pair, len(REASONS)) for pair in np.flatnonzero(is_present).tolist())
        distinct = [_plain_row(code, self.stoppers[by], calibration).copy() for by, code in present]
        return DecisionRows(distinct, (is_present.cumsum() - 1)[pairs])

    @without_collections
    def _row_of_each(self, classes: ClassView | None, calibration: str | None) -> list[dict[str, Any]]:
        """Lay out a separate dict for each item."""
        nothing: Sequence[Any] = [None] * len(self.codes)
        sets = nothing if self.members is None or classes is None else _listed(self.members, classes)
        intervals = nothing if self.intervals is None else as_lists(host(self.intervals))
        warming = nothing if self.warming_up is None else self.warming_up.tolist()
        columns = self.codes.tolist(), sets, intervals, self.steps or nothing, self.by.tolist(), warming
        return [
            {
                "action": "abstain" if code else "answer",
                "reason": REASONS[code],
                "set": members if code < _UNSCORABLE else None,
                "interval": interval if code < _NOVEL else None,
                "step": step if code < _UNDECIDED else None,
                "by": self.stoppers[by] if code else None,
                "warming_up": not code and bool(is_warming),
                "calibration": calibration,
                "audit_id": None,
            }
            for code, members, interval, step, by, is_warming in zip(*columns, strict=True)
        ]


@lru_cache(maxsize=4096)
def _plain_row(code: int, stopper: str | None, calibration: str | None) -> dict[str, Any]:
    """Lay out a decision that has no set, interval or step. The dict is shared, so copy it."""
    alone = Decisions(np.array([code], np.int8), np.zeros(1, np.int8), [stopper])
    return alone._row_of_each(None, calibration)[0]


@compiled(nogil=False)
def _mark(flags: Flags, code: int, stopper: int, codes: Codes, by: Codes) -> None:
    """Write a code and a stopper for the flagged items.

    NumPy's masked assignment branches on each flag, which takes twenty times as long.
    """
    for item in range(len(flags)):
        codes[item] = code if flags[item] else codes[item]
        by[item] = stopper if flags[item] else by[item]


@compiled(nogil=False)
def _mark_over(scores: Floats, threshold: float, code: int, stopper: int, codes: Codes, by: Codes) -> None:
    """Do the work of `Decisions.abstain_over`, in place.

    Its choices are bit masks of all ones or all zeros, since the compiler does not vectorise branches.
    """
    for item in range(len(scores)):
        before = codes[item]
        is_over = scores[item] > threshold
        is_null = np.isnan(scores[item]) & ((before == 0) | (before == _UNSCORABLE))
        over, null = -np.int8(is_over), -np.int8(is_null)
        codes[item] = (code & over) | (_UNSCORABLE & null) | (before & ~(over | null))
        by[item] = (stopper & (over | null)) | (by[item] & ~(over | null))


def _listed(members: Flags, classes: ClassView) -> list[list[Any] | None]:
    """List each set's classes by name, most probable first. A row with no probabilities gets None."""
    names = classes.named(classes.most_probable_first(members))
    spans = pairwise([0, *members.sum(axis=1).cumsum().tolist()])
    return [
        None if is_unscorable else names[start:end]
        for is_unscorable, (start, end) in zip(classes.unscorable, spans, strict=True)
    ]
