"""What the pages, the metrics and the commands say of an adaptive gate."""

import json
import re
import shlex

import numpy as np
import pytest
from adaptive_gates import SCORES, decide, drive_to_the_floor, figures, label, started
from commands import invoke
from shown import drawn, page, rows, series, words
from typer.testing import CliRunner

from demur import Engine
from demur.cli import cli
from demur.server.ui.adaptive_plots import adaptive_figures
from demur.server.ui.plot import Plot, Scale
from demur.store.adaptive_states import read_history


def follow(engine, turns=12, **inputs):
    """Label items of which those over 0.3 are wrong. Give the running counts of answers and wrong ones."""
    generator, counts = np.random.default_rng(0), []
    for _ in range(turns):
        values = generator.random(50)
        served = decide(engine, values=values, **inputs)
        label(engine, served, (values < 0.3).tolist())
        answered = np.array([each["action"] == "answer" for each in served])
        counts.append((answered.sum(), (answered & (values >= 0.3)).sum()))
    return np.cumsum(counts, axis=0).T


def state(api):
    """Give the gate's state in the list. No page may speak of what only a fixed gate has."""
    for path in ("/ui", "/ui/gate", "/ui/gate/review"):
        if api.get(path).status_code == 200:
            assert not re.search("delta|evidence|feedback", words(page(api, path)), re.I)
    return rows(page(api))["gate"]


def test_each_state_reads_rightly(api, database_url):
    with started(database_url, {"values": SCORES[:10]}, correct=[False] * 10) as engine:
        assert state(api) == "closed"
        label(engine, decide(engine, values=np.zeros(30) - 1), [True] * 30)
        assert state(api) == "following labels"
        assert "It answered none of its labelled items" in page(api, "/ui/gate")
        engine.stop_audit("gate")
        assert state(api) == "audit stopped"
        assert "1 of 1 calibration needs attention" in page(api)
        assert series(api, "demur_adaptive_audit_stopped", "calibration", "version") == {("gate", "1"): 1}
    with started(database_url, alpha=0.5) as engine:
        assert state(api) == "no labels yet"
        assert "version 1 following labels" in words(page(api, "/ui/gate"))
        drive_to_the_floor(engine)
        assert state(api) == "reached the floor"
        assert "of 2 labels for a new gate" in words(page(api, "/ui/gate/review"))


def test_the_plots_and_metrics_show_what_was_served(api, database_url):
    with started(database_url) as engine:
        answers, wrong = follow(engine)
        today, calibrations = figures(engine), engine.resources.calibrations
        with calibrations.reading() as connection:
            history = [moment.position for moment in read_history(connection, "gate", 1)]
        plots = [each.plot for each in adaptive_figures(calibrations.stored("gate").definition, history)]
    threshold, rate, error, balance = plots
    labels = np.arange(50, 601, 50)
    assert drawn(threshold, "curve")[1][[0, -1]] == pytest.approx([SCORES[64], today["threshold"]], abs=1e-3)
    assert drawn(rate, "curve")[0] == pytest.approx(labels, abs=0.1)
    assert drawn(rate, "curve")[1] == pytest.approx(answers / labels, abs=1e-3)
    assert drawn(rate, "recent")[1] == pytest.approx(np.diff(answers, prepend=0) / 50, abs=1e-3)
    assert drawn(error, "curve")[1] == pytest.approx(wrong / answers, abs=1e-3)
    assert drawn(error, "limit")[1][-1] == pytest.approx(0.1 + today["allowance"] / answers[-1], abs=1e-3)
    assert drawn(balance, "curve")[1][1:] == pytest.approx(0.1 * answers - wrong, abs=0.1)

    shown = words(page(api, "/ui/gate"))
    assert f"threshold today {today['threshold']:.4g}" in shown
    assert f"today's threshold: 0% wrong at {(today['threshold'] >= SCORES).sum()}%" in shown
    gauges = {
        name: series(api, f"demur_adaptive_{name}", "calibration", "version", "segment")["gate", "1", ""]
        for name in ("allowance", "floor")
    }
    assert gauges == pytest.approx({"allowance": today["allowance"], "floor": -20 * np.log(40.2)})

    api.score(values=[9] * 200, calibration="gate")
    assert "far less than calibrated" not in page(api)


def test_a_line_has_a_gap_where_a_gate_was_closed():
    plot = Plot("", Scale(0, 4), Scale(0, 1))
    plot.line("curve", "", range(5), [1, 1, np.nan, 0, 0])
    assert plot.shapes[0].path == "M46.0 24.0L131.5 24.0h0M302.5 176.0L388.0 176.0h0"


