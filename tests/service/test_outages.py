"""Real servers, real databases, and what happens when either dies."""

import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
from local_server import local_server
from processes import eventually, process_family, signal_all

from demur_client import (
    Client,
    DemurError,
    InvalidRequestError,
    NotFoundError,
    TransportError,
    UnavailableError,
)

pytestmark = pytest.mark.stress


def alarm_at(client, threshold, size=9):
    return client.calibrate("gate", {"values": np.full(size, threshold)}, guarantee="false_alarm")


def reason(client, name="gate"):
    try:
        return client.score_custom([5], calibration=name).decision.reason
    except NotFoundError:
        return "gone"


def test_sigkill_in_mid_write_loses_no_version_that_got_its_201(either_database, start_api):
    made, numbers = [], count()

    def write(url):
        with Client(url) as client, suppress(TransportError):
            while True:
                made.append(alarm_at(client, next(numbers), size=2000))

    with (
        local_server("--workers", "2", DEMUR_DATABASE_URL=either_database) as server,
        ThreadPoolExecutor(6) as pool,
    ):
        writers = [pool.submit(write, server.url) for _ in range(6)]
        try:
            eventually(lambda: len(made) > 150)
        finally:
            signal_all(process_family(server.process.pid), signal.SIGKILL)
    assert [writer.exception() for writer in writers] == [None] * 6

    with start_api(database_url=either_database) as api:
        stored = api.get("/calibrations/gate/versions").json()["calibrations"]
        assert [each["version"] for each in stored] == list(range(1, len(stored) + 1))
        assert len({each["threshold"] for each in stored}) == len(stored)
        assert all(stored[each.version - 1]["threshold"] == each.threshold for each in made)
        assert (
            api.call("/calibrations/gate/check", {"inputs": {"values": [stored[-1]["threshold"]]}})["p_value"]
            == 1
        )


def test_a_full_disk_gives_an_error_and_harms_nothing():
    with local_server() as server, Client(server.url) as client:
        alarm_at(client, 1)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        with pytest.raises(UnavailableError):
            alarm_at(client, 9, size=500_000)
        assert (reason(client), len(client.calibration_versions("gate"))) == ("alarm", 1)
        time.sleep(1.5)  # past a try at writing again
        assert ("demur_store_up 0.0" in client.metrics(), client.ready()["store"]) == (True, "unavailable")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert eventually(lambda: "demur_store_up 1.0" in client.metrics())
        assert (alarm_at(client, 9, size=500_000).version, reason(client)) == (2, None)


@pytest.fixture(scope="module")
def replicas(postgres):
    url = postgres.new_database()
    with (
        local_server(DEMUR_DATABASE_URL=url) as one,
        local_server(DEMUR_DATABASE_URL=url) as other,
    ):
        yield Client(one.url), Client(other.url)
        assert "hunter2" not in one.log.read_text()


def test_every_change_reaches_the_other_replica(replicas):
    one, other = replicas
    alarm_at(one, 1)
    assert eventually(lambda: reason(other) == "alarm")
    alarm_at(one, 9)
    assert eventually(lambda: reason(other) is None)
    one.feedback("gate", "a", {"values": [10] * 99}, correct=[True] * 99, random=True)
    assert eventually(lambda: reason(other) == reason(other, "gate@2") == "suspended")
    assert reason(other, "gate@1") == "alarm"
    one.delete_calibration("gate")
    assert eventually(lambda: reason(other) == reason(other, "gate@1") == "gone")


def test_a_streamed_episode_alternates_between_replicas(replicas):
    rng = np.random.default_rng(0)
    replicas[0].calibrate(
        "arm", {"episodes": [{"chunks": rng.random((10, 4, 2))} for _ in range(19)], "stride": 1}
    )
    chunks, state = rng.random((30, 4, 2)), None
    for step, chunk in enumerate(chunks):
        result = replicas[step % 2].score_rollouts(
            [{"chunks": [chunk], "state": state}], calibration="arm", stream=True
        )
        state = result.details["episodes"][0]["state"]
    one, other = (client.score_rollouts([{"chunks": chunks}], calibration="arm") for client in replicas)
    assert one == other
    assert (result.decision.reason, result.decision, result.scores) == ("alarm", one.decision, one.scores)


