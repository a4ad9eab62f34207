"""Picking bundles by lot for an audit, and making their records.

A bundle is what is sent as one: a row, an image with its objects, or a response with its claims.
Nothing about a bundle or its request sways the lot, so the picked ones are a random sample.
"""

import os
import random
from typing import Any, NamedTuple

import numpy as np

from demur.deciding.audit.records import Content, Record, brief, id_of, now, pack, unpack
from demur.deciding.calibration.version import Version
from demur.scoring.copied_rows import CopiedRows, keep_copies
from demur.scoring.items.decisions import REASONS, Decisions, Reason
from demur.scoring.items.scored import Items
from demur.scoring.kept import KeptBundle, names_of
from demur.scoring.kinds.base import ScoreRequest
from demur.scoring.kinds.notes import note_on
from demur.scoring.runtime import Runtime
from demur_core.arrays import Integers

_FEW = 64  # bundles; for up to so many, a Python loop is faster than setting up NumPy's generator
_THE_ONLY_BUNDLE = np.zeros(1, np.int64)

# A generator of our own, since a program that seeds `random` would have all its workers pick alike.
_lots = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lots.seed)


def pick(n_bundles: int, share: float) -> Integers | None:
    """Pick each bundle with that chance. Return the numbers of those picked, or None if there are none."""
    if n_bundles == 1:
        return _THE_ONLY_BUNDLE if _lots.random() < share else None
    if n_bundles <= _FEW:
        picked = np.array([bundle for bundle in range(n_bundles) if _lots.random() < share], np.int64)
    else:
        generator = np.random.default_rng(_lots.getrandbits(128))
        picked = np.flatnonzero(generator.random(n_bundles) < share)
    return picked if len(picked) else None


class Pick(NamedTuple):
    """Holds what a picked bundle's record says of how it was served. `Record` and `Content` keep these."""

    id: str
    at: int  # microseconds since 1970
    lot: float  # uniform from 0 to 1, so that any range of lots is a random sample
    version: int
    note: str | None
    closed: Reason | None  # why no gate decided the bundle, if none did
    decisions: list[dict[str, Any]]
    n_seen: int  # the labels that an adaptive gate had taken in when it decided

    def record_with(self, bundle: KeptBundle) -> Record:
        """Make the record, given what is kept of the bundle itself."""
        briefs = list(map(brief, self.decisions))
        content = Content(self.note, self.closed, briefs, self.n_seen, bundle)
        return Record(self.id, self.at, self.lot, self.version, bundle.form, content.packed())


def describe_picks(
    request: ScoreRequest, items: Items, decisions: Decisions, bundles: Integers, version: Version
) -> list[Pick]:
    """Give each of those bundles an id, and note how it was served. Their times are a microsecond apart."""
    view = items.class_view  # the class probabilities and names, if the items have any
    if len(bundles) < items.n_bundles:
        rows = items.rows_of(bundles)
        decisions = decisions.take(rows, bundles)
        if view is not None:
            view = view.take(rows)
    decision_rows = decisions.rows(view, None)
    of_items = decision_rows.spread(decision_rows.distinct)
    segments = names_of(request.segments, bundles)

    picks = []
    start = 0
    first_at = now()
    for place, bundle in enumerate(bundles.tolist()):
        at = first_at + place
        n_items = 1 if items.bundles is None else items.bundles.sizes[bundle]
        closed = None if decisions.closed is None else REASONS[decisions.closed[place]]
        picks.append(
            Pick(
                id_of(at, _lots.getrandbits(64)),
                at,
                _lots.random(),
                version.number,
                note_on(request.notes, bundle),
                closed,
                of_items[start : start + n_items],
                version.n_seen(segments[place]),
            )
        )
        start += n_items
    return picks


class UnmadeRecords(NamedTuple):
    """Holds picks with a copy of their rows, from which the audit's writer makes their records."""

    packed_picks: list[bytes]  # as bytes, which the garbage collector ignores while they wait
    rows: CopiedRows

    @classmethod
    def of(cls, picks: list[Pick], rows: CopiedRows) -> "UnmadeRecords":
        """Pack one request's picks, to go with its rows."""
        return cls(list(map(pack, picks)), rows)

    def join(self, other: "UnmadeRecords") -> bool:
        """Take in the other's picks if its rows can be measured with these, and say whether they can."""
        if other.rows.setting != self.rows.setting:
            return False
        self.packed_picks.extend(other.packed_picks)
        self.rows.extend(other.rows)
        return True

    def make(self, runtime: Runtime) -> list[Record]:
        """Measure the rows, and make a record of each."""
        records = []
        for packed, bundle in zip(self.packed_picks, keep_copies(self.rows, runtime), strict=True):
            pick = Pick(*unpack(packed))
            records.append(pick.record_with(bundle))
        return records
