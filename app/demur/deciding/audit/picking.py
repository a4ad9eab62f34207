"""Picking bundles by lot, and making their records. Nothing about a bundle or its request sways the lot."""

import os
import random

import numpy as np

from demur.deciding.audit.records import Content, Record, brief, id_of, now
from demur.deciding.calibration.pipeline import GateInput
from demur.deciding.calibration.version import Version
from demur.scoring.items.decisions import REASONS, Decisions
from demur.scoring.kept import keep
from demur.scoring.kinds.notes import note_on
from demur.scoring.runtime import Runtime
from demur_core.arrays import Integers

_FEW = 64  # for which Python draws lots sooner than NumPy can begin

# Its own, since a host that seeds `random` would have all its workers pick alike.
_lots = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lots.seed)


def pick(n_bundles: int, share: float) -> Integers | None:
    """Pick each bundle with that chance. Give their numbers, or None if there are none."""
    if n_bundles == 1:
        return np.zeros(1, np.int64) if _lots.random() < share else None
    if n_bundles <= _FEW:
        picked = np.array([bundle for bundle in range(n_bundles) if _lots.random() < share], np.int64)
    else:
        picked = np.flatnonzero(np.random.default_rng(_lots.getrandbits(128)).random(n_bundles) < share)
    return picked if len(picked) else None


def records_of(
    gate_input: GateInput, decisions: Decisions, bundles: Integers, version: Version, runtime: Runtime
) -> list[Record]:
    """Make a record of each of those bundles. Their times keep their order, a microsecond apart."""
    request, measured, _ = gate_input
    items, view = measured.items, measured.items.class_view
    if len(bundles) < items.n_bundles:
        rows = items.rows_of(bundles)
        decisions, view = decisions.take(rows, bundles), view and view.take(rows)
    decided = decisions.rows(view, None)
    briefs = decided.spread(list(map(brief, decided.distinct)))
    closed = [0] * len(bundles) if decisions.closed is None else decisions.closed.tolist()

    records, start = [], 0
    kept = keep(request, measured, bundles, runtime)
    for at, (number, bundle, code) in enumerate(zip(bundles.tolist(), kept, closed, strict=True), now()):
        end = start + len(bundle.predictions)
        note, n_seen = note_on(request.notes, number), version.n_seen(bundle.segment)
        content = Content(note, REASONS[code], briefs[start:end], n_seen, bundle)
        audit_id = id_of(at, _lots.getrandbits(64))
        records.append(Record(audit_id, at, _lots.random(), version.number, bundle.form, content.packed()))
        start = end
    return records
