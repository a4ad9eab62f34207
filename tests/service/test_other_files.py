"""`demur report` and `demur calibrate` on COCO results, regressions, multi-label tables and segments."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from demur import Engine
from demur.cli import cli
from demur.cli.files.layout import ClassifierLayout, RegressionLayout
from demur.cli.files.percentages import to_a_tenth
from demur.cli.files.results.predictions import read_predictions
from demur.cli.files.results.regression import read_regression
from demur.errors import FileError


@pytest.fixture
def demur(tmp_path, monkeypatch, database_url):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # most of the time taken

    def run(command, status=0):
        result = CliRunner().invoke(cli, command.split(), env={"DEMUR_DATABASE_URL": database_url})
        assert result.exit_code == status, (result.output, result.exception)
        assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
        return result.output

    run.stored = lambda: json.loads(run("calibrations show gate"))
    return run


def save_coco(tmp_path, change=lambda results, truth: None):
    """Of 40 cups, 38 are found, with falling scores. Every image has a false box, and one in a crowd."""
    images = [{"id": 100 + n, "file_name": f"{n}.jpg", "light": ("day", "night")[n % 2]} for n in range(40)]
    truth = {"images": images, "annotations": [], "categories": [{"id": 47, "name": "cup"}]}
    results = []
    for n, image in enumerate(images):
        of_image = {"image_id": image["id"], "category_id": 47}
        truth["annotations"] += [
            of_image | {"bbox": [50 + n, 50, 20, 20], "iscrowd": 0},
            of_image | {"bbox": [200, 200, 99, 99], "iscrowd": 1},
        ]
        boxes = {(50 + n, 50, 20, 16): 0.99 - n / 100, (0, 0, 9, 9): 0.2, (210, 210, 9, 9): 0.1}
        results += [of_image | {"bbox": box, "score": score} for box, score in boxes.items() if n < 38]
    change(results, truth)
    (tmp_path / "found.json").write_text(json.dumps(results[::-1]))
    (tmp_path / "true.json").write_text(json.dumps(truth))


COCO = "found.json --annotations true.json"


def test_a_coco_report_counts_images_without_detections_and_not_crowds(demur, tmp_path):
    save_coco(tmp_path)
    assert "2 of the 40 annotated images have no detection" in demur(f"report {COCO} --segment light --out r")
    (metrics,) = pd.read_csv("r/metrics.csv").to_dict("records")
    assert metrics == {"n_images": 40, "n_true": 40, "n": 76, "precision": 0.5, "recall": 0.95, "auroc": 1}
    assert pd.read_csv("r/by_segment.csv").to_numpy().tolist() == [
        [light, 20, 20, 38, 19, 0.5, 0.95] for light in ("day", "night")
    ]
    assert pd.read_csv("r/by_class.csv")["class"].tolist() == ["cup"]
    # (losses + 1) / 41 <= 0.2 allows seven: the two that are never found, and the five faintest.
    demur(f"report {COCO} --out r")  # with one threshold, and not one for each segment
    assert pd.read_csv("r/recall_gates.csv", index_col=0).loc[0.2, "least_score"] == 0.67
    demur(f"report {COCO} --match-iou 0.9 --out r")
    assert pd.read_csv("r/metrics.csv")["recall"][0] == 0
    assert not (tmp_path / "r/by_segment.csv").exists()


def test_coco_files_calibrate_outer_boxes(demur, tmp_path):
    save_coco(tmp_path)
    said = " ".join(demur(f"calibrate {COCO} --name gate --guarantee coverage").split())
    assert f"grows on every side by {demur.stored()['threshold']:.1%}" in said
    assert demur.stored()["n"] == 38


def test_a_gate_from_coco_files_serves_any_form_of_box(demur, tmp_path, database_url):
    save_coco(tmp_path)
    demur(f"calibrate {COCO} --name gate --guarantee recall --positive cup --alpha 0.2")
    assert [demur.stored()[key] for key in ("n", "threshold", "positive")] == [40, 0.33, 47]
    passes = [
        [{"bbox": [5, 5, 2, 2], "category_id": 47, "score": 0.67}],
        [{"box": [5, 5, 7, 7], "label": 47, "score": 0.66}],
    ]
    with Engine(database_url) as engine:
        reply = engine.score({"images": [{"passes": [each]} for each in passes], "calibration": "gate"})
    assert [each["action"] for each in reply["decisions"]] == ["answer", "abstain"]
    assert [each["box"] for each in reply["details"]["objects"]] == [[5, 5, 7, 7]] * 2
    demur(f"calibrate {COCO} --name gate --guarantee recall --alpha 0.2 --split light --only day")
    assert demur.stored()["n"] == 20


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda found, _: found[-1].update(image_id=7), "results[0]: the annotations have no image 7"),
        (lambda found, _: found[-2].update(bbox=[1, 1, -1, 1]), "results[1]: bbox has a negative"),
        (lambda found, _: found[-1].pop("score"), "lacks score"),
        (lambda found, _: found[-1].update(file_name="other.jpg"), "file_name"),
        (lambda found, _: found.clear(), "no detections"),
        (lambda _, truth: truth["images"].append({"id": 100}), "several images have the id 100"),
        (lambda _, truth: truth["images"][3].pop("light"), "image 103: needs 'light'"),
        (lambda _, truth: truth.pop("images"), "instances file"),
    ],
)
def test_faulty_coco_files_are_refused_by_place(demur, tmp_path, change, says):
    save_coco(tmp_path, change)
    assert says in demur(f"calibrate {COCO} --name gate --segment light", 1)


@pytest.fixture
def houses(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"guess": rng.normal(9, 3, 398), "sd": rng.uniform(0.5, 2, 398), "area": ["NA", "EU"] * 199}
    )
    table = table.assign(price=rng.normal(table.guess, table.sd * np.tile([1, 3], 199)), var=table.sd**2)
    table = table.assign(lo=table.guess - table.sd, hi=table.guess + table.sd)
    table.to_csv(tmp_path / "houses.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("options", "score"),
    [
        ("--prediction guess", "abs(price - guess)"),
        ("--prediction guess --std sd", "abs(price - guess) / sd"),
        ("--prediction guess --variance var", "abs(price - guess) / sd"),
        ("--lower lo --upper hi", "abs(price - guess) - sd"),
    ],
)
def test_each_segment_of_a_regression_gets_its_conformal_quantile(demur, houses, options, score):
    printed = demur(f"calibrate houses.csv --name gate --label price {options} --segment area")
    for area, scores in houses.eval(score).groupby(houses.area):
        threshold = np.sort(scores)[179]
        assert demur.stored()["segments"][area]["threshold"] == pytest.approx(threshold)
        assert f"Segment {area}: it answers 100.0%, at the threshold {threshold:.6g}" in printed
    assert '"segments": [...]' in printed


def test_a_regressions_report_shows_what_pooling_hides(demur, houses):
    demur("report houses.csv --label price --prediction guess --std sd --segment area --tolerance 2 --out r")
    errors, metrics = houses.eval("abs(price - guess)"), pd.read_csv("r/metrics.csv").iloc[0]
    assert [metrics.mae, metrics.accuracy] == pytest.approx([errors.mean(), (errors <= 2).mean()])
    covered = (errors / houses.sd).rank() <= 360
    by_segment = pd.read_csv("r/by_segment.csv", index_col=0, keep_default_na=False)
    assert by_segment.covered_when_pooled.to_dict() == pytest.approx(
        covered.groupby(houses.area).mean().to_dict()
    )
    assert pd.read_csv("r/largest_errors.csv").line[0] == errors.argmax() + 2
    demur("report houses.csv --label price --lower lo --upper hi --out r")
    assert pd.read_csv("r/metrics.csv").within_quantiles[0] == pytest.approx((errors <= houses.sd).mean())
    demur("report houses.csv --label price --prediction guess --out r")


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ("1,234;2,5\n7;1", [1.234, 7]),
        ("1,234;2.5\n7;1", [1234, 7]),
        ("1.234,5;2\n7;1", [1234.5, 7]),
        ("1,234,567;2\n7,000;1.5", [1234567, 7000]),
        ("1,234;2\n7;1", "thousands mark"),
        ("1.234;2,5\n7;1", "thousands mark"),
        ("1.234;2\n987;1", "thousands mark"),
        ("1.234;2.125\n9.875;1.500", [1.234, 9.875]),
        ("cat;dog\ndog;dog", "--prob"),
        ("1;2\n2;2", "--prob"),
        ("1;0.9\n0;0.2", "--prob"),
    ],
)
def test_amounts_are_read_only_where_they_are_clear(tmp_path, rows, labels):
    (path := tmp_path / "a.csv").write_text(f"y;guess\n{rows}\n")
    layout = RegressionLayout("y", {"prediction": "guess"})
    if isinstance(labels, list):
        assert read_regression(path, layout).truth["labels"].tolist() == labels
    else:
        with pytest.raises(FileError, match=labels):
            read_regression(path, layout)


@pytest.fixture
def payments(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"p_fraud": rng.beta(0.1, 0.5, 900), "shop": rng.integers(2, size=900)})
    table = table.assign(
        p_ok=1 - table.p_fraud, truth=np.where(rng.random(900) < table.p_fraud, "fraud", "ok")
    )
    table.to_csv(tmp_path / "pay.csv", index=False)
    return table


@pytest.mark.parametrize(
    "options",
    ["--prob p_fraud", "--prob p_fraud --activation sigmoid", "--prob p_fraud --prob p_ok --positive Fraud"],
)
def test_recall_of_a_tables_class(demur, payments, options):
    demur(f"calibrate pay.csv --name gate --label truth {options} --guarantee recall")
    doubts, made = np.sort(payments.p_ok[payments.truth == "fraud"]), demur.stored()
    assert (made["positive"], made["n"]) == ("fraud", len(doubts))
    assert made["threshold"] == pytest.approx(doubts[int(np.ceil(0.9 * (len(doubts) + 1))) - 1])
    assert (made["options"]["activation"] == "sigmoid") == ("sigmoid" in options)


def test_a_classifiers_segments_and_classes(demur, payments):
    table = "pay.csv --label truth --prob p_fraud --segment shop"
    demur(f"calibrate {table} --name gate --no-per-segment --per-class --score auto")
    made = demur.stored()
    assert (made["per_segment"], made["score"], len(made["threshold"])) == (False, "margin_inv", 2)
    demur(f"report {table} --out r")
    right = (payments.p_fraud > 0.5) == (payments.truth == "fraud")
    assert pd.read_csv("r/by_segment.csv").accuracy.tolist() == pytest.approx(
        list(right.groupby(payments.shop).mean())
    )


def test_a_logs_report_by_segment(demur, tmp_path):
    lines = [
        {"samples": ["a", "a", "ab"[n % 2]], "label": "ab"[n % 4 == 1], "topic": n % 2} for n in range(8)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    demur("report log.jsonl --segment topic --out r")
    assert pd.read_csv("r/by_segment.csv").accuracy.tolist() == [1, 0.5]


def test_multi_label_truth_in_each_form_makes_one_gate(demur):
    rng = np.random.default_rng(0)
    probs = rng.beta(0.2, 0.3, (200, 2))
    flags = rng.random(probs.shape) < probs
    table = pd.DataFrame(np.hstack([probs, flags]), columns=["p_cat", "p_dog", "is_cat", "is_dog"])
    names = [np.array(["cat", "dog"])[row].tolist() for row in flags]
    table.assign(tags=["; ".join(each) for each in names], listed=list(map(str, names))).to_csv("pets.csv")
    np.savez("pets.npz", p=probs, y=flags)
    body = {"name": "gate", "inputs": {"probs": probs, "activation": "sigmoid"}, "labels": flags}
    want = Engine().calibrate(body | {"guarantee": "recall", "positive": 1})["threshold"]
    for options in (
        "pets.csv --prob p_cat --prob p_dog --label is_cat --label is_dog",
        "pets.csv --prob p_dog --prob p_cat --label tags --multi-label",
        "pets.csv --prob p_cat --prob p_dog --label listed --activation sigmoid",
        "pets.npz --prob p --label y --multi-label --class cat --class dog",
    ):
        demur(f"calibrate {options} --name gate --guarantee recall --positive dog")
        assert demur.stored()["threshold"] == pytest.approx(want)
    demur("report pets.csv --prob p_cat --prob p_dog --label is_cat --label is_dog --out r")
    assert pd.read_csv("r/metrics.csv").accuracy[0] == ((probs >= 0.5) == flags).all(1).mean()
    assert pd.read_csv("r/by_class.csv").n_true.tolist() == flags.sum(0).tolist()
    swapped = "calibrate pets.csv --name gate --prob p_dog --prob p_cat --label is_cat --label is_dog"
    assert "same order" in demur(swapped, 1)
    unused = "calibrate pets.csv --name gate --prob p_cat --prob p_dog --label tags --multi-label"
    assert "leave out --uncertainty" in demur(f"{unused} --uncertainty p_cat", 1)


def test_only_none_and_all_are_printed_as_such():
    assert [to_a_tenth(share) for share in (0, 1e-4, 0.57, 0.9999, 1)] == [
        "0.0%",
        "<0.1%",
        "57.0%",
        ">99.9%",
        "100.0%",
    ]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("houses.csv --label price --lower hi --upper lo", "swap"),
        ("houses.csv --label price --lower lo", "both --lower and --upper"),
        ("houses.csv --label price --prediction guess --std sd --variance var", "either"),
        ("houses.csv --label price --prediction guess --match-iou 0.5", "only to COCO"),
        ("pay.csv --label truth --prob p_fraud --tolerance 0", "only to a table of a regressor"),
        ("pay.csv --label truth --prob p_ok --guarantee recall --positive fraud", "probability of 'ok'"),
        ("pay.csv --label truth --prob p_ok --prob p_fraud --guarantee recall", "--positive"),
        ("pay.csv --label truth --prob p_ok --prob p_fraud --guarantee recall --positive x", "none of"),
        ("pay.csv --label truth --prob p_fraud --no-per-segment", "goes with --segment"),
    ],
)
def test_options_that_do_not_fit_are_refused(demur, houses, payments, options, says):
    assert says in demur(f"calibrate {options} --name gate", 1)


def served_widths(database_url, houses, **fields):
    """Give the width of each row's interval, as a request to the stored gate gets it."""
    with Engine(database_url) as engine:
        reply = engine.score({"calibration": "gate", "segments": list(houses.area), **fields})
    return pd.Series([np.ptp(decision["interval"]) for decision in reply["decisions"]])


