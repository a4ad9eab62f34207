import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from demur.cli import cli
from demur.cli.files.layout import ClassifierLayout
from demur.cli.files.results.predictions import read_predictions
from demur.errors import FileError

CLEAN = "label,prob,patient,visit\n1,0.9,a,2024-03-25\n0,0.25,a,2024-01-02\n0,0.625,b,2024-02-01\n"
LAYOUT = {"label": "label", "probs": ["prob"], "optional": {"subject": "patient", "time": "visit"}}


def read(tmp_path, content, name="results.csv", **layout):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_predictions(tmp_path / name, ClassifierLayout(**LAYOUT | layout))


def dated(*dates):
    spelt = iter(dates)
    return re.sub(r"2024-\d\d-\d\d", lambda _: next(spelt), CLEAN)


def saved(method, **options):
    file = io.BytesIO()
    getattr(pd.read_csv(io.StringIO(CLEAN), parse_dates=["visit"]), method)(file, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN.replace(",", ";").replace(".", ",")),
        ("a.tsv", CLEAN.replace(",", "\t").replace("\n", "\r\n")),
        ("a.csv", "\ufeff" + CLEAN),
        ("a.csv", "Results, by label\nsep=,\n\n" + CLEAN.replace("\n", "\n,,,\n\n")),
        ("a.csv", CLEAN.replace("label,prob", " Label , PROB ")),
        ("a.csv", CLEAN.replace("\n1,", "\nYes,").replace("\n0,0.25", "\nno ,0.25").replace("\n0,", "\nNO,")),
        (
            "a.csv",
            CLEAN.replace("\n1,0.9", '\n1.0,"0,9"').replace("0.25", "25 %").replace("0.625", "6.25E-1"),
        ),
        ("a.csv", dated("25/03/2024", "2/1/2024", "01/02/24")),
        ("a.csv", dated("3/25/2024", "1/2/2024", "2/1/2024")),
        ("a.csv", dated("25.03.2024", '"Jan 2, 2024"', "2024-02-01T01:00:00+01:00")),
        ("a.xlsx", saved("to_excel", startrow=3, startcol=1)),
        ("a.parquet", saved("to_parquet")),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name, content):
    got = read(tmp_path, content, name)
    assert (got.outputs[:, 1].tolist(), got.truth.tolist(), got.notes) == ([0.9, 0.25, 0.625], [1, 0, 0], [])
    assert got.columns["time"].astype(str).tolist() == ["2024-03-25", "2024-01-02", "2024-02-01"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (dated("01/02/2024", "03/04/2024", "05/06/2024"), "line 2, column 'visit'.*day or the month"),
        (dated("13/02/2024", "03/14/2024", "05/06/2024"), "column 'visit'"),
        (dated("2024-01-01", "soon", "2024-01-02"), "line 3, column 'visit'.*not a number or a date"),
        (CLEAN.replace("0.25", ""), "line 3, column 'prob'.*--skip-incomplete"),
        (CLEAN.replace("0.25", "25"), "line 3, column 'prob'.*% sign"),
        (CLEAN.replace("0.25", "0,25"), "line 3.*5 fields"),
        (CLEAN.replace(",a,", ',"a,', 1), "line 2.*quotes"),
        (CLEAN.replace("\n1,", "\ncat,").replace("\n0,", "\ndog,"), "column 'label'.*--positive"),
        (CLEAN.replace("\n0,", "\n2,"), "column 'label'.*--positive"),
        (CLEAN + "2,0.5,c,2024-01-01\n", "line 5, column 'label'.*two classes"),
        (CLEAN.replace("patient", "prob"), "2 columns called 'prob'"),
        (CLEAN.replace("prob", "score"), "no column 'prob'.*score"),
        (f"é{CLEAN}".encode("cp1252"), "--encoding"),
    ],
    ids=range(13),
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, content, words):
    with pytest.raises(FileError, match=words):
        read(tmp_path, content)


def test_months_are_not_decimals(tmp_path):
    got = read(tmp_path, dated("01.2024", "02.2023", "11.2023"))
    assert got.columns["time"].astype(str).tolist() == ["2024-01-01", "2023-02-01", "2023-11-01"]


def test_labels_that_may_count_from_one_are_not_guessed(tmp_path):
    with pytest.raises(FileError, match="--class"):
        read(tmp_path, "label,a,b,c\n1,.8,.1,.1\n2,.1,.8,.1", probs=["a", "b", "c"], optional={})


def test_a_probability_of_the_other_class_is_pointed_out(tmp_path):
    assert "--positive" in read(tmp_path, "label,prob\n0,.9\n1,.1", optional={}).remarks[0]


def test_rows_are_left_out_only_when_asked_and_are_counted(tmp_path):
    got = read(tmp_path, CLEAN.replace("0.25", "NA"), skip_incomplete=True)
    assert (got.truth.tolist(), got.notes) == (
        [1, 0],
        ["1 incomplete rows were left out, the first on line 3."],
    )


