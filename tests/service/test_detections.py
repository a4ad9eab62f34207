import csv
import json
import tarfile

import detection_gate
import pytest
from typer.testing import CliRunner

from demur.cli import cli

CAT = {"box": [10, 10, 30, 50], "label": "cat", "score": 0.9}
GHOST = {"box": [100, 100, 120, 120], "label": "cat", "score": 0.3}
IMAGE, EMPTY = {"passes": [[CAT, GHOST], [CAT]]}, {"passes": [[], []]}
TRUTH = [{"box": [10, 10, 30, 60], "label": "cat"}, {"box": [70, 70, 80, 80], "label": "dog"}]


@pytest.mark.parametrize(("box_format", "box"), [("xywh", [10, 10, 20, 40]), ("cxcywh", [20, 30, 20, 40])])
def test_replies_use_corners(api, box_format, box):
    reply = api.score(images=[{"passes": [[CAT | {"box": box}]]}], box_format=box_format)
    assert reply["details"]["objects"][0]["box"] == CAT["box"]
    assert reply["metadata"]["warnings"] == []  # one pass is no sign that dropout was off


def test_objects_come_by_image_surest_first_with_their_members(api):
    faint = CAT | {"score": 0.001}
    images = [
        {"passes": [[faint, GHOST, CAT | {"logits": [0, 0]}], {"a": CAT | {"probs": [1, 0]}}], "id": 7},
        EMPTY,
        IMAGE,
    ]
    reply = api.score(images=images)
    assert [(each["image"], each["members"], each["probs"]) for each in reply["details"]["objects"][:3]] == [
        (0, [[0, 2], [1, 0]], [0.75, 0.25]),
        (0, [[0, 1]], None),
        (2, [[0, 0], [1, 0]], None),
    ]
    assert reply["uncertainty"] == [0.1, 0.85] * 2


def test_dbscan_says_how_to_choose_eps(api):
    passes = [[CAT | {"box": [10, 10, 40, 50 + k]}] for k in (-1, 0, 3)]
    summary = api.score(images=[{"passes": passes}], grouping="dbscan")["details"]["images"][0]
    assert (summary["eps"], summary["knn_distances"]) == (10, pytest.approx([3, 4, 4]))
    assert len(api.score(images=[{"passes": passes}], grouping="dbscan", eps=0.5)["uncertainty"]) == 3


def test_the_gate_counts_images_and_reports_recall(api):
    made = api.calibrate({"images": [IMAGE] * 60 + [EMPTY] * 20}, labels=[TRUTH] * 60 + [[]] * 20)
    assert (made["n"], made["answer_rate"], made["recall"], made["mean_iou"]) == (
        60,
        0.5,
        0.5,
        pytest.approx(0.8),
    )
    reply = api.score(images=[EMPTY, IMAGE], calibration="gate")
    assert reply["details"]["images"] == [
        {
            "n_objects": 0,
            "n_answered": 0,
            "decision": {"action": "answer", "reason": None, "calibration": "gate@1", "audit_id": None},
        },
        {
            "n_objects": 2,
            "n_answered": 1,
            "decision": {"action": "answer", "reason": None, "calibration": "gate@1", "audit_id": None},
        },
    ]
    assert api.reasons(images=[EMPTY]) == []
    api.score(409, images=[{"passes": [[CAT]] * 3}], calibration="gate")
    api.score(409, images=[IMAGE], calibration="gate", grouping="wbf")


def test_empty_frames_certify_nothing(api):
    refusal = api.calibrate({"images": [IMAGE] * 5 + [EMPTY] * 500}, 422, labels=[TRUTH] * 5 + [[]] * 500)
    assert "23 scorable images" in refusal["detail"]


@pytest.mark.parametrize("as_columns", [False, True])
def test_an_object_in_a_crowd_is_neither_right_nor_wrong(api, as_columns):
    truth = [CAT, {"box": [90, 90, 300, 110], "label": "cat", "iscrowd": True}]  # half of the ghost
    if as_columns:
        truth = {"boxes": [each["box"] for each in truth], "labels": ["cat"] * 2, "iscrowd": [0, 1]}
    beside = GHOST | {"box": [100, 101, 120, 121], "label": "cat"}
    figures = [
        api.call("/evaluate", {"inputs": {"images": [{"passes": [[CAT, other]]}]}, "labels": [truth]})[
            "metrics"
        ]
        for other in (GHOST, beside, GHOST | {"label": "dog"})
    ]
    assert [(each["n"], each["accuracy"]) for each in figures] == [(1, 1), (2, 0.5), (2, 0.5)]
    sure = {"images": [{"passes": [[CAT, GHOST | {"score": 1}]]}] * 30}
    made = api.calibrate(sure, labels=[truth] * 30)
    assert (made["recall"], made["observed_error"], made["pooled_error"]) == (1, 0, 0)
    reply = api.call("/calibrations/gate/feedback", {"id": 1, "inputs": sure, "labels": [truth] * 30})
    assert (reply["n"], reply["evidence"] < 1) == (30, True)


def test_a_refusal_says_why_nothing_matched(api):
    for truth, words in (
        ({"label": "kitten"}, "classes alike"),
        ({"box": [0.1, 0.1, 0.3, 0.5]}, "same scale"),
    ):
        detail = api.calibrate({"images": [IMAGE] * 30}, 422, labels=[[CAT | truth]] * 30)["detail"]
        assert detail.startswith("0 of 60 predictions")
        assert detail.index(words) < detail.index("fresh data")


