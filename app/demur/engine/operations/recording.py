"""Recording the bundles of a scored request that its name's audit has picked.

The scoring operation calls `record` once it has decided. No fault here costs the reply: a bundle that cannot
be recorded gets no id, and is counted as lost.

A *bundle* is what is sent as one: an image with its objects, a response with its claims, or a single item.
"""

import logging

from demur.deciding.audit.picking import Pick, UnmadeRecords, describe_picks
from demur.deciding.audit.records import MAX_RECORD_BYTES
from demur.deciding.calibration.pipeline import GateInput
from demur.deciding.calibration.version import Version
from demur.engine.operations.base import Resources
from demur.reading.cost import Cost
from demur.scoring.copied_rows import copy_rows
from demur.scoring.items.decisions import AuditIds, Decisions
from demur.scoring.items.scored import Items
from demur.scoring.kept import keep
from demur.scoring.kinds.base import ScoreRequest
from demur_core.arrays import Integers

_log = logging.getLogger(__name__)
_NEGLIGIBLE_SECONDS = 1e-5  # of scoring; to record so little takes under a millisecond
_MOST_PICKS = 400_000  # of one request; the buffer has no room for more
_NO_ROOM = "The audit had no room for the {} items that it picked, so they were not recorded."
_TOO_LARGE = f"{{}} picked items were not recorded, since each would take over {MAX_RECORD_BYTES} bytes."


def cost_with_recording(request: ScoreRequest, scoring: Cost, share: float) -> Cost:
    """Add to the cost of scoring a request that of recording this share of its items."""
    if share * scoring.seconds < _NEGLIGIBLE_SECONDS:
        return scoring
    measuring_again = 5 * scoring.seconds  # a reply's scores may be approximate, and a record's are exact
    packing = 1e-5 * request.reply_numbers(frozenset())
    return scoring._replace(seconds=scoring.seconds + share * (measuring_again + packing))


def record(
    resources: Resources, gate_input: GateInput, decisions: Decisions, bundles: Integers, version: Version
) -> None:
    """Send the picked bundles on their way to the store, and give their decisions the ids."""
    try:
        ids = _send_to_store(resources, gate_input, decisions, bundles, version)
    except Exception:
        _log.exception("The audit of %s cannot record what it picked.", version.name)
        resources.audits.count_loss(version.name, "fault", len(bundles))
    else:
        decisions.audit_ids = AuditIds(ids, _ids_by_item(ids, gate_input.measured.items))


def _send_to_store(
    resources: Resources, gate_input: GateInput, decisions: Decisions, bundles: Integers, version: Version
) -> dict[int, str]:
    """Put the bundles in the audit's buffer, and return the id of each one that it took."""
    request, measurement, _ = gate_input
    audits = resources.audits
    if len(bundles) > _MOST_PICKS:
        audits.count_loss(version.name, "buffer_full", len(bundles))
        measurement.warnings.append(_NO_ROOM.format(len(bundles)))
        return {}

    picks = describe_picks(request, measurement.items, decisions, bundles, version)
    ids = {bundle: pick.id for bundle, pick in zip(bundles.tolist(), picks, strict=True)}
    rows = copy_rows(request, bundles)
    if rows is not None:  # they are few and small, so the buffer's thread makes their records later
        has_room = audits.add_unmade(version.name, UnmadeRecords.of(picks, rows))
    else:
        kept = keep(request, measurement, bundles, resources.runtime)
        records = [record for record in map(Pick.record_with, picks, kept) if record.fits]
        n_too_large = len(picks) - len(records)
        if n_too_large:
            audits.count_loss(version.name, "too_large", n_too_large)
            measurement.warnings.append(_TOO_LARGE.format(n_too_large))
            fitting = {record.id for record in records}
            ids = {bundle: audit_id for bundle, audit_id in ids.items() if audit_id in fitting}
        has_room = audits.add(version.name, records)
    if not has_room:
        measurement.warnings.append(_NO_ROOM.format(len(ids)))
        return {}
    return ids


def _ids_by_item(ids_by_bundle: dict[int, str], items: Items) -> dict[int, str]:
    """Give each item of a picked bundle that bundle's id."""
    if items.bundles is None:
        return ids_by_bundle
    bundle_of_item = items.bundles.of_item.tolist()
    return {
        item: ids_by_bundle[bundle] for item, bundle in enumerate(bundle_of_item) if bundle in ids_by_bundle
    }
