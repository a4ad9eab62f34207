"""The table of operations, from which the engine's methods, the routes and their description are drawn."""

from demur.engine.operations import analysing, auditing, calibrating, scoring, versions

_IN_ORDER = (
    scoring.score,
    calibrating.make_calibration,
    calibrating.take_feedback,
    calibrating.check,
    versions.list_calibrations,
    versions.read_calibration,
    versions.list_versions,
    versions.activate,
    versions.read_status,
    versions.delete_calibration,
    auditing.start_audit,
    auditing.read_audit,
    auditing.stop_audit,
    auditing.label,
    analysing.evaluate,
    analysing.total_correlation,
    analysing.fuse,
    analysing.compare_mutants,
)
OPERATIONS = {operation.name: operation for operation in _IN_ORDER}
