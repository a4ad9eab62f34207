"""What the pages say. test_pages_in_a_browser.py has how they look and what a browser does with them."""

import base64
import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from html import unescape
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
from demur.scoring.items.decisions import REASONS
from demur.server.http.routes import ROUTES
from demur.server.ui.rates import Rates
from demur.server.ui.score_plots import score_figures
from demur.server.ui.terms import REASONS_EXPLAINED
from demur.server.ui.words import number, share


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
    assert list(rows(listed))[:6] == ["outdated", "partly", "reported", "suspended", "unreadable", "wavering"]
    assert "5 of 11 calibrations need attention" in listed
    shown = {name: words(page(api, f"/ui/{name}")) for name in states}
    assert "for 1 of 2 segments (south), so it abstains on those" in shown["partly"]
    assert re.search("south suspended .* north not yet checked .* rare uncalibrated", shown["partly"])
    assert "it goes on answering" in shown["reported"]
    assert "none is active, so only calls for staged@1 reach it" in shown["staged"]
    assert "from_a_later_release" in shown["unreadable"]
    assert "all so far: 5.4%" in shown["holding"]
    assert "There is no calibration 'absent'" in words(page(api, "/ui/absent", 404))


def test_feedback_that_counts_for_nothing_checks_nothing(api, engine):
    calibrate(engine, "gate")
    assert engine.feedback("gate", {"id": 1, "inputs": {"values": [9]}, "correct": [False]})["n"] == 0
    assert rows(page(api)) == {"gate": "not yet checked"}
    feed(engine, "gate", 2, wrong=15)
    assert "shows 15% wrong answers, against the promised 10%" in page(api)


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
        lambda found: ",".join(f'"s{n}":{found[1]}' for n in range(10_000)),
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


def test_scores_that_the_first_release_stored_without_verdicts_are_not_called_damaged(start_api, tmp_path):
    shutil.copy(Path(__file__).parent / "stores" / "first_schema.db", tmp_path / "store.sqlite3")
    with start_api() as api:
        sets, intervals = (words(page(api, f"/ui/{name}")) for name in ("sets", "intervals"))
    assert "damaged" not in sets + intervals
    assert "120 items" in sets
    assert "did not store which predictions were right" in sets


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
            for n in range(more):
                calibrate(engine, f"n{n}"), calibrate(engine, "gate"), feed(engine, "gate", 1, wrong=0)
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
        assert links == {"/demur/ui", "/demur/ui/gate", "/demur/ui/gate@1", "/demur/docs"} | {
            "/demur/ui?state=not+yet+checked&amp;q=g"
        }
        assert api.get(f"{sent_as}/", follow_redirects=False).headers["location"] == "/demur/ui"


def test_a_failed_sign_in_is_a_page_and_the_apis_errors_are_not(start_api):
    browser = {"accept": "text/html,*/*;q=0.8"}
    with start_api(api_key="all") as api:
        for path, key in (("/", "score"), ("/ui/gate", "score"), ("/ui/gate/review", "label")):
            reply = api.get(path, headers=browser | basic("me:wrong"))
            assert (reply.status_code, reply.headers["www-authenticate"][:5]) == (401, "Basic")
            assert reply.headers["content-type"] == "text/html; charset=utf-8"
            assert re.search(f"Sign in to see this page .* DEMUR_{key.upper()}_KEY", words(reply.text))
        for path, headers in (("/calibrations", browser), ("/ui", {"accept": "application/json"})):
            assert api.get(path, headers=headers).json()["status"] == 401
    with start_api() as api:
        reply = api.get("/ui", headers=browser | {"host": "<i>.example"})
        assert (reply.status_code, "&lt;i&gt;.example" in reply.text) == (403, True)


def shown_commands(api, path, **headers):
    blocks = re.findall(r'<pre class="command">(.*?)</pre>', api.get(path, headers=headers).text)
    return [unescape(re.sub("<[^>]+>", "", block)) for block in blocks]


@pytest.mark.parametrize(
    ("headers", "address"),
    [
        ({"host": "localhost:9123"}, "http://localhost:9123"),
        ({"host": "[::1]:81"}, "'http://[::1]:81'"),
        ({"x-forwarded-host": "ml.example, inner", "x-forwarded-proto": "https"}, "https://ml.example"),
        ({"host": "localhost:9123", "x-forwarded-host": "a;$(b)"}, "http://localhost:9123"),
        ({"host": "a b`c`"}, "http://localhost:80"),
    ],
)
def test_a_command_names_the_address_that_was_used_if_that_is_plain(start_api, headers, address):
    with start_api(api_key="all") as api:
        (command,) = shown_commands(api, "/ui", **headers, **basic(":all"))
    assert command.startswith(f'curl {address}/calibrate -H "Authorization: Bearer $DEMUR_API_KEY" -d ')


def test_the_commands_do_what_they_say(api, engine):
    def run(path):
        (command,) = shown_commands(api, path)
        arguments = shlex.split(command)
        method = arguments[2] if "-X" in arguments else "POST"
        assert api.request(method, arguments[-3], json=json.loads(arguments[-1])).is_success

    run("/ui")
    run("/ui/example")
    assert api.get("/calibrations/example/audit").json()["share"] == 0.05
    calibrate(engine, "example")
    run("/ui/example@1")
    assert engine.status("example")["active"] == 1


