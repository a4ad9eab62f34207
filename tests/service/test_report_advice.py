"""What a report advises, and that the command which it prints gives that gate."""

import json
import re
import subprocess
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from test_pages_in_a_browser import browser  # noqa: F401
from typer.testing import CliRunner

from demur.cli import cli
from demur.cli.files.report import figures
from demur.cli.files.report.wording import number, percent

AWKWARD = 'it\'s $(touch x) `y` "z"\u3000猫'
SCRIPTS = ["猫と犬", "طائر", "🦜", "$5 or $10", "a name far longer than any that a phone's plot has room for"]


class Demur:
    """Runs commands in an empty folder, and reads the report that they leave in `r`."""

    def __init__(self, database_url):
        self.environment = {"DEMUR_DATABASE_URL": database_url}

    def __call__(self, *words):
        result = CliRunner().invoke(cli, list(words), env=self.environment)
        assert result.exit_code == 0, (result.output, result.exception)
        return result.output

    def report(self, *words):
        output = self(*words[:-1], "--out", "r", words[-1])
        self.commands = [line for line in output.splitlines() if line.startswith("demur ")]
        self.page = unescape(re.sub(r"</?span[^>]*>", "", Path("r/report.html").read_text("utf-8")))
        assert re.findall(r"<code>(.*?)</code>", self.page) == self.commands
        return output

    def paste(self, place=0):
        """Let a real shell part an advised command into words, run those, and return the stored gate."""
        script = f'demur() {{ printf "%s\\0" "$@"; }}; {self.commands[place]}'
        words = subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1]
        self(*words)
        return json.loads(self("calibrations", "show", words[words.index("--name") + 1]))

    def card(self, title):
        return re.search(rf"<h3>{title}</h3><b>(.*?)</b>", self.page)[1]


@pytest.fixture
def demur_with_plots(tmp_path, monkeypatch, database_url):
    monkeypatch.chdir(tmp_path)
    return Demur(database_url)


@pytest.fixture
def demur(demur_with_plots, monkeypatch):
    monkeypatch.setattr(figures, "render", lambda _: figures.Drawing("", b""))
    return demur_with_plots


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def save_lines(name, lines):
    Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (1, "100%"), (1e-9, "<0.1%"), (0.99996, ">99.9%"), (2 / 3, "66.7%"), (0.01251, "1.3%")],
)
def test_only_none_is_0_percent_and_only_all_is_100(share, text):
    assert percent(share) == text


def test_whole_percentages_and_numbers_near_1_are_not_cut():
    assert [percent(n / 100) for n in range(101)] == [f"{n}%" for n in range(101)]
    assert list(map(number, (0.99996, 1.0, 12345.6, 0.123456))) == ["0.99996", "1", "12,346", "0.1235"]


@pytest.mark.parametrize("own_is_better", [True, False])
@pytest.mark.parametrize("alpha", ["0.1", "0.4"])  # at the second, both answer everything
def test_the_better_of_two_uncertainties_is_advised(demur, rng, own_is_better, alpha):
    doubt, noise = rng.random(600) ** 2 / 2, rng.random(600) / 2
    own, other = (doubt, noise) if own_is_better else (noise, doubt)
    rows = pd.DataFrame({"y": (rng.random(600) > doubt).astype(int), "p": 1 - other, "u": own})
    rows.to_csv("a.csv", index=False)
    options = "--positive", "1", "--uncertainty", "u", "--alpha", alpha
    demur.report("report", "--label", "y", "--prob", "p", *options, "a.csv")
    gate = demur.paste()
    assert gate["score"] == ("value" if own_is_better else "max_prob_inv")
    assert demur.card("Answered") == percent(gate["answer_rate"]) != "0%"
    assert float(demur.card("AUROC")) > 0.7
    least_sure = pd.read_csv("r/most_uncertain.csv")["item"][0]
    assert least_sure == doubt.argmax()


def test_a_missed_rare_class_gets_a_recall_command_with_names_as_text(demur, rng):
    chance = rng.beta(0.4, 8, 2000)
    is_rare = rng.random(2000) < chance
    rare, name = "-fraud; $HOME's", f"-{AWKWARD}.csv"
    pd.DataFrame({AWKWARD: np.where(is_rare, rare, "fine"), "p*": chance}).to_csv(name, index=False)
    output = demur.report("report", "--label", AWKWARD, "--prob", "p*", "--positive", rare, f"./{name}")
    assert f"misses {np.sum(is_rare & (chance <= 0.5))} of the {is_rare.sum()} rows of '{rare}'" in output
    gate = demur.paste(0)
    assert (gate["guarantee"], gate["positive"], gate["alpha"]) == ("recall", rare, 0.1)
    assert f"catches {round((1 - gate['observed_error']) * is_rare.sum())} of the" in output
    assert f"answers {percent(gate['answer_rate'])} of the rows" in output
    assert demur.paste(1)["guarantee"] == "error"
    assert not Path("x").exists()