@pytest.mark.parametrize("pooling", ["", "--no-per-segment"])
@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ("--prediction guess", {"predictions": "guess"}),
        ("--prediction guess --std sd", {"predictions": "guess", "variances": "var"}),
        ("--prediction guess --variance sparse", {"predictions": "guess", "variances": "sparse"}),
        ("--lower lo --upper hi", {"lower": "lo", "upper": "hi"}),
    ],
)
def test_the_usual_width_is_the_median_of_those_served(
    demur, houses, database_url, options, columns, pooling
):
    houses["sparse"] = houses["var"].where(houses.index % 3 == 0, 0) * np.tile([1, 9], 199)
    houses.to_csv("houses.csv", index=False)
    command = f"calibrate houses.csv --name gate --label price {options} --segment area {pooling}"
    printed = demur(command)
    widths = served_widths(database_url, houses, **{field: houses[name] for field, name in columns.items()})
    medians = {"rows": widths.median(), **widths.groupby(houses.area).median()}
    for after, median in medians.items():
        shown = re.search(rf"(?s){after}[.:].*?usual interval is ([\d.]+) wide", printed)[1]
        assert float(shown) == pytest.approx(median, rel=6e-4)
    assert re.findall(r"\S+ wide", demur(f"{command} --dry-run")) == re.findall(r"\S+ wide", printed)


