import re
from pathlib import Path

import pytest
from starlette.middleware.cors import CORSMiddleware

from demur.errors import ConfigurationError
from demur.server.http.routes import ROUTES
from demur.server.settings import load_settings

CALIBRATE = {"name": "gate", "inputs": {"values": list(range(9))}, "guarantee": "false_alarm"}


@pytest.mark.parametrize(
    ("key", "statuses"),
    [("all", [201, 200, 200, 204]), ("read", [403, 200, 200, 403]), ("wrong", [401] * 4), ("", [401] * 4)],
)
def test_what_each_key_may_do(start_api, key, statuses):
    with start_api(api_key="all", score_key="read") as api:
        api.headers["authorization"] = f"Bearer {key}".strip()
        replies = [
            api.post("/calibrate", json=CALIBRATE),
            api.post("/score", json={"values": [1]}),
            api.get("/info"),
            api.delete("/calibrations/gate"),
        ]
        assert [reply.status_code for reply in replies] == statuses
        for path in ("/health/live", "/health/ready", "/docs", "/openapi.json"):
            assert api.get(path).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://localhost"}, 201),
        ({"host": "[::1]:8000"}, 201),
        ({"origin": "https://site.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"host": "site.example"}, 403),
        ({"host": "site.example", "origin": "http://site.example"}, 403),
    ],
)
def test_a_web_page_cannot_reach_a_keyless_server(api, headers, status):
    assert api.post("/calibrate", json=CALIBRATE, headers=headers).status_code == status


def answered_as(api, hosts, path="/calibrations", **headers):
    return [host for host in hosts if api.get(path, headers={"host": host, **headers}).status_code == 200]


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "::", "10.1.2.3"])
def test_on_any_address_a_keyless_server_answers_only_as_hosts_that_cannot_be_rebound(start_api, address):
    safe = ["localhost", "LocalHost.:8700", "127.0.0.1:8000", "10.1.2.3:8000", "[fd00::1]:80", "demur:8000"]
    foreign = ["site.example:8000", "localhost.site.example", "127.0.0.1.site.example", "demur.example"]
    malformed = ["", "site.example@localhost", "localhost:80@site.example", "[site.example]"]
    with start_api(host=address) as api:
        for path in ("/calibrations", "/metrics", "/ui"):
            assert answered_as(api, safe + foreign + malformed, path) == safe
        assert answered_as(api, foreign, "/health/ready") == foreign
        refusal = api.get("/calibrations", headers={"host": "site.example"})
        assert refusal.status_code == 403
        assert re.search("'site.example'.*DEMUR_ALLOWED_HOSTS", refusal.json()["detail"])


def test_the_operator_names_other_hosts_and_a_key_allows_any(start_api, monkeypatch):
    monkeypatch.setenv("DEMUR_ALLOWED_HOSTS", '"Gate_1, http://robot.lan:8000/ *.svc.cluster.local,::1,"')
    named = ["gate_1:8000", "robot.lan", "demur.ml.svc.cluster.local.", "own.lan", "localhost"]
    others = ["demur", "my.robot.lan", "mysvc.cluster.local", "svc.cluster.local.example"]
    with start_api(host="own.lan") as api:
        assert answered_as(api, named + others) == named
        assert answered_as(api, named, origin="http://robot.lan") == ["robot.lan"]
    with start_api(api_key="all") as api:
        assert answered_as(api, others, authorization="Bearer all") == others


@pytest.mark.parametrize("listed", ["*", "demur;gate", "*demur", '["demur"]', "demur/score"])
def test_a_list_of_hosts_that_cannot_be_read_stops_the_start(listed, monkeypatch):
    monkeypatch.setenv("DEMUR_ALLOWED_HOSTS", listed)
    with pytest.raises(ConfigurationError, match=r"DEMUR_ALLOWED_HOSTS: .* is no host name"):
        load_settings()


def test_other_containers_reach_each_compose_service_by_its_name(start_api):
    compose = (Path(__file__).parents[2] / "docker-compose.yml").read_text()
    services = re.findall(r"^  ([\w-]+):\n    <<: \*(?:demur|replica)$", compose, re.M)
    listed = re.search(r"DEMUR_ALLOWED_HOSTS: ([^$]+)", compose)[1]
    assert len(services) > 1
    with start_api(host="0.0.0.0", allowed_hosts=listed) as api:
        assert answered_as(api, [*services, "site.example"]) == services


@pytest.mark.parametrize("sent_as", ["/demur", ""], ids=["prefix kept", "prefix taken off"])
def test_under_a_root_path_every_route_and_guard_works_as_without(start_api, database_url, sent_as):
    def statuses(api, prefix):
        found = []
        for key in ("", "read", "all"):
            api.headers["authorization"] = f"Bearer {key}".strip()
            for route in sorted(ROUTES, key=lambda route: route.method == "DELETE"):
                body = route.operation.bodies[0].example if route.operation.bodies else None
                for query in ("?version=2", ""):
                    path = prefix + route.path.format(name="example") + query
                    found.append(api.request(route.method, path, json=body).status_code)
            for path in ("/health/ready", "/info", "/metrics", "/docs", "/openapi.json", "/absent"):
                found.append(api.get(prefix + path).status_code)
        return found

    with start_api(api_key="all", score_key="read", database_url=f"{database_url}.other") as api:
        without = statuses(api, "")
    with start_api(api_key="all", score_key="read", root_path="/demur") as api:
        assert statuses(api, sent_as) == without
        assert 'route="/calibrations/{name}",status="204"' in api.get(f"{sent_as}/metrics").text
        for asset in re.findall(r'(?:src|href)="([^"]+)"', api.get(f"{sent_as}/docs").text):
            assert api.get(asset).status_code == 200
    assert set(without) == {200, 201, 204, 401, 403, 404, 422}


def test_a_hosts_middleware_sees_every_operation(start_api):
    api = start_api()
    api.app.add_middleware(CORSMiddleware, allow_origins=["http://localhost"])
    with api:
        for path in ("/score", "/score/custom/"):
            reply = api.post(
                path, json={"values": [1]}, headers={"origin": "http://localhost"}, follow_redirects=False
            )
            assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (
                200,
                "http://localhost",
            )
