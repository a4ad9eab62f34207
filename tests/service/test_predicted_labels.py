"""Files of true label, predicted label and confidence; and what the report may claim."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from typer.testing import CliRunner

from demur.cli import cli
from demur.cli.files.layout import ClassifierLayout
from demur.cli.files.results.predictions import read_predictions
from demur.errors import FileError

TOP_LABEL = ["--label", "truth", "--prediction", "guess", "--prob", "p"]


def run(*arguments, status=0, **environment):
    result = CliRunner().invoke(cli, list(map(str, arguments)), env=environment)
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


def classifier(names, n=1500, shares=None, seed=0):
    """A calibrated model's top labels, with `full` its probability of the last class."""
    rng = np.random.default_rng(seed)
    shares = np.array(shares or [1 / len(names)] * len(names))
    truth = rng.choice(len(names), n, p=shares)
    odds = shares * np.exp(2 * (2 * np.eye(len(names))[truth] + rng.normal(size=(n, len(names)))))
    probs, names = odds / odds.sum(1, keepdims=True), np.array(names)
    return pd.DataFrame(
        {"truth": names[truth], "guess": names[probs.argmax(1)], "p": probs.max(1), "full": probs[:, -1]}
    )


def read(tmp_path, rows, prob="p", **layout):
    rows.to_csv(tmp_path / "a.csv", index=False)
    return read_predictions(tmp_path / "a.csv", ClassifierLayout("truth", [prob], **layout))


@pytest.mark.parametrize(
    ("names", "options", "f1"),
    [
        ([0, 1], [], {}),
        (["cat", "dog"], [], {"average": "macro"}),
        (["cat", "dog"], ["--positive", "cat"], {"pos_label": "cat"}),
        ([1, 2, 3, 10], [], {"average": "macro"}),
    ],
)
def test_the_report_agrees_with_sklearn_and_invents_no_probabilities(tmp_path, names, options, f1):
    rows = classifier(names).assign(level=0)
    rows.to_csv(tmp_path / "a.csv")
    output = run("report", tmp_path / "a.csv", *TOP_LABEL, *options, "--noise", "level", "--out", tmp_path)
    got, right = pd.read_csv(tmp_path / "metrics.csv").iloc[0], rows["truth"] == rows["guess"]
    observed, mean = calibration_curve(right, rows["p"], n_bins=10)
    counts = np.histogram(rows["p"], 10, (0, 1))[0]
    want = {
        "accuracy": metrics.accuracy_score(rows["truth"], rows["guess"]),
        "f1": metrics.f1_score(rows["truth"], rows["guess"], **f1),
        "auroc": metrics.roc_auc_score(right, rows["p"]),
        "ece": np.average(np.abs(observed - mean), weights=counts[counts > 0]),
    }
    assert got[list(want)].to_dict() == pytest.approx(want)
    assert got[["brier", "nll"]].isna().all()
    assert "brier" not in pd.read_csv(tmp_path / "noise_sensitivity.csv")
    assert not any(tmp_path.glob("*_positive.csv"))
    assert not any(tmp_path.glob("*_sweep.csv"))

    surest, wrong = map(int, re.search(r"Of the surest (\d+)%, (\d+) are", output).groups())
    assert f"{(~right).sum()} of these 1,500 predictions are wrong" in output
    assert wrong == (~right[rows.nlargest(15 * surest, "p").index]).sum()
    assert "% confidence" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("context", [{}, {"context": "v2"}])
def test_a_gate_on_confidence_serves_what_the_command_says_to_send(api, tmp_path, database_url, context):
    rows, store = classifier(["cat", "dog", "fox"]), {"DEMUR_DATABASE_URL": database_url}
    rows.to_csv(tmp_path / "a.csv")
    command = ["calibrate", tmp_path / "a.csv", *TOP_LABEL, "--name", "gate", "--alpha", 0.05]
    output = run(*command, *(f"--context={each}" for each in context.values()), **store)
    body = re.search(r"Send /score (\{.*\})", output)[1]

    def answered(confidence):
        values = json.dumps([1 - each for each in confidence])
        reply = api.call("/score", json.loads(body.replace("[1 - confidence, ...]", values)))
        return np.array([each["action"] == "answer" for each in reply["decisions"]])

    assert answered([0.999, 0.4]).tolist() == [True, False]
    assert f"It answers {answered(rows['p']).mean():.1%} of" in output
    fresh = classifier(["cat", "dog", "fox"], 5000, seed=1)
    wrong = fresh["truth"] != fresh["guess"]
    assert wrong[answered(fresh["p"])].mean() < 0.05 < wrong.mean()
    assert "for each class" in run(*command, "--guarantee", "coverage", status=1, **store)


@pytest.mark.parametrize(
    ("names", "shares", "n"),
    [
        ([0, 1], None, 12),
        ([0, 1], [0.3, 0.7], 1500),
        ([0, 1], [0.9, 0.1], 1500),
        ([0, 1], [0.1, 0.9], 1500),
        (["cat", "dog"], None, 200),
        (["cat", "dog", "fox"], None, 200),
    ],
)
def test_a_confidence_is_not_read_as_one_classs_probability(tmp_path, names, shares, n):
    with pytest.raises(FileError, match=r"confidence of a predicted label.*--prediction"):
        read(tmp_path, classifier(names, n, shares))


def test_naming_the_class_says_that_the_column_is_its_probability(tmp_path):
    got = read(tmp_path, classifier([0, 1]), positive="1")
    assert (got.outputs.argmax(1) == 1).all()
    assert "--prediction" in got.remarks[0]


