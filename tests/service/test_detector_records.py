"""The records that detectors and data sets write, as outputs and as truth."""

import numpy as np
import pytest

from demur import Engine

CORNERS = {"x1": 10, "y1": 20, "x2": 40, "y2": 60}
COCO = {"image_id": 1, "category_id": "cup", "bbox": [10, 20, 30, 40], "score": 0.8}
ULTRALYTICS = {"name": "cup", "class": 41, "confidence": 0.8, "box": CORNERS, "track_id": 3}
PIPELINE = {"label": "cup", "score": 0.8, "box": {"ymax": 60, "xmin": 10, "ymin": 20, "xmax": 40}}
RECORDS = [COCO, ULTRALYTICS, PIPELINE]


def image(*passes):
    return [{"passes": list(passes)}]


@pytest.mark.parametrize("record", RECORDS)
@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
def test_a_record_says_its_own_box_format(api, record, box_format):
    want = api.score(images=image([{"box": [10, 20, 40, 60], "label": "cup", "score": 0.8}]))
    assert api.score(images=image([record]), box_format=box_format) == want


@pytest.mark.parametrize("record", RECORDS)
@pytest.mark.parametrize("true", RECORDS)
def test_any_record_is_the_truth_of_any_other(api, record, true):
    true = {key: value for key, value in true.items() if key not in ("score", "confidence")}
    made = api.calibrate({"images": image([record]) * 40}, labels=[[true]] * 40)
    assert (made["recall"], made["mean_iou"]) == (1, 1)


def of_images(*ids):
    return [[COCO | {"image_id": each}] if each is not None else [] for each in ids]


def test_truth_in_another_order_than_the_images_is_refused(api):
    inputs = {"images": [{"passes": [[], records]} for records in of_images(*range(40))]}
    swapped = of_images(*range(38), 39, 38)
    detail = api.call("/calibrate", {"name": "cups", "inputs": inputs, "labels": swapped}, 422)["detail"]
    assert "labels/38" in detail
    assert "image_id 39, but is paired with image 38" in detail


def test_an_id_may_be_text_on_one_side_or_missing_from_an_empty_list(api):
    inputs = {"images": [{"passes": [records]} for records in of_images(1, 2, None)]}
    reply = api.call("/evaluate", {"inputs": inputs, "labels": of_images("1", None, 3)})
    assert (reply["metrics"]["n"], reply["metrics"]["accuracy"]) == (2, 0.5)


def test_a_mutant_of_another_image_is_refused(api):
    original, mutant = (image(*of_images(each)) for each in (1, 2))
    assert (
        "image_id 2" in api.call("/mutation", {"original": original, "mutants": {"m": mutant}}, 422)["detail"]
    )


def test_cocos_crowds_count_for_nothing(api):
    found = [COCO, COCO | {"bbox": [110, 110, 5, 5]}]
    true = [COCO | {"iscrowd": 0}, COCO | {"bbox": [100, 100, 50, 50], "iscrowd": 1}]
    reply = api.call("/evaluate", {"inputs": {"images": image(found)}, "labels": [true]})
    assert (reply["metrics"]["n"], reply["metrics"]["accuracy"]) == (1, 1)


@pytest.mark.parametrize(
    ("passes", "says"),
    [
        ([[COCO, COCO | {"image_id": 2}]], "image_id"),
        ([[COCO], [COCO | {"image_id": 2}]], "image_id"),
        ([[COCO | {"image_id": each} for each in range(2001)]], "image_id"),
        ([[COCO | {"bbox": [10, 20, -1, 5]}]], "bbox"),
        ([[COCO | {"bbox": [10, 20, 1, 5, 0.3]}]], "four numbers"),
        ([[{"bbox": [10, 20, 40, 60], "label": 1, "score": 0.8}]], "lacks box"),
        ([[COCO, PIPELINE]], "lacks bbox"),
        ([[ULTRALYTICS | {"box": CORNERS | {"x3": 1, "y3": 1, "x4": 2, "y4": 2}}]], "upright"),
        ([[ULTRALYTICS | {"confidence": 80}]], "confidence"),
        ([[PIPELINE, PIPELINE | {"box": [1, 1, 2, 2]}]], "every box"),
        ([[PIPELINE | {"box": [1, 1, 2, 2]}, PIPELINE]], "box"),
    ],
)
def test_what_could_be_misread_is_refused(api, passes, says):
    assert says in api.score(422, images=image(*passes))["detail"]


def test_large_class_numbers_in_an_array_stay_apart():
    labels = np.array([2**60, 2**60 + 1])
    found = {"boxes": [[0, 0, 9, 9], [20, 20, 29, 29]], "labels": labels, "scores": [0.9, 0.8]}
    assert Engine().score({"images": [{"passes": [found]}]})["prediction"] == labels.tolist()