def test_recall_is_not_commanded_without_that_classes_probability(demur, rng):
    truth = np.where(rng.random(300) < 0.05, "fraud", "fine")
    pd.DataFrame({"y": truth, "p_fine": rng.uniform(0.45, 1, 300)}).to_csv("a.csv", index=False)
    assert "save its probability" in demur.report("report", "--label", "y", "--prob", "p_fine", "a.csv")
    assert [demur.paste(0)["guarantee"], len(demur.commands)] == ["error", 1]


def test_too_few_rows_get_a_looser_alpha_or_no_command(demur):
    rows = pd.DataFrame({"y": [0, 1] * 7, "p": np.linspace(0.01, 0.1, 14) + [0, 0.8] * 7})
    rows.to_csv("a.csv", index=False)
    # With no error, n rows certify alpha once (1 - alpha) ** n is under delta: 22 for 0.1, and 11 for 0.2.
    assert "at least 22" in demur.report("report", "--label", "y", "--prob", "p", "a.csv")
    assert demur.paste()["alpha"] == 0.2
    rows[:2].to_csv("a.csv", index=False)
    assert "No gate can be advised" in demur.report("report", "--label", "y", "--prob", "p", "a.csv")
    assert not demur.commands


def test_segments_are_gated_as_the_command_gates_them(demur, rng):
    doubt = rng.random(900) ** 2 / 2
    site = ["north"] * 450 + ["south"] * 445 + ["tiny"] * 5
    rows = pd.DataFrame({"y": (rng.random(900) > doubt).astype(int), "p": 1 - doubt, "site": site})
    rows.to_csv("a.csv", index=False)
    output = demur.report(
        "report", "--label", "y", "--prob", "p", "--positive", "1", "--segment", "site", "a.csv"
    )
    rate = demur.paste()["answer_rate"]
    assert "and abstain: 'tiny'." in output
    assert demur.card("Answered") == percent(rate)
    assert pd.read_csv("r/answer_rates.csv").set_index("alpha")["answer_rate"][0.1] == pytest.approx(rate)


def test_a_logs_advised_score_is_the_one_that_answers(demur, rng):
    lines = []
    for doubt in rng.random(300) ** 3:
        answer = {"text": "no" if rng.random() < doubt else "yes", "token_logprobs": [-doubt]}
        lines.append({"answer": answer, "samples": rng.choice(["yes", "no"], 3).tolist(), "label": "yes"})
    save_lines("a.jsonl", lines)
    demur.report("report", "a.jsonl")
    gate, rates = demur.paste(), pd.read_csv("r/scores_compared.csv").set_index("score")["answer_rate_at_0.1"]
    assert rates["disagreement"] == 0 < gate["answer_rate"]
    assert gate["answer_rate"] == pytest.approx(rates.max()) == rates[gate["score"]]
    assert f"finding errors by {gate['score']};" in demur.page


def test_a_regression_gets_intervals_or_with_a_tolerance_a_gate_on_error(demur, rng):
    spread = rng.uniform(0.2, 3, 600)
    pd.DataFrame({"y": rng.normal(0, spread), "guess": 0.5, "sd": spread}).to_csv("a.csv", index=False)
    reading = "report", "--label", "y", "--prediction", "guess"
    demur.report(*reading, "--std", "sd", "a.csv")
    assert float(demur.card("Width")) == pytest.approx(2 * demur.paste()["threshold"] * spread.mean(), 1e-3)
    demur.report(*reading, "--std", "sd", "--tolerance", "2", "a.csv")
    assert demur.card("Answered") == percent(demur.paste()["answer_rate"])
    demur.report(*reading, "--tolerance", "2", "a.csv")  # there is no score to gate on
    assert demur.paste()["guarantee"] == "coverage"


def test_the_command_for_whole_amounts_is_not_refused_as_classes(demur, rng):
    pd.DataFrame(rng.integers(1, 6, (50, 2)), columns=["stars", "guess"]).to_csv("a.csv", index=False)
    demur.report("report", "--label", "stars", "--prediction", "guess", "--tolerance", "1", "a.csv")
    assert demur.paste()["answer_rate"] == 1


