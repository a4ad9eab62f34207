"""What the pages say. test_pages_in_a_browser.py has how they look and what a browser does with them."""

import base64
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gallery import calibrate, every_state, feed, refute, values
from populations import POPULATIONS
from shown import drawn, page, rows, words
from sqlalchemy import event

from demur import Engine
from demur.deciding.calibration.definition import pack
from demur.deciding.guarantees.table import GUARANTEES
from demur.errors import InvalidRequestError
from demur.server.http.routes import ROUTES
from demur.server.ui.score_plots import score_figures


def figures(engine, name="gate"):
    calibrations = engine.resources.calibrations
    version = calibrations.stored(name)
    return score_figures(version.definition, calibrations.arrays(name, version.number))


@pytest.fixture
def engine(api):
    return api.app.state.engine


def test_each_state_reads_rightly_and_trouble_comes_first(api, engine, database_url):
    states = every_state(engine, database_url)
    listed = page(api)
    assert rows(listed) == states
    assert list(rows(listed))[:5] == ["outdated", "partly", "reported", "suspended", "unreadable"]
    assert "5 of 9 calibrations need attention" in listed
    shown = {name: words(page(api, f"/ui/{name}")) for name in states}
    assert "for 1 of 2 segments (south), so it abstains on those" in shown["partly"]
    assert re.search("south suspended .* north not yet checked .* rare uncalibrated", shown["partly"])
    assert "it goes on answering" in shown["reported"]
    assert "none is active, so only calls for staged@1 reach it" in shown["staged"]
    assert "from_a_later_release" in shown["unreadable"]
    assert "all so far: 7.6%" in shown["holding"]
    assert "There is no calibration 'absent'" in words(page(api, "/ui/absent", 404))


def test_feedback_that_counts_for_nothing_checks_nothing(api, engine):
    calibrate(engine, "gate")
    assert engine.feedback("gate", {"id": 1, "inputs": {"values": [9]}, "correct": [False]})["n"] == 0
    assert rows(page(api)) == {"gate": "not yet checked"}
    feed(engine, "gate", 2, wrong=15)
    assert "So far it shows 15%, over the promised 10%" in page(api)


def test_live_figures_are_the_versions_own_and_a_low_rate_comes_before_the_healthy(api, engine):
    for name in ("a", "gate", "gate"):
        made = calibrate(engine, name)
    api.score(values=[0] * 30 + [9] * 90, calibration="gate")
    api.score(values=[0] * 7, calibration="gate@1")
    assert list(rows(listed := page(api))) == ["gate", "a"]
    assert f"live 25% calibrated {made['answer_rate']:.1%} Answers, of 120 decisions" in words(listed)
    assert "answered 30 30 above_threshold 90 90" in words(page(api, "/ui/gate"))
    assert "not active: the bare name means version 2" in (old := words(page(api, "/ui/gate@1")))
    assert "answered 7 7" in old


def test_the_plots_show_the_calibrations_own_numbers(engine):
    made, body = calibrate(engine, "gate"), values()
    scores, wrong = np.array(body["inputs"]["values"]), ~np.array(body["correct"])
    histogram, trade = (figure.plot for figure in figures(engine))
    assert drawn(histogram, "threshold")[0] == pytest.approx(made["threshold"], abs=1e-3)
    assert histogram.legend["wrong"] == f"{wrong.sum()} wrong"
    (bars,) = [shape.path for shape in histogram.shapes if shape.style == "wrong"]
    heights = np.array(re.findall(r"v([-\d.]+)", bars), float)
    over = drawn(histogram, "wrong")[0] > made["threshold"]
    expected = (scores[wrong] > made["threshold"]).mean()
    assert heights[over].sum() / heights.sum() == pytest.approx(expected, abs=0.005)

    in_order = wrong[np.argsort(scores)]
    for answered, error in zip(*drawn(trade, "curve"), strict=True):
        assert error == pytest.approx(in_order[: round(answered * len(scores))].mean(), abs=1e-3)
    assert np.ravel(drawn(trade, "gate")) == pytest.approx(
        [made["answer_rate"], made["observed_error"]], abs=1e-3
    )