@pytest.mark.parametrize("outage", ["crash", "freeze"])
def test_scoring_outlasts_the_database_and_recovers_unaided(replicas, postgres, outage):
    client, _ = replicas

    def warnings():
        return client.score_custom([5], calibration="gate").metadata["warnings"]

    def can_write():
        with suppress(DemurError):
            return alarm_at(client, 1)

    before = alarm_at(client, 9)
    with postgres.crashed() if outage == "crash" else postgres.frozen():
        eventually(warnings)
        assert ("unavailable" in warnings()[0], reason(client), client.ready()["store"]) == (
            True,
            None,
            "unavailable",
        )
        for refused in (
            lambda: alarm_at(client, 1),
            lambda: client.delete_calibration("gate"),
            lambda: reason(client, "new"),
        ):
            with pytest.raises(UnavailableError):
                refused()
        large = client.score_custom(
            np.zeros(200_000), calibration="gate"
        )  # for a helper that is yet to start
        assert "unavailable" in large.metadata["warnings"][0]
    eventually(lambda: not warnings() and can_write())
    assert (reason(client), client.calibration("gate").version) == ("alarm", before.version + 1)


def test_sigkill_of_a_replica_under_load_loses_no_label_and_counts_none_twice(postgres):
    url, acknowledged, is_over = postgres.new_database(), {}, threading.Event()

    def serve_and_label(scoring, labelling):
        """Each call of labels goes to both replicas at once, and so races itself."""
        while not is_over.is_set():
            with suppress(TransportError, InvalidRequestError):  # a record may die with its replica
                values = np.random.default_rng().random(20)
                decisions = scoring.score_custom(values, calibration="gate").decisions
                items = [
                    {"id": d.audit_id, "correct": bool(v < 0.97)}
                    for d, v in zip(decisions, values, strict=True)
                ]
                calls = [racing.submit(client.label, "gate", items) for client in (labelling, scoring)]
                if any([call.exception() is None for call in calls]):  # noqa: C419  it waits for both
                    acknowledged.update({item["id"]: item["correct"] for item in items})

    with (
        local_server(DEMUR_DATABASE_URL=url) as doomed,
        local_server(DEMUR_DATABASE_URL=url) as survivor,
        Client(doomed.url) as one,
        Client(survivor.url) as other,
        ThreadPoolExecutor(4) as pool,
        ThreadPoolExecutor(8) as racing,
    ):
        one.start_audit("gate", 1)
        one.calibrate("gate", {"values": np.linspace(0, 1, 50)}, correct=[True] * 50)
        eventually(lambda: other.score_custom([0], calibration="gate@1").decision.audit_id)
        eventually(lambda: other.score_custom([0], calibration="gate").decision)
        callers = [pool.submit(serve_and_label, *pair) for pair in [(one, other), (other, one)] * 2]
        try:
            eventually(lambda: len(acknowledged) >= 400)
            signal_all(process_family(doomed.process.pid), signal.SIGKILL)
            eventually(lambda: len(acknowledged) >= 800)
        finally:
            is_over.set()
        assert [caller.exception() for caller in callers] == [None] * 4

        stored, feedback = other.audit("gate").n_labelled, other.status("gate").feedback
        again = [{"id": audit_id, "correct": correct} for audit_id, correct in acknowledged.items()]
        assert other.label("gate", again).n_labelled == stored == feedback["n"]
        assert stored - len(acknowledged) in range(0, 81, 20)  # a call may be stored, and its reply lost

        # A large call goes to a helper, which has no store of its own.
        ids = [each.audit_id for each in other.score_custom(np.zeros(30_000), calibration="gate").decisions]
        assert (
            other.label("gate", [{"id": each, "correct": True} for each in ids]).n_labelled == stored + 30_000
        )
        assert other.calibrate("gate", from_audit=True).n > 0
