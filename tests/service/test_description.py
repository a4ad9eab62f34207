import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from local_server import local_server

from demur.scoring.kinds.table import KINDS

DESCRIPTION = Path(__file__).parents[2] / "openapi" / "openapi.json"


def test_the_committed_description_is_current(api):
    assert json.loads(DESCRIPTION.read_text()) == api.get("/openapi.json").json(), "run `make openapi`"


def test_every_route_works_with_its_examples(api):
    paths = api.get("/openapi.json").json()["paths"]
    operations = [(method, path, operation) for path in paths for method, operation in paths[path].items()]
    deletions = [each for each in reversed(operations) if each[0] == "delete"]  # the audit, and then its name
    for method, path, operation in [each for each in operations if each not in deletions] + deletions:
        values = {p["name"]: p["examples"]["example"]["value"] for p in operation.get("parameters", [])}
        bodies = [None]
        if "requestBody" in operation:
            examples = operation["requestBody"]["content"]["application/json"]["examples"]
            bodies = [example["value"] for example in examples.values()]
        if path.endswith("/labels"):  # only the audit can give an id
            api.put("/calibrations/example/audit", json={"share": 1})
            (decision,) = api.score(probs=[0.9, 0.1], calibration="example")["decisions"]
            bodies[0]["items"][0]["id"] = decision["audit_id"]
        for body in bodies:
            reply = api.request(method, path.format(**values), json=body)
            assert reply.is_success, (path, reply.text)


def test_the_docs_page_loads_nothing_from_elsewhere(api):
    page = api.get("/docs").text
    assert "http:" not in page
    assert "https:" not in page
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(assets) == 3
    assert all(api.get(asset).status_code == 200 for asset in assets)


@pytest.mark.stress
def test_schemathesis_finds_no_server_error_and_no_undescribed_reply(tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # The contract's reply where no text model is turned on is a 503.
    allowed = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "503"]\n'
    (tmp_path / "schemathesis.toml").write_text(allowed)
    with local_server() as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "20", "--seed", "1"]
        run = subprocess.run(
            [*command, "--suppress-health-check", "all"], cwd=tmp_path, capture_output=True, text=True
        )
    assert run.returncode == 0, run.stdout[-4000:]


def test_a_generated_client_has_no_default_to_send_for_a_kept_option(api):
    schemas = api.get("/openapi.json").json()["components"]["schemas"]
    for kind in KINDS.values():
        fields = schemas[kind.__name__]["properties"]
        assert [option for option in kind.kept_options if "default" in fields[option]] == []