@pytest.mark.parametrize(
    ("columns", "labels", "options", "truth"),
    [
        (["p_dog", "p_cat", "p_fox"], ["Cat", "dog"], {}, [1, 0]),
        (["dog prob", "hot dog prob", "cat prob"], ["hot dog", "dog"], {}, [1, 0]),
        (["p2", "p0", "p1"], ["0", "2"], {}, [1, 0]),
        (["a", "b", "c"], ["1", "0"], {}, [1, 0]),
        (["a", "b", "c"], ["x", "y"], {"classes": ["y", "x", "z"]}, [1, 0]),
        (["p_spam"], ["spam", "not spam"], {}, [1, 0]),
        (["p_not_spam"], ["spam", "not spam"], {}, [0, 1]),
        (["p"], ["0", "1"], {"positive": "0"}, [1, 0]),
    ],
)
def test_labels_find_their_columns(tmp_path, columns, labels, options, truth):
    probs = ",".join(["0.5", "0.3", "0.2"][: len(columns)])
    content = "\n".join([",".join(["label", *columns]), *(f"{label},{probs}" for label in labels)])
    assert read(tmp_path, content, probs=columns, optional={}, **options).truth.tolist() == truth


def run(*arguments, status=0, **environment):
    result = CliRunner().invoke(cli, list(map(str, arguments)), env=environment)
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_the_report_keeps_text_as_text_and_names_unmatched_ids(tmp_path):
    evil = "=1+1 <script>$\\frac$ [x](y)|猫"
    rows = pd.DataFrame(
        {
            "label": [evil, "b"] * 20,
            "prob": np.linspace(0, 1, 40),
            "id": [f"@{i}" for i in range(40)],
            "who": evil,
            "t": range(40),
        }
    )
    rows.to_csv(tmp_path / "a.csv")
    pd.DataFrame({"ID": [*rows["id"][2:], "extra"], "grade": [evil, "low", "high"] * 13}).to_csv(
        tmp_path / "b.tsv", sep="\t"
    )
    options = "--label label --prob prob --positive b --id id --rating grade"
    options += " --subject who --time t --noise who --split who --uncertainty t"
    output = run(
        "report",
        tmp_path / "a.csv",
        *options.split(),
        "--join",
        tmp_path / "b.tsv",
        "--out",
        out := tmp_path / "out",
    )
    assert "2 rows of a.csv have no match" in output
    assert [row["id"] for row in table(out / "unmatched_ids.csv")] == ["'@0", "'@1", "extra"]
    assert sum(int(row["n"]) for row in table(out / "rating_summary.csv")) == 40
    assert not any(
        cell.startswith(("=", "@"))
        for path in out.glob("*.csv")
        for row in table(path)
        for cell in row.values()
    )
    for page in ("report.html", "plots_report.md", "dataset_summary.md"):
        text = (out / page).read_text(encoding="utf-8")
        assert ("<script" in text, "&lt;script" in text, "[x](y)" in text) == (
            False,
            True,
            page == "report.html",
        )
    assert len(list((out / "plots").glob("*.png"))) == 11

    run("report", tmp_path / "a.csv", *options.split()[:6], "--out", out)
    assert not (out / "rating_summary.csv").exists()
    assert "write over" in run(
        "report",
        (tmp_path / "a.csv").rename(out / "metrics.csv"),
        *options.split()[:6],
        "--out",
        out,
        status=1,
    )


def test_the_command_and_the_service_give_the_same_tables(api, tmp_path):
    rng = np.random.default_rng(0)
    probs = rng.dirichlet([0.2] * 3, 300)
    labels = (np.log(probs) + rng.gumbel(size=probs.shape)).argmax(1)
    np.savez(tmp_path / "a.npz", probs=probs, labels=labels)
    run("report", tmp_path / "a.npz", "--label", "labels", "--prob", "probs", "--out", tmp_path)
    tables = api.call("/evaluate", {"inputs": {"probs": probs.tolist()}, "labels": labels.tolist()})["tables"]
    for name in tables.keys() - {"dataset_summary"}:
        want = [
            {key: "" if value is None else str(value) for key, value in row.items()} for row in tables[name]
        ]
        assert table(tmp_path / f"{name}.csv") == want


def test_calibrating_from_a_file(api, tmp_path, database_url):
    (tmp_path / "a.csv").write_text("y,p_ill,part\n" + "ill,0.9,val\nwell,0.1,Val\nill,0.1,train\n" * 20)
    store, options = (
        {"DEMUR_DATABASE_URL": database_url},
        ["--name", "gate", "--label", "y", "--prob", "p_ill"],
    )
    assert "--split part --only" in run("calibrate", tmp_path / "a.csv", *options, status=1, **store)
    assert "order well, ill" in run(
        "calibrate", tmp_path / "a.csv", *options, "--split", "part", "--only", "val", **store
    )
    reply = api.score(probs=[[0.05, 0.95], [0.4, 0.6]], calibration="gate")
    assert (reply["prediction"], [each["reason"] for each in reply["decisions"]]) == (
        ["ill"] * 2,
        [None, "above_threshold"],
    )
    assert json.loads(run("calibrations", "show", "gate@1", **store))["n"] == 40
    assert "gate" in run("calibrations", "list", **store)
    run("calibrations", "delete", "gate", **store)
    assert "no calibration" in run("calibrations", "show", "gate", status=1, **store)