def test_an_audit_gives_a_usual_width_for_each_output_and_a_tolerance_none(demur, houses, database_url):
    with Engine(database_url) as engine:
        engine.start_audit("gate", {"share": 1})
        reply = engine.score({"calibration": "gate", "predictions": np.arange(38.0).reshape(19, 2)})
        ids = [decision["audit_id"] for decision in reply["decisions"]]
        items = [{"id": key, "label": [2 * row, 3 * row + 1]} for row, key in enumerate(ids)]
        engine.label("gate", {"items": items})
    # The residuals are 0 to 18, and the 18th of 19 is the threshold.
    assert "usual interval is 34, 34 wide" in demur("calibrate --from-audit --name gate")
    gated = "calibrate houses.csv --name b --label price --prediction guess --std sd --tolerance 20"
    assert "interval" not in demur(gated)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (" \n", "odd.json is empty"),
        ("// by hand\n[]", "line 1, column 1, near '// by hand"),
        ('[{"image_id": 1},]', "1},]'"),
        ('[{"image_id": "1"}]', "a number in one place and text in the other"),
    ],
)
def test_broken_coco_results_are_shown_where_they_break(demur, tmp_path, text, says):
    (tmp_path / "odd.json").write_text(text)
    (tmp_path / "true.json").write_text('{"images": [{"id": 1}], "annotations": []}')
    assert says in demur("calibrate odd.json --annotations true.json --name gate", 1)