def test_each_segment_has_a_row_and_a_link_to_its_own_plots(api, database_url):
    odd = "b&c #<i>"
    segments = ["a", odd] * 44 + ["shut"] * 10 + ["rare"] * 2
    with started(database_url, {"values": SCORES, "segments": segments}) as engine:
        answers, wrong = follow(engine, segments=odd)
    assert state(api) == "partly closed"
    html = page(api, "/ui/gate")
    assert re.search(f"shut closed .* a no labels yet .* {odd} following labels .* rare uncal", words(html))
    link = re.findall(r'href="(\?segment=[^"#]*)', html)[-1].replace("&amp;", "&")
    assert f"{wrong[-1]} of {answers[-1]} labelled answers were wrong" in words(page(api, f"/ui/gate{link}"))
    assert "Segment shut closed" in words(page(api, "/ui/gate?segment=absent"))


def test_the_review_page_counts_nothing_and_its_command_makes_an_adaptive_gate(api, database_url):
    with started(database_url) as engine:
        follow(engine, turns=2)
        shown = words(page(api, "/ui/gate/review"))
        assert not re.search(r"\d of \d+ labels", shown)
        command = re.search("demur (calibrate .*?) Or from", shown)[1]
        told = CliRunner().invoke(cli, shlex.split(command), env={"DEMUR_DATABASE_URL": database_url}).output
        assert f"Its threshold begins at {engine.calibration('gate@2')['threshold']:.6g}, and follows" in told


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run commands beside a file of 100 predictions, in which site b is always wrong and site c is rare."""
    monkeypatch.chdir(tmp_path)
    sites = ["a", "a", "b"] * 32 + ["c"] * 4
    lines = [f"{0.99 - row / 250},{int(site != 'b')},{site}" for row, site in enumerate(sites)]
    (tmp_path / "rows.csv").write_text("\n".join(["p,y,site", *lines]))
    return lambda command, exit_code=0: invoke(tmp_path, command.split(), exit_code)


CALIBRATE = "calibrate rows.csv --name gate --prob p --positive 1 --label y --independent --adaptive"


def test_calibrating_says_how_the_gate_begins(run):
    assert "--adaptive: follows the labels of an audit" in run(CALIBRATE, 1)
    run("audit start gate --share 1")
    assert "--delta: does not go with adaptive" in run(f"{CALIBRATE} --delta 0.05", 1)
    assert "It begins closed" in run(CALIBRATE)
    told = run(f"{CALIBRATE} --segment site")
    assert re.search(r"a: it answers 100.0%.*\n.*b: .* closed until.*\n.*c: its 4 items are too few", told)
    assert not re.search("None|delta|% confidence", told)
    assert "1 of 2 segments closed" in run("calibrations list")


def test_the_commands_show_where_it_stands(run, tmp_path):
    run("audit start gate --share 1")
    run(f"{CALIBRATE} --alpha 0.4")
    with Engine(f"sqlite:///{tmp_path}/store.sqlite3") as engine:
        served = decide(engine, probs=[[0.1, 0.9]] * 10)
    lines = [f"{each['audit_id']},{number > 0}" for number, each in enumerate(served)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,correct", *lines]))
    told = run("audit label gate labels.csv")
    threshold = json.loads(run("calibrations status gate"))["adaptive"]["threshold"]
    assert f"Its threshold is now {threshold:.6g}. Its balance is 3.0." in told
    assert "10.0% of those answers were wrong" in told
    assert f"threshold {threshold:.4g}, balance 3.0" in run("calibrations list")
    assert "demur audit label gate FILE" in run("calibrations feedback gate@1 labels.csv", 1)
    tried = run("calibrations back-test rows.csv --name gate --prob p --positive 1 --label y --independent")
    assert "held at today's threshold" in tried
    run("audit stop gate")
    assert "audit stopped" in run("calibrations list")
    assert "Its audit is stopped" in run("calibrations status gate")


def test_a_fixed_gate_says_so_where_it_follows_an_adaptive_one(run):
    fixed = CALIBRATE.replace("--adaptive", "--alpha 0.6")
    run("audit start gate --share 1")
    assert "is fixed" not in run(fixed) + run(CALIBRATE) + run(CALIBRATE)
    for options in ("--dry-run", "--no-activate", ""):
        assert "gate@3 is adaptive, but this gate is fixed" in run(f"{fixed} {options}")
    assert "is fixed" not in run(fixed)
