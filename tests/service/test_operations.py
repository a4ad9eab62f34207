import asyncio
import json
import socket
import time
from contextlib import suppress
from pathlib import Path

import httpx
import msgpack
import pytest
from local_server import local_server
from prometheus_client.parser import text_string_to_metric_families

from demur.errors import BusyError
from demur.reading.wire import body
from demur.server.jobs.lanes import Lane

KEY = {"authorization": "Bearer the-secret-key"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = {"DEMUR_API_KEY": "the-secret-key", "DEMUR_UPLOAD_TIMEOUT_S": "1"}
    with local_server("--workers", "2", **settings) as running:
        yield running


def post(server, path, headers=KEY, **document):
    return httpx.post(server.url + path, json=document, headers=headers, trust_env=False)


def begin_upload(server, length, first=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = f"POST /score HTTP/1.1\r\nHost: localhost\r\nAuthorization: {KEY['authorization']}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + first)
    return connection


def test_metrics_add_up_over_workers(server):
    post(server, "/calibrate", name="counted", inputs={"values": list(range(9))}, guarantee="false_alarm")
    workers, sent, deadline = set(), 0, time.monotonic() + 60
    while len(workers) < 2 and time.monotonic() < deadline:
        reply = post(server, "/score/custom", values=[1, 2, 3, 99], calibration="counted")
        workers.add(reply.headers["x-request-id"].partition("-")[0])
        sent += 1
    post(server, "/score/custom", values=[None])
    text = httpx.get(f"{server.url}/metrics", headers=KEY, trust_env=False).text
    got = {
        (s.name, *sorted(s.labels.values())): s.value
        for family in text_string_to_metric_families(text)
        for s in family.samples
    }
    assert len(workers) == 2
    assert (
        got["demur_requests_total", "/score/custom", "200"],
        got["demur_requests_total", "/score/custom", "422"],
    ) == (sent, 1)
    assert got["demur_request_seconds_count", "/score/custom"] == sent + 1
    assert (got["demur_decisions_total", "answer", "counted"], got["demur_abstain_rate", "counted"]) == (
        3 * sent,
        0.25,
    )


def test_logs_are_json_lines_and_keep_no_secret_nor_does_the_store(server):
    inputs = {"prompts": [{"samples": ["private words"] * 2, "question": "private question"}] * 30}
    post(server, "/calibrate", name="qa", inputs=inputs, labels=["private words"] * 30).raise_for_status()
    post(
        server, "/calibrations/qa/feedback", id="private id", inputs=inputs, correct=[True] * 30
    ).raise_for_status()
    post(
        server,
        "/private-path?private=1",
        {"authorization": "Bearer private-key", "x-request-id": "private id"},
    )
    assert (
        post(server, "/score", KEY | {"x-request-id": "abc-1"}, private=1).headers["x-request-id"] == "abc-1"
    )
    deadline = time.monotonic() + 30
    while '"abc-1"' not in server.log.read_text() and time.monotonic() < deadline:
        time.sleep(0.1)
    events = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [(each["route"], each["status"]) for each in events if each.get("request_id") == "abc-1"] == [
        ("/score", 422)
    ]
    kept = b"".join(path.read_bytes() for path in server.log.parent.iterdir())
    assert (b"private" in kept, b"secret" in kept, b"qa" in kept) == (False, False, True)


def test_a_failure_is_logged_by_its_place_and_not_its_words(api, monkeypatch):
    events = []
    monkeypatch.setattr(api.app.state.request_log, "add", events.append)
    monkeypatch.setattr("demur.scoring.kinds.classifier.score_logits", lambda *_: int("private"))
    api.score(500, logits=[0, 1])
    assert ("ValueError" in events[0]["cause"], "private" in str(events)) == (True, False)


def test_a_stalled_or_dripping_upload_times_out(server):
    with begin_upload(server, 100, b"{") as stalled, begin_upload(server, 10_000) as dripping:
        with suppress(OSError):
            for _ in range(15):
                dripping.sendall(b" ")
                time.sleep(0.1)
        assert [each.recv(12) for each in (stalled, dripping)] == [b"HTTP/1.1 408"] * 2


def test_bytes_in_flight_are_bounded_and_small_calls_still_served():
    with local_server(DEMUR_MAX_BODY_MB="1", DEMUR_MAX_IN_FLIGHT_MB="1", DEMUR_JOB_PROCESSES="0") as server:
        values = [0.5] * 100_000
        with begin_upload(server, 2**20, b" " * (2**20 - 1)):
            replies = (post(server, "/score", values=values) for _ in range(50))
            assert next(each for each in replies if each.status_code != 200).headers["retry-after"] == "1"
            assert post(server, "/score", values=[1]).status_code == 200
        assert any(post(server, "/score", values=values).status_code == 200 for _ in range(50))

        with begin_upload(server, 15, b'{"values":') as unfinished:  # and SIGTERM lets it finish
            post(server, "/score", values=[1])
            server.process.terminate()
            while server.is_ready():
                time.sleep(0.05)
            unfinished.sendall(b" [1]}")
            assert unfinished.recv(12) == b"HTTP/1.1 200"
        server.process.wait(60)


def test_a_full_lane_refuses_at_once_and_frees_its_places():
    async def crowd():
        lane = Lane(room=2, threads=1)
        first = await asyncio.gather(*(lane.run(lambda: "done") for _ in range(3)), return_exceptions=True)
        return first, await lane.run(lambda: "done")

    (one, two, third), later = asyncio.run(crowd())
    assert (one, two, type(third), later) == ("done", "done", BusyError, "done")


@pytest.mark.parametrize("document", [{"values": [[]] * 200}, {"values": [0] * 2000}])
def test_too_many_listed_values_get_413(api, monkeypatch, document):
    monkeypatch.setattr(body, "MAX_CONTAINERS", 100)
    monkeypatch.setattr(body, "MAX_VALUES", 1000)
    api.score(413, **document)
    assert (
        api.post(
            "/score", content=msgpack.packb(document), headers={"content-type": "application/msgpack"}
        ).status_code
        == 413
    )


def test_a_huge_shape_gets_413_and_the_limits_are_stated(api):
    api.score(413, logits={"shape": [10**6, 10**6], "datatype": "FP32", "data": ""})
    reference = Path(__file__).parents[2] / "docs" / "reference"
    docs = (reference / "limits.md").read_text("utf-8") + (reference / "gateway.md").read_text("utf-8")
    assert [name for name in api.get("/info").json()["limits"] if f"`{name}`" not in docs] == []
