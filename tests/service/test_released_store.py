"""A store and an export that each release wrote, with every kind and guarantee, and what it replied."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from demur.cli import cli

STORES = Path(__file__).with_name("stores")
OUTDATED = ("bounds", "angles", "log-probs", "last-number", "boxed", "last-line", "claims")


@pytest.fixture(params=["released", "released_0.2.0"])
def release(request):
    """The start of its files' names. The first is 0.1.0."""
    return request.param


def replies_of(release):
    return list(map(json.loads, (STORES / f"{release}_replies.jsonl").read_text("utf-8").splitlines()))


def transfer(*arguments, url):
    result = CliRunner().invoke(cli, ["calibrations", *map(str, arguments)], env={"DEMUR_DATABASE_URL": url})
    assert result.exit_code == 0, result.output
    return result.output


def check_is_whole(api, release):
    replies = replies_of(release)
    assert len(api.get("/calibrations").json()["calibrations"]) == len(
        {r["summary"]["name"] for r in replies}
    )
    for released in replies:
        request, before = released["request"], released["summary"]
        path, reply = f"/calibrations/{request['calibration']}", api.score(**request)
        summary, feedback = api.get(path).json(), {"id": "first", "inputs": request, **released["truth"]}
        assert before["options"].items() <= summary["options"].items()
        for key in before.keys() - {"warnings", "options", "state", "segments"}:
            assert summary[key] == before[key], (path, key)
        for name, figures in (before.get("segments") or {}).items():
            assert figures.items() <= summary["segments"][name].items()
        if released.get("refused"):
            api.score(409, **released["refused"])
        outdated = release == "released" and before["name"].startswith(OUTDATED)
        assert summary["state"] == ("outdated" if outdated else before["state"])
        if outdated:
            assert {decision["reason"] for decision in reply["decisions"]} == {"outdated"}
            assert "Calibrate again" in reply["metadata"]["warnings"][-1]
            assert "Calibrate again" in api.call(f"{path}/feedback", feedback, 409)["detail"]
            continue
        assert reply["uncertainty"] == pytest.approx(released["uncertainty"], rel=1e-10), path
        for now, then in zip(reply["decisions"], released["decisions"], strict=True):
            assert then.items() <= now.items(), path
        if before["guarantee"] != "empirical":
            repeat = api.call(f"{path}/feedback", feedback)
            assert (repeat["counted"], repeat["n"]) == (False, released["feedback_n"])
    assert api.calibrate({"values": list(range(9))}, name="gone", guarantee="false_alarm")["version"] == 2


def test_the_store_opens_whole_and_takes_its_own_export(start_api, tmp_path, release):
    url = f"sqlite:///{shutil.copy(STORES / f'{release}.db', tmp_path)}"
    assert "Imported 0" in transfer("import", STORES / f"{release}_export.json", url=url)
    assert f"Exported {len(replies_of(release))}" in transfer("export", tmp_path / "again.json", url=url)
    transfer("import", tmp_path / "again.json", url=(moved := f"sqlite:///{tmp_path}/moved.sqlite3"))
    for each in (url, moved):
        with start_api(database_url=each) as api:
            check_is_whole(api, release)


def test_the_export_imports_whole(start_api, either_database, release):
    transfer("import", STORES / f"{release}_export.json", url=either_database)
    with start_api(database_url=either_database) as api:
        check_is_whole(api, release)


def test_an_older_calibration_lacks_the_new_traits_and_goes_on_serving(start_api, tmp_path):
    with start_api(database_url=f"sqlite:///{shutil.copy(STORES / 'released_0.2.0.db', tmp_path)}") as api:
        assert api.reasons("logits-error", logits=[[0.7, 0.2, 0.1]] * 9)[0] != "unscorable"


def test_an_option_that_is_newer_than_a_calibration_cannot_change_its_score(start_api, tmp_path):
    replies = replies_of("released")
    request = next(each["request"] for each in replies if each["summary"]["name"] == "actions-false_alarm")
    with start_api(database_url=f"sqlite:///{shutil.copy(STORES / 'released.db', tmp_path)}") as api:
        assert "columns" in api.score(409, **request, columns=[0])["detail"]