def test_each_count_keeps_just_its_rows(api, engine, database_url):
    every_state(engine, database_url)
    api.score(values=[0] * 200, calibration="unchecked")
    counts = re.findall(r'<a class="badge \w+" href="([^"]+)">(\d+) ([^<]+)', page(api))
    kept = {label: list(rows(page(api, unescape(link)))) for link, _, label in counts}
    assert [len(kept[label]) for _, _, label in counts] == [int(n) for _, n, _ in counts]
    assert kept["not yet checked"] == kept["answering far more than calibrated"] == ["unchecked"]
    assert "No calibration is “<b>” now" in words(page(api, "/ui?state=<b>"))


@pytest.mark.parametrize(
    ("calibrated", "answers", "n", "flag"),
    [
        (0.6, 400, 1000, "less"),
        (0.6, 500, 1000, None),
        (0.6, 750, 1000, None),
        (0.6, 850, 1000, "more"),
        (0.3, 450, 1000, "more"),
        (0.9, 990, 1000, "more"),
        (0.98, 1000, 1000, None),
        (0.9, 96, 100, None),
        (0.5, 99, 99, None),
    ],
)
def test_an_answer_rate_is_flagged_far_from_the_calibrated_one(calibrated, answers, n, flag):
    rates = Rates(answers / n, n, calibrated, 2000, of_episodes=False, is_adaptive=False)
    assert (rates.flag and rates.flag.label) == (flag and f"answering far {flag} than calibrated")


def test_each_reason_is_explained_and_an_unknown_segment_is_named(api, engine):
    assert REASONS_EXPLAINED.keys() == set(REASONS[1:])
    calibrate(engine, "gate", {"segments": ["north"] * 598 + ["rare"] * 2})
    api.score(values=[0] * 4, segments=["north", "rare", "<North>", "w" * 200], calibration="gate")
    assert "uncalibrated 3 3 There is no threshold for the item" in words(page(api, "/ui/gate"))
    for path in ("/ui", "/ui/gate"):
        (notice,) = re.findall('class="note warn unknown">(.*)', page(api, path))
        assert re.findall("<bdi>(.*?)</bdi>", notice) == ["&lt;North&gt;", "w" * 61 + "..."]


@pytest.mark.parametrize(
    ("kind", "options", "guarantee", "on"),
    [
        ("logits", {}, "at most 20% wrong answers", "the score max_prob_inv"),
        ("logits", {"guarantee": "false_alarm"}, "at most 20% false alarms", "the score max_prob_inv"),
        ("logits", {"guarantee": "coverage", "method": "aps"}, "80% coverage", "the summed probability"),
        ("logits", {"guarantee": "recall", "positive": 2}, "80% recall", "1 . the probability of class 2"),
        ("regression", {}, "80% coverage", "the distance from the prediction, in standard deviations"),
        ("detections", {"guarantee": "coverage"}, "80% coverage", "the distance beyond the box"),
        ("pixels", {}, "at most 20% wrong pixels", "each pixel's uncertainty"),
        (
            "pixels",
            {"guarantee": "recall", "positive": 1},
            "80% recall",
            "each pixel's probability of class 1",
        ),
    ],
)
def test_a_guarantee_and_its_threshold_read_in_their_own_terms(api, kind, options, guarantee, on):
    inputs, truth = POPULATIONS[kind].sample(150)
    made = api.calibrate(inputs, **truth, alpha=0.2, **options)
    pattern = f"Guarantee {guarantee}; its own items had ([\\d.]+)% .*Threshold ([\\d.]+) , on {on}"
    own_rate, threshold = map(float, re.search(pattern, words(page(api, "/ui/gate"))).groups())
    loss = own_rate / 100 if guarantee.startswith("at most") else 1 - own_rate / 100
    assert (loss, threshold) == pytest.approx((made["observed_error"], made["threshold"]), abs=1e-3)


def test_each_threshold_says_whose_it_is(api):
    inputs, truth = POPULATIONS["logits"].sample(600)
    names = ["cat", "dog", "fox"]
    labels = [names[label] for label in truth["labels"]]
    inputs |= {"classes": names, "segments": ["a", "b"] * 300}
    for guarantee, which in (("coverage", "true"), ("error", "predicted")):
        made = api.calibrate(inputs, labels=labels, alpha=0.3, per_class=True, guarantee=guarantee)
        shown = words(page(api, "/ui/gate"))
        for segment, figures in made["segments"].items():
            by_class = zip(names, figures["threshold"], strict=True)
            lines = " ".join(f"{which} class {name} : {threshold:.4g}" for name, threshold in by_class)
            assert f"{segment} not yet checked {lines}" in shown
    assert f"{made['segments']['b']['threshold'][1]:.4g} (b, predicted class dog)" in shown


def test_numbers_keep_the_digits_that_tell_them_from_0_and_1():
    numbers = {0.99996: "0.99996", 1.00004: "1.00004", 1 - 1e-12: "0.999999999999", 1: "1", 4e-9: "4e-09"}
    shares = {0.99996: "99.996%", 0.0004: "0.04%", 0.57: "57%", 0.999: "99.9%", 0: "0%", 1: "100%"}
    assert {value: number(value) for value in numbers} == numbers
    assert {value: share(value) for value in shares} == shares
    assert number(np.nextafter(1, 0)) != "1"


def test_a_server_loads_no_templates_until_a_page_is_asked_for():
    code = "import sys, demur.server.http.app as app; app.create_app(); sys.exit('jinja2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