@pytest.mark.parametrize("share", [0.002, 0.03, 0.5, 0.97, 0.998])
@pytest.mark.parametrize("n", [30, 3000])
def test_honest_probabilities_are_not_stopped(tmp_path, share, n):
    rng = np.random.default_rng(0)
    weak = rng.beta(40 * share, 40 * (1 - share), n)  # so weak that it never calls a rare class
    for rows in (
        classifier([0, 1], n, [1 - share, share]),
        pd.DataFrame({"truth": (rng.random(n) < weak).astype(int), "full": weak}),
    ):
        assert read(tmp_path, rows, "full").outputs[:, 1] == pytest.approx(rows["full"])


def test_imdb_reads_alike_as_a_probability_and_as_a_top_label(tmp_path, real_data):
    data = np.load(real_data("imdb.npz"))
    probs = data["probs"]
    rows = pd.DataFrame(
        {"truth": data["labels"], "guess": probs.argmax(1), "p": probs.max(1), "full": probs[:, 1]}
    )
    for got in (read(tmp_path, rows, "full"), read(tmp_path, rows, prediction="guess")):
        assert got.correct.mean() == pytest.approx(metrics.accuracy_score(rows["truth"], rows["guess"]), 1e-3)
    with pytest.raises(FileError, match="--prediction"):
        read(tmp_path, rows)


def test_the_other_classs_probability_stops_the_run(tmp_path):
    rows = classifier([1, 0])
    with pytest.raises(FileError, match=r"below chance.*--positive"):
        read(tmp_path, rows, "full")
    assert read(tmp_path, rows, "full", positive="0").correct.mean() > 0.9


@pytest.mark.parametrize(
    ("names", "change", "words"),
    [
        (["cat", "dog"], lambda rows: {"guess": (rows["guess"] == "dog") * 1}, "name the classes alike"),
        ([1, 2, 3], lambda rows: {"guess": rows["guess"] - 1}, "'0' is not in the other column"),
        ([0, 1], lambda rows: {"p": rows["full"]}, "one class's probability. leave out --prediction"),
        ([0, 1], lambda rows: {"p": 100 * rows["p"]}, "% sign"),
        ([0, 1], lambda rows: {"guess": rows["guess"].mask(rows.index == 3)}, "line 5, column 'guess'"),
        (["a", "A", "b"], lambda _: {}, "--class"),
        (
            ["cat", "dog"],
            lambda rows: {"truth": rows["truth"].mask(rows.index == 3, "cat.")},
            "line 5.*'cat'",
        ),
        (["hot dog", "cat"], lambda rows: {"guess": rows["guess"].str.replace(" ", "_")}, "has 'hot dog'"),
    ],
)
def test_predictions_that_would_be_misjudged_are_refused(tmp_path, names, change, words):
    rows = classifier(names)
    with pytest.raises(FileError, match=f"(?i){words}"):
        read(tmp_path, rows.assign(**change(rows)), prediction="guess")


def test_a_class_that_is_never_predicted_is_pointed_out(tmp_path):
    rows = classifier(["cat", "dog"])
    got = read(tmp_path, rows.assign(truth=rows["truth"].mask(rows.index < 3, "fox")), prediction="guess")
    assert re.match(r"3 rows count as wrong.*'fox'", got.remarks[0])


def test_the_label_is_not_its_own_prediction(tmp_path):
    with pytest.raises(FileError, match="given twice"):
        read(tmp_path, classifier([0, 1]), prediction="truth")


@pytest.mark.parametrize(
    ("names", "respell", "classes"),
    [
        (["cat", "dog"], lambda guess: guess.str.upper() + " ", []),
        ([0, 1, 2], lambda guess: guess.astype(float), []),
        (["a", "A", "b"], lambda guess: guess, ["a", "A"]),
        (["NA", "EU", "AS"], lambda guess: guess, ["NA"]),
    ],
)
def test_spelling_changes_no_verdict(tmp_path, names, respell, classes):
    rows = classifier(names)
    got = read(tmp_path, rows.assign(guess=respell(rows["guess"])), prediction="guess", classes=classes)
    assert got.correct.tolist() == (rows["truth"] == rows["guess"]).tolist()


def answer_rates(api, n, **columns):
    """At alpha 0.1, for a model that is always right."""
    body = {"inputs": {"values": [0] * n}, "correct": [True] * n, "columns": columns}
    return [
        row["answer_rate"]
        for row in api.call("/evaluate", body)["tables"]["answer_rates"]
        if row["alpha"] == 0.1
    ]


def test_only_independent_held_out_rows_count_as_evidence(api):
    rows = list(range(200))
    few, many = ([row % count for row in rows] for count in (10, 50))
    assert answer_rates(api, 200) == answer_rates(api, 200, subject=many, time=rows) == [1]
    assert answer_rates(api, 200, subject=few, time=rows) == [0]

    levels = [row // 10 for row in rows]
    assert answer_rates(api, 200, noise=levels) == []
    assert answer_rates(api, 200, noise=levels, id=few) == [0]
    assert answer_rates(api, 200, noise=levels, id=rows) == answer_rates(api, 200, noise=[0] * 200) == [1]

    assert answer_rates(api, 200, split=["Training"] * 190 + ["test"] * 10) == [0]
    assert answer_rates(api, 200, split=["constrained", None] * 100) == [1]