def test_a_missed_label_of_several_gets_a_recall_command(demur, rng):
    probs = np.column_stack([rng.beta(0.1, 0.1, 500), rng.beta(1, 8, 500)])
    flags = (rng.random(probs.shape) < probs).astype(int)
    np.savez("a.npz", y=flags, p=probs)
    names = "--class", "day", "--class", "fog"
    demur.report("report", "--label", "y", "--prob", "p", "--multi-label", *names, "a.npz")
    assert demur.paste(0)["positive"] == "fog"
    assert demur.card("Answered") == percent(demur.paste(1)["answer_rate"])


def test_detections_get_a_gate_on_error_and_one_on_recall(demur, rng):
    true = [{"image_id": n, "category_id": 1, "bbox": [n, 0, 9, 9]} for n in range(80)]
    found = [box | {"score": rng.uniform(0.4, 1)} for box in true]
    found += [box | {"bbox": [200, 50, 9, 9], "score": rng.uniform(0.1, 0.5)} for box in true]
    Path("true.json").write_text(json.dumps({"images": [{"id": n} for n in range(80)], "annotations": true}))
    Path("a.json").write_text(json.dumps(found))
    output = demur.report("report", "--annotations", "true.json", "a.json")
    assert demur.card("Kept") == percent(demur.paste(0)["answer_rate"])
    assert f"objects, it keeps {percent(demur.paste(1)['answer_rate'])}" in output


def test_a_segmentations_recall_table_is_what_calibrating_gives(demur, rng):
    Path("frames").mkdir()
    for image in range(40):
        logits = rng.normal(0, 4, (3, 8, 10))
        logits[2] = logits[:2].max(0) + rng.normal(-3, 1, (8, 10))
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(0)
        np.savez(f"frames/{image}.npz", logits=logits, labels=labels, classes=["road", "car", "cyclist"])
    demur.report("report", "frames")
    gate = demur.paste(0)
    row = pd.read_csv("r/recall_gates.csv").set_index(["class", "alpha"]).loc["cyclist", 0.1]
    assert gate["positive"] == "cyclist"
    assert list(row) == pytest.approx([gate["threshold"], gate["pixel_share"], gate["observed_error"]])
    assert demur.card("Answered") == percent(demur.paste(1)["pixel_share"])


@pytest.mark.parametrize(("jump", "best"), [(9, "max_force"), (0, "clock")])
def test_episodes_advise_the_alarm_that_spares_most(demur, rng, jump, best):
    lines = []
    for fails in [False] * 50 + [True] * 10:
        noise = np.zeros(40) if fails else rng.random(rng.integers(10, 20))
        signals = {"noise": noise.tolist(), "force": (noise + fails * jump).tolist()}
        lines.append({"success": not fails, "signals": signals, "task": "ab"[len(lines) % 2]})
    save_lines("a.jsonl", lines)
    options = "--alpha 0.1 --no-per-task --signal noise --signal force --score max_noise --score max_force"
    demur.report("episodes", "report", *options.split(), "a.jsonl")
    gate, scores = demur.paste(), pd.read_csv("r/scores.csv").set_index("score")
    assert (gate["score"], gate["alpha"], gate["per_segment"]) == (best, 0.1, False)
    assert demur.card("Steps spared") == percent(scores["steps_spared"].max())


def test_plots_keep_any_script_as_text_that_a_phone_can_read(demur_with_plots, rng, browser):  # noqa: F811
    truth = rng.choice(SCRIPTS, 100)
    rows = pd.DataFrame({"y": truth, "guess": truth, "p": rng.uniform(0.5, 1, 100)})
    rows.to_csv("a.csv", index=False)
    demur_with_plots.report("report", "--label", "y", "--prediction", "guess", "--prob", "p", "a.csv")
    drawn = {text.text for text in ElementTree.parse("r/plots/class_balance.svg").findall(".//{*}text")}
    assert set(SCRIPTS[:4]) < drawn

    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(Path("r/report.html").resolve().as_uri())
    overflow, sizes, n_cut = browser.execute_script("""
        const page = document.documentElement, texts = [...document.querySelectorAll("svg text")];
        const scale = text => text.ownerSVGElement.getScreenCTM().a;
        const size = text => parseFloat(getComputedStyle(text).fontSize) * scale(text);
        const right = element => element.getBoundingClientRect().right;
        const cut = texts.filter(text => right(text) > right(text.ownerSVGElement) + 1);
        return [page.scrollWidth - page.clientWidth, texts.map(size), cut.length];
    """)
    assert (overflow, n_cut) == (0, 0)
    assert min(sizes) >= 11
