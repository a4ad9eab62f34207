"""Which rows of a file count: subjects, splits and totals, in every sort of file."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from demur import Engine
from demur.cli import cli
from demur.cli.files.layout import RegressionLayout
from demur.cli.files.report import figures
from demur.cli.files.results.regression import read_regression
from demur.errors import FileError

MISREAD = Path(__file__).parent / "misread"
CLASSES, AMOUNTS = "--label label --prob prob", "--label actual --prediction forecast"


@pytest.fixture
def demur(tmp_path, monkeypatch, database_url):
    shutil.copytree(MISREAD, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    # Drawing is most of the time taken.
    monkeypatch.setattr(figures, "render", lambda _: figures.Drawing("", b""))

    def run(command, status=0):
        result = CliRunner().invoke(cli, shlex.split(command), env={"DEMUR_DATABASE_URL": database_url})
        assert result.exit_code == status, (result.output, result.exception)
        assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
        return result.output

    run.stored = lambda: json.loads(run("calibrations show gate"))
    return run


def metrics():
    return pd.read_csv("r/metrics.csv").iloc[0]


def save_lines(name, lines):
    Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))


def save_sort(sort, **columns):
    """Write a file of that sort whose predictions are all right, and give the options that read it."""
    rows = pd.DataFrame(columns)
    doubt, extras = np.linspace(0.01, 0.2, len(rows)), rows.to_dict("records")
    if sort == "coco":
        boxes = [{"image_id": n, "category_id": 1, "bbox": [n, 0, 9, 9]} for n in range(len(rows))]
        images = [{"id": n} | each for n, each in enumerate(extras)]
        Path("true.json").write_text(json.dumps({"images": images, "annotations": boxes}))
        Path("a.json").write_text(
            json.dumps([box | {"score": 1 - u} for box, u in zip(boxes, doubt, strict=True)])
        )
        return "a.json --annotations true.json"
    if sort == "answers":
        answers = ({"answer": {"text": "Oslo", "token_logprobs": [-u]}, "label": "Oslo"} for u in doubt)
        save_lines("a.jsonl", map(dict.__or__, answers, extras))
        return "a.jsonl"
    if sort == "claims":
        claims = (
            {"claims": [f"It is {n}."], "samples": [f"It is {n}."], "correct": [True]} for n in rows.index
        )
        save_lines("a.jsonl", map(dict.__or__, claims, extras))
        return "a.jsonl"
    rows = rows.assign(y=1, p=1 - doubt, z=0, q=doubt, guess=doubt**2, sd=doubt)
    if sort == "npz":
        np.savez("a.npz", **{name: np.array(values.tolist()) for name, values in rows.items()})
    elif sort in ("xlsx", "parquet"):
        (rows.to_excel if sort == "xlsx" else rows.to_parquet)(f"a.{sort}")
    else:
        rows.to_csv("a.csv", index=False)
    return {
        "csv": "a.csv --label y --prob p",
        "own uncertainty": "a.csv --label y --prob p --uncertainty q",
        "multi-label": "a.csv --label y --label z --prob p --prob q",
        "regression": "a.csv --label q --prediction guess --std sd --tolerance 1",
    }.get(sort, f"a.{sort} --label y --prob p")


SORTS = [
    "csv",
    "xlsx",
    "parquet",
    "npz",
    "own uncertainty",
    "multi-label",
    "regression",
    "answers",
    "claims",
    "coco",
]


@pytest.mark.parametrize("sort", SORTS)
def test_subjects_and_splits_count_in_every_sort_of_file(demur, sort):
    file = save_sort(sort, video_id=[n // 2 for n in range(80)], part=["train"] * 20 + ["test"] * 60)
    assert "--split part --only" in demur(f"calibrate {file} --name gate --subject video_id", 1)
    file += " --split part --only test"
    assert "'video_id': it has 30 values in 60 " in demur(f"calibrate {file} --name gate", 1)
    demur(f"calibrate {file} --name gate --independent")
    assert demur.stored()["n"] == 60
    assert "average subject" in demur(f"calibrate {file} --name gate --subject video_id")
    assert demur.stored()["n"] == 30
    assert "--subject video_id" in demur(f"calibrations back-test {file} --name gate", 1)
    assert demur(f"calibrations back-test {file} --name gate --subject video_id").split()[-1] == "30"


@pytest.mark.parametrize("sort", ["csv", "multi-label", "regression", "answers", "claims", "coco"])
def test_a_report_takes_the_cautious_reading_and_prints_the_command_for_it(demur, sort):
    def answered():
        return pd.read_csv("r/answer_rates.csv").query("alpha == 0.1")["answer_rate"].max()

    # With no error, 22 draws certify 10%: 0.9 ** 22 is under delta.
    file = save_sort(sort, patient=[n // 5 for n in range(80)], part=["train"] * 20 + ["test"] * 60)
    output = demur(f"report {file} --out r")
    assert (metrics()["n"], answered()) == (60, 0)
    assert "--subject patient --split part --only test\n" in output
    output = demur(f"report {file} --independent --out r")
    assert answered() == 1
    command = next(line for line in output.splitlines() if line.startswith("demur calibrate"))
    demur(command.removeprefix("demur ") + " --name gate")
    assert demur.stored()["n"] == 60


@pytest.mark.parametrize(
    ("sort", "gap", "where"), [("csv", "NA", "line 4"), ("answers", " ", "line 3"), ("coco", None, "image 2")]
)
def test_an_empty_subject_is_refused_by_its_line(demur, sort, gap, where):
    file = save_sort(sort, who=pd.Series(["a", "b", gap, "c"], dtype=object))
    assert where in demur(f"calibrate {file} --name gate --subject who", 1)


def test_a_subject_is_one_however_it_is_spelt(demur):
    file = save_sort("answers", who=[f"{('p', ' P')[n % 2]}{n // 2}" for n in range(60)])
    demur(f"calibrate {file} --name gate --subject who")
    assert demur.stored()["n"] == 30


def test_questions_over_several_epochs_stop_a_log(demur):
    file = save_sort("answers", question=[f"Why {n % 30}? {'x' * 300}" for n in range(60)])
    assert "--subject question" in demur(f"calibrate {file} --name gate", 1)
    demur(f"calibrate {file} --name gate --subject question")
    assert demur.stored()["n"] == 30


@pytest.mark.parametrize("sort", ["answers", "parquet", "coco"])
def test_a_subject_may_be_a_nested_key(demur, sort):
    file = save_sort(sort, meta=[{"user": {"id": n // 2}} for n in range(60)])
    assert "--subject meta.user.id" in demur(f"calibrate {file} --name gate", 1)
    demur(f"calibrate {file} --name gate --subject meta.user.id")
    assert demur.stored()["n"] == 30


def test_eight_patients_certify_nothing(demur):
    assert "'patient_id'" in demur(f"calibrate patients.csv --name gate {CLASSES}", 1)
    assert "subjects" in demur(f"calibrate patients.csv --name gate {CLASSES} --subject patient_id", 1)


def test_training_rows_make_no_promise_and_no_headline(demur):
    assert "'split'" in demur(f"calibrate splits.csv --name gate {CLASSES} --alpha 0.2", 1)
    assert "'part'" in demur("calibrate splits.jsonl --name gate --alpha 0.2", 1)
    for options in ("splits.jsonl --split part", f"splits.csv {CLASSES} --split split"):
        assert "20 of these 40" in demur(f"report {options} --out r")
        assert (metrics()["n"], metrics()["accuracy"]) == (40, 0.5)
    summary = Path("r/dataset_summary.md").read_text()
    assert all(title in summary for title in ("All rows: 200", "Split train: 160", "Split test: 40"))


def test_a_split_that_is_only_called_train_can_be_chosen(demur):
    file = save_sort("csv", split=["train"] * 30)
    assert "no row as held out" in demur(f"report {file} --out r", 1)
    demur(f"report {file} --split split --only train --out r")
    assert pd.read_csv("r/answer_rates.csv")["answer_rate"].max() == 1
    file = save_sort("csv", is_train=[1] * 10 + [0] * 20)
    assert "--split is_train --only 0" in demur(f"report {file} --out r")


def test_intervals_in_a_report_count_a_subject_once(demur):
    file = save_sort("regression", who=[n // 10 for n in range(120)], site=["a", "b"] * 60)
    demur(f"report {file} --subject who --segment site --out r")
    widths = pd.read_csv("r/interval_widths.csv", index_col="alpha")
    assert widths["mean_width"].notna().tolist() == [False, False, True, True, True]
    demur(f"report {file} --subject who --out r")
    widths = pd.read_csv("r/interval_widths.csv", index_col="alpha")
    assert widths["threshold"].notna().tolist() == [False, False, True, True, True]  # 1/13 is over 5%
    demur(f"calibrate {file.removesuffix(' --tolerance 1')} --subject who --name gate --alpha 0.2")
    assert widths.loc[0.2, "threshold"] == pytest.approx(demur.stored()["threshold"])


def test_feedback_from_a_file_has_subjects_versions_and_a_voucher(demur, database_url):
    demur(f"calibrate {save_sort('own uncertainty', who=range(40))} --name gate --subject who")
    with Engine(database_url) as engine:
        sure, unsure = engine.score({"calibration": "gate", "values": [0.01, 9]})["decisions"]

    def feedback(decision, subjects, options="", status=0):
        save_lines("f.jsonl", ({"decision": decision, "correct": True, "subject": each} for each in subjects))
        return demur(f"calibrations feedback gate@1 f.jsonl {options}", status)

    assert "3 subjects have counted" in feedback(sure, ["a", "a", "b", "c"])
    assert "line 2" in feedback(sure, ["d", ""], status=1)
    assert "gate@2" in feedback(sure | {"calibration": "gate@2"}, ["e"], status=1)
    assert "--random" in feedback(unsure, range(30), status=1)
    assert "gate@1 is holding" in feedback(unsure, range(30), "--random")


def amounts():
    return pd.read_csv(MISREAD / "total_row.csv")[:-1]


def summary(rows, how, caption):
    return pd.DataFrame([rows[["actual", "forecast"]].agg(how).round(2).to_dict() | {"item": caption}])


def by_halves(rows, caption):
    return [rows[:9], summary(rows[:9], "sum", caption), rows[9:], summary(rows[9:], "sum", caption)]


@pytest.mark.parametrize(
    ("parts", "line"),
    [
        (lambda rows: [rows, summary(rows, "sum", "Grand Total")], 20),
        (lambda rows: [rows, summary(rows, "sum", "")], 20),
        (lambda rows: [rows, summary(rows, "sum", "Yhteensä")], 20),
        (lambda rows: [rows, summary(rows, "mean", "item18")], 20),
        (lambda rows: [rows, summary(rows, "median", "Median:")], 20),
        (lambda rows: [rows, summary(rows[:5], "mean", "All")], 20),
        (lambda rows: [rows, summary(rows, "count", "count"), summary(rows, "mean", "mean")], 21),
        (lambda rows: [summary(rows, "sum", "x"), rows], 2),
        (lambda rows: [rows[:4], summary(rows, "sum", "x"), rows[4:]], 6),
        (lambda rows: [rows[:4], summary(rows, "mean", "Mean"), rows[4:]], 6),
        (lambda rows: by_halves(rows, "Subtotal"), 11),
        (lambda rows: by_halves(rows, ""), 11),
    ],
)
def test_a_row_that_sums_up_others_is_named(tmp_path, parts, line):
    pd.concat(parts(amounts())).to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    with pytest.raises(FileError, match=f"line {line}: it looks like a total"):
        read_regression(tmp_path / "a.csv", RegressionLayout("actual", {"prediction": "forecast"}))


def test_totals_stop_any_table(demur):
    assert "line 20" in demur(f"calibrate total_row.csv --name gate {AMOUNTS} --alpha 0.05", 1)
    amounts().pivot_table(index="item", margins=True).to_parquet("a.parquet")
    assert "row 19: it looks like a total" in demur(f"report a.parquet {AMOUNTS} --out r", 1)
    Path("a.csv").write_text("label,guess,prob\n" + "cat,cat,0.9\ndog,cat,0.6\n" * 9 + "Average,-,0.75\n")
    assert "line 20: it looks like a total" in demur(f"report a.csv {CLASSES} --prediction guess --out r", 1)
    Path("a.csv").write_text("n,label,prob\n" + "1,1,0.9\n2,0,0.2\n" * 9 + "Mean,,0.55\n")
    assert "1 incomplete rows" in demur(f"report a.csv {CLASSES} --skip-incomplete --out r")


def test_predictions_are_not_taken_for_totals(tmp_path):
    rng, layout = (
        np.random.default_rng(0),
        RegressionLayout("y", {"prediction": "guess"}, is_surely_regression=True),
    )
    series = [np.linspace(0, 1, 21), np.zeros(9), np.tile([0, 1, 1, 2], 5), np.linspace(-1, 1, 2001)]
    for y in [*series, *(rng.normal(0, 9, 30).round(places) for places in (0, 1, 4) for _ in range(5))]:
        kind = np.resize(["average", "Total knee", "", "ALL"], len(y)).tolist()
        kind[-1] = "How many in total?"
        pd.DataFrame({"kind": kind, "y": y, "guess": 1.5 * y}).to_csv(tmp_path / "a.csv")
        assert len(read_regression(tmp_path / "a.csv", layout).truth["labels"]) == len(y)


NAMED = "named_results.json --annotations annotations.json"


def test_coco_classes_are_matched_by_name(demur):
    assert "find 4 of the 4" in demur(f"report {NAMED} --out r")
    assert pd.read_csv("r/by_class.csv")[["class", "n_right"]].to_numpy().tolist() == [["cat", 2], ["dog", 2]]
    demur(f"calibrate {NAMED} --name gate --guarantee recall --positive cat --alpha 0.5")
    assert demur.stored()["positive"] in (2, [2])  # the detector's number, which requests will have

    results = json.loads(Path("named_results.json").read_text())
    categories = [{"id": each["category_id"], "name": each.pop("category_name").upper()} for each in results]
    Path("named_results.json").write_text(json.dumps({"annotations": results, "categories": categories[:2]}))
    assert "find 4 of the 4" in demur(f"report {NAMED} --out r")


@pytest.mark.parametrize(
    ("names", "status", "words"),
    [
        (["cat", "horse"] * 2, 0, "find 2 of the 4"),
        (["horse", "cat"] * 2, 1, "calls the category_id 2 'horse'"),
        (["cat", None] * 2, 1, "category_id 1 has no name"),
        (["cat", "dog", "dog", "dog"], 1, "results[2]"),
        (["LABEL_2", "LABEL_1"] * 2, 0, "find 0 of the 4"),
    ],
)
def test_coco_names_that_do_not_match(demur, names, status, words):
    results = json.loads(Path("named_results.json").read_text())
    renamed = [each | {"category_name": name} for each, name in zip(results, names, strict=True)]
    Path("named_results.json").write_text(json.dumps(renamed))
    assert words in demur(f"report {NAMED} --out r", status)


def test_logits_give_the_gate_that_their_probabilities_would(demur):
    assert "--logit" in demur("calibrate margins.csv --name gate --label y --prob margin", 1)
    rows = pd.read_csv("margins.csv").assign(zero=0, p=lambda rows: 1 / (1 + np.exp(-rows["margin"])))
    rows.to_csv("a.csv")
    demur("calibrate a.csv --name gate --label y --prob p --activation sigmoid")
    threshold = demur.stored()["threshold"]
    for file, sent in (("margins.csv --logit margin", "[z, "), ("a.csv --logit zero --logit margin", "[[")):
        assert f'"logits": {sent}' in demur(f"calibrate {file} --name gate --label y")
        assert demur.stored()["threshold"] == pytest.approx(threshold, rel=1e-5)
    assert "--prob" in demur("calibrate a.csv --name gate --label y --logit p", 1)


@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_the_row_names_of_r_are_no_column(tmp_path, separator):
    (tmp_path / "a.txt").write_text((MISREAD / "r_table.tsv").read_text().replace("\t", separator))
    read = read_regression(tmp_path / "a.txt", RegressionLayout("obs", {"prediction": "pred"}))
    assert (read.truth["labels"][:2].tolist(), read.inputs["predictions"][:2].tolist()) == (
        [50, 51],
        [49.5, 50.5],
    )


def test_what_is_not_read_is_told_what_is(demur):
    np.save("a.npy", np.zeros(3))
    Path("labels").mkdir()
    assert "np.savez" in demur(f"report a.npy {CLASSES} --out r", 1)
    for options in ("", CLASSES, "--annotations annotations.json"):
        assert "COCO" in demur(f"report labels {options} --out r", 1)
    for name in ("a.npy", "a.pkl", "a.xls"):
        Path(name).write_bytes(b"\x93NUMPY")
        assert "np.savez" in demur(f"calibrate {name} --name a", 1)
        assert "COCO's JSON" in demur(f"calibrate {name} --annotations annotations.json --name a", 1)
        assert "neither JSON Lines" in demur(f"episodes calibrate {name} --name a", 1)
        assert "calibrations export wrote" in demur(f"calibrations import {name}", 1)
    assert "YOLO" in demur("calibrate labels --name a", 1)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('[\n{"label": "a"}\n]', "line 1: it must be one object, with no list"),
        ('# by hand\n{"label": "a"}', "line 1: it is not JSON (it starts with '# by hand')"),
    ],
)
def test_a_log_that_is_not_json_lines_is_told_why(demur, text, says):
    Path("log.jsonl").write_text(text)
    assert says in demur("calibrate log.jsonl --name a", 1)


def test_a_table_copied_from_a_chat_is_read_and_a_mistyped_label_is_named(demur):
    rows = "y,p_cat,p_dog\n" + "cat,0.9,0.1\ndog,0.2,0.8\n" * 15
    command = "calibrate t.csv --name a --label y --prob p_cat --prob p_dog --independent"
    Path("t.csv").write_text(f"```csv\n{rows}```\n")
    assert "of these 30 rows" in demur(command)
    Path("t.csv").write_text(f"{rows}cta,0.9,0.1\n")
    assert "line 32, column 'y': the label 'cta' has no probability column" in demur(command, 1)


def test_an_empty_list_of_failures_is_not_taken_to_mean_that_none_failed(demur):
    lines = [f'{{"signals": {{"force": [{number}, 1]}}}}' for number in range(30)]
    Path("runs.jsonl").write_text("\n".join(lines))
    command = "episodes calibrate runs.jsonl --name a --failed ids.txt"
    for empty in ("", "\n", "[]"):
        Path("ids.txt").write_text(empty)
        assert "give --all-succeeded" in demur(command, 1)
    Path("ids.txt").write_text("28\r\n29\r\n", encoding="utf-16")  # as PowerShell writes it
    assert "of which 2 failed" in demur(command)