def test_the_share_of_all_objects_stands_beside_the_average_images(api):
    crowded = {"passes": [[CAT | {"box": [x, 0, x + 1, 1]} for x in range(30)]]}
    made = api.calibrate({"images": ([{"passes": [[CAT]]}] * 19 + [crowded]) * 50}, labels=[[CAT]] * 1000)
    assert (made["observed_error"], made["pooled_error"]) == pytest.approx((0.05, 30 / 49))
    assert "not the share of all objects" in made["statement"]


def test_labels_of_another_type_are_not_just_wrong(api):
    numbered = [{"passes": [[CAT | {"label": 1}]]}]
    assert (
        "by number" in api.call("/mutation", {"original": numbered, "mutants": {"m": [IMAGE]}}, 422)["detail"]
    )
    assert "by number" in api.calibrate({"images": [IMAGE]}, 422, labels=[[CAT | {"label": 1}]])["detail"]


@pytest.mark.parametrize(
    ("one_pass", "pointer"),
    [
        ([CAT, CAT | {"box": [1, 2, 3]}], "/1/box"),
        ([CAT, CAT | {"box": [0, 0, None, 1]}], "/1/box/2"),
        ({"a": CAT | {"box": [5, 5, 1, 1]}}, "/a/box"),
        ([CAT, CAT | {"score": 90}], "/1/score"),
        ([CAT, CAT | {"label": None}], "/1/label"),
        ([CAT, CAT | {"probs": [3, 4]}], "/1/probs"),
        ([CAT | {"logit": [-1, 2]}], "/0/logit/0"),
        ([{"box": [0, 0, 1, 1]}], "/0"),
        ({"boxes": [[0, 0, 1, 1]], "labels": [], "scores": [1]}, "/labels"),
    ],
)
def test_bad_detections_name_the_field(api, one_pass, pointer):
    assert (
        api.score(422, images=[{"passes": [one_pass]}])["errors"][0]["pointer"]
        == f"/images/0/passes/0{pointer}"
    )


def test_too_many_boxes_get_413(api):
    api.score(413, images=[{"passes": [[CAT] * 2001]}])
    api.score(413, images=[{"passes": [[CAT] * 2000] * 3}], grouping="dbscan")


def test_false_detections_are_found_and_gated_on_real_images(api, real_data):
    images = detection_gate.read_images(real_data("mc_detections.json.gz"))
    assert api.score(images=images)["metadata"]["n_images"] == 50
    judged = detection_gate.judge(images, "match")
    assert detection_gate.auroc(judged) >= 0.88
    figures = detection_gate.gate(judged, draws=200)
    assert figures.missed <= detection_gate.DELTA
    assert figures.answered > 0


def mutation_command(root, out):
    result = CliRunner().invoke(cli, ["mutation", str(root), "--out", str(out)])
    tables = {path.stem: list(csv.DictReader(path.read_text().splitlines())) for path in out.rglob("*.csv")}
    return result, tables


@pytest.fixture
def study(tmp_path):
    dataset = tmp_path / "experiment_results_mc_dropblock" / "net" / "dataset" / "orig"
    for tag, found in (("0_1", {"a": CAT}), ("0.1_3", {"a": CAT}), ("0.5_3", {})):
        for image in ("=first_image", "second"):
            (folder := dataset / f"mc_dropblock_{tag}_{image}").mkdir(parents=True)
            for t in range(12):
                (folder / f"prediction_{t}.json").write_text(json.dumps(found), encoding="utf-8-sig")
    return dataset


def test_the_command_writes_a_table_per_mutant_and_a_summary(study, tmp_path):
    result, tables = mutation_command(tmp_path, tmp_path / "out")
    assert (result.exit_code, "1 of 2" in result.output) == (0, True)
    assert [(row["mutant"], row["killed_miss"]) for row in tables["summary"]] == [
        ("0.1_3", "False"),
        ("0.5_3", "True"),
    ]
    first = tables["mutant_0.5_3"][0]
    assert (first["test_suite"], first["[img_level] iskill_miss_count"], first["[ghost] ghost_rate"]) == (
        "'=first_image",
        "12",
        "",
    )


@pytest.mark.parametrize("content", [None, b"{", b"\x80\x04K\x01.", b'{"a": {"box": [1]}}', b"[[]]"])
def test_a_missing_or_broken_file_is_named_and_its_mutant_left_unscored(study, tmp_path, content):
    mutation_command(tmp_path, tmp_path / "out")
    path = study / "mc_dropblock_0.5_3_second" / "prediction_11.json"
    path.unlink() if content is None else path.write_bytes(content)
    result, tables = mutation_command(tmp_path, tmp_path / "out")
    assert (result.exit_code, str(path) in result.output) == (1, True)
    assert (tables.keys(), tables["summary"][1]["killed_miss"]) == ({"summary", "mutant_0.1_3"}, "")


def test_kill_counts_agree_with_deepluqs_own_output(real_data, tmp_path):
    with tarfile.open(real_data("mutation.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    theirs = json.loads((tmp_path / "deepluq_output.json").read_text())
    _, tables = mutation_command(tmp_path, tmp_path / "out")
    for tag in ("0.1", "0.3"):
        assert len(tables[f"mutant_{tag}"]) == 4
        for row in tables[f"mutant_{tag}"]:
            want = theirs[row["test_suite"]][tag]
            for fault in ("miss", "ghost", "miss_ghost"):
                assert (
                    int(row[f"[img_level] iskill_{fault}_count"])
                    == want[f"iskill_{fault}"]["observed_success"]
                )
            for column, value in want["obj_level"].items():
                assert float(row[column]) == pytest.approx(value), (row["test_suite"], tag, column)