def write_classes(path, names):
    rows = [f"{name};{name};0.9" for name in names]
    path.write_text("\n".join(["y;guess;p", *rows * 20]))


@pytest.mark.parametrize("thousand", ["1,000", "1.000"])
def test_class_one_thousand_is_not_taken_for_class_one(demur, tmp_path, thousand):
    write_classes(tmp_path / "a.csv", ["1", "57", thousand])
    said = demur("report a.csv --label y --prediction guess --prob p --out r", 1)
    assert f"line 4, column 'y': '{thousand}' could be a whole number with a thousands mark" in said


@pytest.mark.parametrize("marked", ["1,001", "1.001", "1 001", "1\u00a0001", "1'001"])
def test_a_subject_that_is_written_two_ways_does_not_count_twice(demur, tmp_path, marked):
    (tmp_path / "a.csv").write_text(f"y;p;patient\n1;0.9;1001\n0;0.2;{marked}\n", "utf-8")
    said = demur("calibrate a.csv --name gate --label y --prob p --subject patient", 1)
    assert "line 3, column 'patient'" in said
    assert "thousands mark" in said


def test_a_refused_calibration_still_says_what_was_odd_in_the_file(demur, tmp_path):
    rows = ["cat;cat;0.9", "dog;dog;0.8", "fox;fox;0.7", "owl;eagle;0.99"]
    (tmp_path / "a.csv").write_text("\n".join(["y;guess;p", *rows * 3]))
    said = demur("calibrate a.csv --name gate --label y --prediction guess --prob p", 1)
    assert "never in the other column" in said


@pytest.mark.parametrize(
    "names",
    [
        ["1.000", "57.000", "2000.000", "1234567.000"],
        ["1.000", "57.000", "2,000.000", "1,234,567.000"],
        ["1,00", "57,00", "2.000,00", "1.234.567,00"],
        ["1,0", "57,0", "2 000,0", "1 234 567,0"],
    ],
)
def test_classes_that_all_have_decimals_are_whole_numbers(tmp_path, names):
    write_classes(tmp_path / "a.csv", names)
    predictions = read_predictions(tmp_path / "a.csv", ClassifierLayout("y", ["p"], prediction="guess"))
    assert predictions.classes == ["1", "57", "2000", "1234567"]
