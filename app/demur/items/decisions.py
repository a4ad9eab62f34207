"""Decisions, kept as columns until a reply needs them one by one."""

from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from demur.items.views import ClassView
from demur_core.arrays import Flags, Floats, Integers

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
REASONS: tuple[Reason | None, ...] = (None, *get_args(Reason))
_CODES = {reason: code for code, reason in enumerate(REASONS)}
_UNDECIDED = _CODES["uncalibrated"]  # this and the later reasons come from no gate
_UNSCORABLE = _CODES["unscorable"]
_NOVEL = _CODES["novel"]  # nothing is promised of its set or interval


@dataclass(slots=True)
class Decisions:
    codes: NDArray[np.int8]  # places in REASONS, so 0 is an answer
    members: Flags | None = None  # [B, C]: the prediction sets
    intervals: Floats | None = None  # the mean's shape, by 2
    steps: list[int | None] | None = None
    by: NDArray[np.object_] | None = None  # the names of the scores that stopped them
    warming_up: Flags | None = None
    closed: NDArray[np.int8] | None = None  # for each bundle: why no gate decided it, or 0 if one did

    @classmethod
    def answering(cls, count: int) -> "Decisions":
        return cls(np.zeros(count, np.int8))

    def take(self, rows: Integers, bundles: Integers) -> "Decisions":
        taken = Decisions(self.codes[rows], closed=None if self.closed is None else self.closed[bundles])
        for name in _BY_ITEM:
            if isinstance(values := getattr(self, name), list):
                setattr(taken, name, [values[row] for row in rows.tolist()])
            elif values is not None:
                setattr(taken, name, values[rows])
        return taken

    def put(self, rows: Integers, part: "Decisions") -> None:
        """Take in the decisions on those rows."""
        self.codes[rows], count = part.codes, len(self.codes)
        for name in _BY_ITEM:
            values, own = getattr(part, name), getattr(self, name)
            if isinstance(values, list):
                own = own or [None] * count
                for row, value in zip(rows.tolist(), values, strict=True):
                    own[row] = value
            elif values is not None:
                own = np.zeros((count, *values.shape[1:]), values.dtype) if own is None else own
                own[rows] = values
            setattr(self, name, own)

    def close(self, bundles: Integers, n_bundles: int, reason: Reason) -> None:
        if self.closed is None:
            self.closed = np.zeros(n_bundles, np.int8)
        self.closed[bundles] = _CODES[reason]

    def on_bundles(self, n_bundles: int, calibration: str) -> list[dict[str, Any]]:
        """Whether the gate was in service for each, which an image with no objects cannot show otherwise."""
        codes = [0] * n_bundles if self.closed is None else self.closed.tolist()
        return [
            {"action": "abstain" if code else "answer", "reason": REASONS[code], "calibration": calibration}
            for code in codes
        ]

    def abstain(self, items: Flags | Integers | int, reason: Reason, by: str | None = None) -> None:
        """It replaces any reason that those items had."""
        self.codes[items] = _CODES[reason]
        if self.by is None and by is not None:
            self.by = np.empty(len(self.codes), object)
        if self.by is not None:
            self.by[items] = by

    def withhold(self, items: Flags) -> None:
        """Abstain on items that are unlike the calibration's, and give no set for them."""
        self.abstain(items, "unscorable")
        if self.members is not None:
            self.members[items] = False

    @property
    def novel(self) -> Flags:
        novel: Flags = self.codes == _NOVEL
        return novel

    @property
    def answered(self) -> Flags:
        answered: Flags = self.codes == 0
        return answered

    def rows(self, classes: ClassView | None, calibration: str) -> list[dict[str, Any]]:
        nothing = [None] * len(self.codes)
        sets = nothing if self.members is None or classes is None else _listed(self.members, classes)
        intervals = nothing if self.intervals is None else self.intervals.tolist()
        stoppers = nothing if self.by is None else self.by.tolist()
        warming = nothing if self.warming_up is None else self.warming_up.tolist()
        return [
            {
                "action": "abstain" if code else "answer",
                "reason": REASONS[code],
                "set": members if code < _UNSCORABLE else None,
                "interval": interval if code < _NOVEL else None,
                "step": step if code < _UNDECIDED else None,
                "by": by if code and by else None,
                "warming_up": not code and bool(is_warming),
                "calibration": calibration,
            }
            for code, members, interval, step, by, is_warming in zip(
                self.codes.tolist(), sets, intervals, self.steps or nothing, stoppers, warming, strict=True
            )
        ]


_BY_ITEM = [field.name for field in fields(Decisions) if field.name not in ("codes", "closed")]


def _listed(members: Flags, classes: ClassView) -> list[list[Any] | None]:
    """Each set by name, most probable first; None for a row that has no probabilities."""
    rows, columns = members.nonzero()
    names = classes.named(columns[np.lexsort((-classes.probs[rows, columns], rows))])
    spans = pairwise([0, *members.sum(axis=1).cumsum().tolist()])
    return [
        None if null else names[a:b]
        for null, (a, b) in zip(np.isnan(classes.probs[:, 0]), spans, strict=True)
    ]
