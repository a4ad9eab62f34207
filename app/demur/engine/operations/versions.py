"""The operations that list, read, activate and delete a calibration's stored versions.

Each returns a task that only waits for the store. A reference is `name`, for the active version, or `name@3`.
"""

from demur.deciding.calibration.status import ActivateRequest, Status, status_of
from demur.deciding.calibration.summary import CalibrationList, CalibrationSummary, summarise
from demur.engine.operations.base import Resources, Task, in_the_store, operation
from demur.errors import UnknownCalibrationError
from demur.reading.wire.body import Document


@operation(
    "list_calibrations",
    "GET",
    "/calibrations",
    tag="Calibrations",
    summary="The active version of each",
    reply=CalibrationList,
)
def list_calibrations(resources: Resources, _: Document, __: object) -> Task:
    return in_the_store(
        lambda: CalibrationList(calibrations=list(map(summarise, resources.calibrations.current())))
    )


@operation(
    "read_calibration",
    "GET",
    "/calibrations/{name}",
    tag="Calibrations",
    summary="The active version, or with `name@3` the third",
    reply=CalibrationSummary,
)
def read_calibration(resources: Resources, _: Document, reference: str) -> Task:
    return in_the_store(lambda: summarise(resources.calibrations.stored(reference)))


@operation(
    "list_versions",
    "GET",
    "/calibrations/{name}/versions",
    tag="Calibrations",
    summary="Every version, oldest first",
    reply=CalibrationList,
)
def list_versions(resources: Resources, _: Document, name: str) -> Task:
    history = resources.calibrations.history
    return in_the_store(lambda: CalibrationList(calibrations=history(name)))


@operation(
    "activate",
    "PUT",
    "/calibrations/{name}/active",
    tag="Calibrations",
    summary="Promote a version, or roll back to one",
    bodies=(ActivateRequest,),
    reply=CalibrationSummary,
    changes_something=True,
)
def activate(resources: Resources, document: Document, name: str) -> Task:
    number = ActivateRequest.parse(document).version
    return in_the_store(lambda: summarise(resources.calibrations.activate(name, number)))


@operation(
    "read_status",
    "GET",
    "/calibrations/{name}/status",
    tag="Calibrations",
    summary="Its state, and how much feedback has checked its promise",
    reply=Status,
)
def read_status(resources: Resources, _: Document, reference: str) -> Task:
    """Return the task that gives a version's state, and the account of its feedback."""

    def run() -> Status:
        standing = resources.calibrations.standing(reference)
        is_audited = resources.audits.share_of(standing.version.name) is not None
        return status_of(standing, is_audited)

    return in_the_store(run)


@operation(
    "delete_calibration",
    "DELETE",
    "/calibrations/{name}",
    tag="Calibrations",
    summary="Delete every version, and any audit. Their numbers are not used again",
    reply=None,
    status=204,
    changes_something=True,
)
def delete_calibration(resources: Resources, _: Document, name: str) -> Task:
    """Return the task that deletes a name's versions and its audit. The name must have one or the other."""

    def run() -> None:
        had_an_audit = resources.audits.stop(name)
        try:
            resources.calibrations.delete(name)
        except UnknownCalibrationError:
            if not had_an_audit:
                raise

    return in_the_store(run)
