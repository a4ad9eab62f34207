"""Recording the items of a scored request that its name's audit picks. No fault here costs the reply."""

import logging

from demur.deciding.audit.picking import records_of
from demur.deciding.audit.records import MAX_RECORD_BYTES
from demur.deciding.calibration.pipeline import GateInput
from demur.deciding.calibration.version import Version
from demur.engine.operations.base import Resources
from demur.reading.cost import Cost
from demur.scoring.items.decisions import AuditIds, Decisions
from demur.scoring.items.scored import Items
from demur.scoring.kinds.base import ScoreRequest
from demur_core.arrays import Integers

_log = logging.getLogger(__name__)
_MOST_PICKS = 400_000  # of one request; the buffer has no room for more
_NO_ROOM = "The audit had no room for the {} items that it picked, so they were not recorded."
_TOO_LARGE = f"{{}} picked items were not recorded, since each would take over {MAX_RECORD_BYTES} bytes."


def seconds_to_record(request: ScoreRequest, scoring: Cost) -> float:
    """Estimate what recording every item would add. Quick scores must be worked out again exactly."""
    return 5 * scoring.seconds + 1e-5 * request.reply_numbers(frozenset())


def record(
    resources: Resources, gate_input: GateInput, decisions: Decisions, bundles: Integers, version: Version
) -> None:
    """Hand on the records of the picked bundles, and give their decisions the ids."""
    try:
        ids = _hand_on(resources, gate_input, decisions, bundles, version)
    except Exception:
        _log.exception("The audit of %s cannot record what it picked.", version.name)
        resources.audits.count_loss(version.name, "fault", len(bundles))
    else:
        decisions.audit_ids = AuditIds(ids, _by_item(ids, gate_input.measured.items))


def _hand_on(
    resources: Resources, gate_input: GateInput, decisions: Decisions, bundles: Integers, version: Version
) -> dict[int, str]:
    """Give the id of each bundle that is on its way to the store."""
    runtime, _, audits = resources
    warnings = gate_input.measured.warnings
    if len(bundles) > _MOST_PICKS:
        audits.count_loss(version.name, "buffer_full", len(bundles))
        warnings.append(_NO_ROOM.format(len(bundles)))
        return {}
    made = zip(bundles.tolist(), records_of(gate_input, decisions, bundles, version, runtime), strict=True)
    records = {bundle: record for bundle, record in made if len(record.body) <= MAX_RECORD_BYTES}
    if n_too_large := len(bundles) - len(records):
        audits.count_loss(version.name, "too_large", n_too_large)
        warnings.append(_TOO_LARGE.format(n_too_large))
    if records and not audits.add(version.name, list(records.values())):
        warnings.append(_NO_ROOM.format(len(records)))
        return {}
    return {bundle: record.id for bundle, record in records.items()}


def _by_item(of_bundle: dict[int, str], items: Items) -> dict[int, str]:
    if items.bundles is None:
        return of_bundle
    owners = enumerate(items.bundles.of_item.tolist())
    return {item: of_bundle[bundle] for item, bundle in owners if bundle in of_bundle}