@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_every_kind_is_drawn_with_a_threshold_only_where_the_gate_reads_the_score(api, engine, guarantee):
    for kind, population in POPULATIONS.items():
        inputs, truth = population.sample(100)
        options = {"positive": 0} if guarantee == "recall" else {}
        options |= {} if GUARANTEES[guarantee].needs == "values" else {"tolerance": population.tolerance}
        try:
            engine.calibrate(
                {"name": kind, "inputs": inputs, **truth, "guarantee": guarantee, "alpha": 0.2} | options
            )
        except InvalidRequestError:
            assert guarantee in ("coverage", "recall")
            continue
        api.score(**inputs, calibration=kind)
        assert "Live decisions" in page(api, f"/ui/{kind}")
        is_on_the_score = guarantee != "coverage" and (guarantee != "recall" or kind == "detections")
        assert ("threshold" in figures(engine, kind)[0].plot.legend) == is_on_the_score, kind
    assert rows(page(api))


@pytest.mark.parametrize("segments", [None, ["a", "b"] * 300])
@pytest.mark.parametrize(
    "options",
    [
        {"per_class": True},
        {"guarantee": "false_alarm", "score": ["entropy", "margin_inv"]},
        {"guarantee": "error"},
    ],
)
def test_each_threshold_is_drawn_on_its_own_score(api, options, segments):
    inputs, truth = POPULATIONS["logits"].sample(600)
    made = api.calibrate(inputs | {"segments": segments}, **truth, alpha=0.2, **options)
    page(api, "/ui/gate")
    limits = np.array([each["threshold"] for each in (made["segments"] or {"": made}).values()], float)
    histograms = [figure.plot for figure in figures(api.app.state.engine)[::2]]
    for plot, own in zip(histograms, limits.T if "score" in options else [limits], strict=True):
        expected = np.unique(own[~np.isnan(own)])
        assert np.sort(drawn(plot, "threshold")[0]) == pytest.approx(expected, rel=0.01, abs=1e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("guarantee", ["error", "false_alarm"])
@pytest.mark.parametrize(
    "scores",
    [
        [0.0],
        [0.5, np.nan, -np.inf, np.inf],
        [np.nan],
        [-np.inf],
        [-1.7e308, 1.7e308],
        [0, 5e-324],
        [1e15, 1e15 + 1],
        np.geomspace(1e-300, 1, 99),
        [0, *np.geomspace(1e-6, 1, 99)],
        [],
    ],
)
def test_awkward_scores_are_drawn_inside_the_plot(scores, guarantee):
    engine, kept = Engine(), np.repeat(np.array(scores, float), 2)
    calibrate(engine, "gate", guarantee=guarantee)
    definition = engine.resources.calibrations.stored("gate").definition
    for threshold in {*kept[np.isfinite(kept)][[0, -1] if np.isfinite(kept).any() else []], 0.5}:
        gate = definition.gate.model_copy(update={"thresholds": {"value": float(threshold)}})
        arrays = pack({"scores": kept[None], "correct": np.arange(len(kept)) % 2 == 0})
        for _, plot, note in score_figures(definition.model_copy(update={"gate": gate}), arrays):
            assert plot or "No calibration item had a finite value" in note
            for shape in plot.shapes if plot else ():
                assert re.fullmatch(r"[MLHVhvz\d. -]+", shape.path)
                assert max(map(float, re.findall(r"[\d.]+", shape.path))) <= 400


def test_a_learned_score_with_novelty_is_drawn_and_its_reason_counted(api, engine):
    features = np.random.default_rng(0).normal(5, 1, (600, 4))
    made = calibrate(engine, "gate", {"features": features}, score="learned", novelty=0.05, alpha=0.2)
    assert api.reasons(values=[0], features=[[-5, 5, -5, 5]]) == ["novel"]
    assert re.search("novel 1 1 .* also stops novel items", words(page(api, "/ui/gate")))
    assert drawn(figures(engine)[0].plot, "threshold")[0] == pytest.approx(made["threshold"], rel=0.01)


def test_a_million_scores_and_ten_thousand_segments_make_a_small_page(api, engine, database_url):
    calibrate(engine, "gate", {"segments": "s0"})
    with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as store:
        (text,) = store.execute("SELECT definition FROM calibration_versions").fetchone()
    many = re.sub(
        r'"s0":(\{"n":\d+,"(?:rule|answer_rate)"(?:[^{}]|\{[^{}]*\})*\})',
        lambda found: ",".join(f'"s{number}":{found[1]}' for number in range(10_000)),
        text,
    )
    scores = np.random.default_rng(0).random((1, 10**6))
    for _ in range(2):
        engine.resources.calibrations.add("gate", many, pack({"scores": scores, "correct": scores[0] < 0.9}))
    feed(engine, "gate", 1, wrong=0, segments="s1"), refute(engine, "gate", segments="s9999")
    assert len(html := page(api, "/ui/gate")) < 60_000
    assert re.search("s9999 suspended .* s0 not yet checked .* s1 holding .* 1 to 50 of 10,000", words(html))
    assert "200 items counted" in html
    assert "s9998 not yet checked" in words(page(api, "/ui/gate?segments=99999"))


def test_a_released_store_is_shown_with_its_feedback(start_api, tmp_path):
    shutil.copy(Path(__file__).parent / "stores" / "released.db", tmp_path / "store.sqlite3")
    with start_api() as api:
        for each in api.get("/calibrations").json()["calibrations"]:
            status, shown = (
                api.get(f"/calibrations/{each['name']}/status").json(),
                page(api, f"/ui/{each['name']}"),
            )
            assert (f"{status['feedback']['n']} item" in words(shown)) >= status["watched"]
            assert "cannot be read" not in shown


def test_damage_in_the_store_is_named_and_an_outage_leaves_what_memory_holds(api, engine, database_url):
    calibrate(engine, "gate"), feed(engine, "gate", 1, wrong=0)
    path = Path(database_url.removeprefix("sqlite:///"))
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("UPDATE calibration_versions SET arrays = x'00'")
        store.execute("""UPDATE calibration_watches SET watch = '{"later": 1}'""")
    assert rows(page(api)) == {"gate": "feedback unknown"}
    assert "Its stored scores are damaged" in page(api, "/ui/gate")
    path.unlink()
    for each in ("/ui", "/ui/gate"):
        assert re.search("The store is unavailable.*feedback unknown", words(page(api, each)))
    page(api, "/ui/gate@7", 503)


def test_more_rows_take_no_more_queries_and_none_writes(start_api, either_database):
    with start_api(database_url=either_database) as api:
        engine, queries, counts = api.app.state.engine, [], []

        @event.listens_for(engine.resources.calibrations.database.engine, "before_cursor_execute")
        def note(_, __, statement, *___):
            if "store_revision" not in statement:  # the follower's
                queries.append(statement.split()[0])

        for more in (1, 6):
            for number in range(more):
                calibrate(engine, f"n{number}"), calibrate(engine, "gate"), feed(engine, "gate", 1, wrong=0)
            queries.clear()
            assert rows(page(api))["gate"] == "holding"
            assert words(page(api, "/ui/gate")).count("version 1 ") >= 1
            counts.append(list(queries))
        assert counts[0] == counts[1] == ["SELECT"] * len(counts[0])


def basic(text):
    return {"authorization": f"Basic {base64.b64encode(text.encode()).decode()}"}


def test_a_key_as_basic_credentials_opens_the_pages_and_nothing_else(start_api):
    with start_api(api_key="all", score_key="re:ad") as api:
        for given in (basic("me:all"), basic(":re:ad"), basic("all:"), {"authorization": "Bearer re:ad"}):
            assert api.get("/ui", headers=given).status_code == 200
        for given in ({}, basic(":"), basic("all:wrong"), basic("me:é"), {"authorization": "Basic all!"}):
            for path in ("/ui", "/ui/gate"):
                reply = api.get(path, headers=given)
                assert (reply.status_code, reply.headers["www-authenticate"][:11]) == (401, "Basic realm")
        others = [(route.method, route.path.format(name="ui")) for route in ROUTES]
        for method, path in [*others, ("GET", "/metrics"), ("GET", "/info"), ("GET", "/uix")]:
            reply = api.request(method, path, headers=basic("me:all"))
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
        assert api.post("/ui", headers=basic("me:all")).status_code == 405


@pytest.mark.parametrize("sent_as", ["/demur", ""], ids=["prefix kept", "prefix taken off"])
def test_under_a_root_path_every_link_has_the_prefix(start_api, sent_as):
    with start_api("/demur", score_key="read") as api:
        calibrate(api.app.state.engine, "gate")
        assert api.get(f"{sent_as}/ui").status_code == 401
        api.headers.update(basic(":read"))
        html = "".join(page(api, f"{sent_as}/ui{rest}") for rest in ("/?q=g", "/gate"))
        links = set(re.findall(r'(?:href|action)="(?!data:)([^"]*)"', html))
        assert links == {"/demur/ui", "/demur/ui/gate", "/demur/ui/gate@1", "/demur/docs"}


def test_a_server_loads_no_templates_until_a_page_is_asked_for():
    code = "import sys, demur.server.http.app as app; app.create_app(); sys.exit('jinja2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
