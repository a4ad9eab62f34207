"""`coverage` for detections. The shared checks hold it to its promise; these are its particular cases."""

import numpy as np
import pytest
from populations import POPULATIONS

from demur import Engine
from demur.errors import DemurError
from demur_core.calibration.monitoring import conformal_miss_bound
from demur_core.detections.outer_boxes import grown, hold, least_growth

SQUARE = [0, 0, 100, 100]
FORMATS = {
    "xyxy": lambda x1, y1, x2, y2: [x1, y1, x2, y2],
    "xywh": lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
    "cxcywh": lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
}


def image(*boxes):
    return {"passes": [[{"box": box, "label": 0, "score": 0.9} for box in boxes]]}


def true(*boxes):
    return [{"box": box, "label": 0} for box in boxes]


def body(images, labels, inputs=None, **options):
    inputs = {"images": images, **(inputs or {})}
    return {"name": "gate", "inputs": inputs, "labels": labels, "guarantee": "coverage", **options}


def wider_by(extras):
    """Images of one square each, whose true box is wider by so much."""
    return [image(SQUARE)] * len(extras), [true([0, 0, 100 + extra, 100]) for extra in extras]


def outer_boxes(engine, *images, **inputs):
    reply = engine.score({"images": list(images), "calibration": "gate", **inputs})
    return [each["outer_box"] for each in reply["details"]["objects"]]


@pytest.mark.parametrize("box_format", FORMATS)
def test_a_box_grows_by_the_conformal_share_of_its_own_sides(box_format):
    engine, written = Engine(), FORMATS[box_format]
    labels = [true(written(0, 0, 100 + extra, 100)) for extra in range(1, 20)]
    made = engine.calibrate(body([image(written(*SQUARE))] * 19, labels, {"box_format": box_format}))
    assert (made["threshold"], made["n"], made["observed_error"]) == (0.18, 19, pytest.approx(1 / 19))
    assert made["at_most"] == conformal_miss_bound(19, 0.1, 0.1, in_shares=True)
    assert all(words in made["statement"] for words in ("average image", "outer_box", "missed"))
    assert outer_boxes(engine, image(written(100, 100, 300, 150))) == [[64, 91, 336, 159]]
    assert outer_boxes(engine, image()) == []


def test_an_image_counts_once_and_only_by_its_matched_objects():
    images, labels = wider_by(range(1, 19))
    row = [[200 * place, 0, 200 * place + 100, 100] for place in range(10)]
    images.append(image(*row))
    labels.append(true(*([x1, y1, x2 + 50, y2] for x1, y1, x2, y2 in row)))
    crowd = [{"box": [-50, -50, 500, 500], "label": 0, "iscrowd": 1}]
    images += [image(), image(SQUARE), image(SQUARE), image(SQUARE)]
    labels += [true(SQUARE), [], true([500, 500, 600, 600]), crowd]
    made = Engine().calibrate(body(images, labels))
    assert (made["threshold"], made["n"]) == (0.18, 19)
    assert (made["observed_error"], made["pooled_error"]) == pytest.approx((1 / 19, 10 / 28))


@pytest.mark.parametrize("labels", [[[]] * 30, [true(SQUARE)] * 8 + [[]] * 22])
def test_too_few_matches_are_refused(labels):
    with pytest.raises(DemurError, match="matched"):
        Engine().calibrate(body([image(SQUARE)] * 30, labels))


def test_no_box_shrinks_and_one_with_no_area_grows_only_along_its_length():
    engine, line = Engine(), [5, 0, 5, 100]
    assert engine.calibrate(body([image(SQUARE)] * 19, [true([9, 9, 90, 90])] * 19))["threshold"] == 0
    images, labels = wider_by([10] * 10)
    made = engine.calibrate(body(images + [image(line)] * 9, labels + [true(line)] * 9))
    assert (made["threshold"], made["n"], made["observed_error"]) == (0.1, 19, 0)
    assert outer_boxes(engine, image(line), image([1, 1, 1, 1])) == [[5, -10, 5, 110], [1, 1, 1, 1]]


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_the_least_growth_holds_the_true_box_despite_rounding_and_less_does_not(scale):
    rng = np.random.default_rng(0)
    corners = rng.uniform(-30, 30, (20_000, 2))
    boxes = scale * np.hstack([corners, corners + rng.uniform(1, 30, corners.shape)])
    true_boxes = boxes + scale * rng.normal(0, 3, boxes.shape)
    shares = least_growth(boxes, true_boxes)
    assert hold(grown(boxes, shares), true_boxes).all()
    assert not hold(grown(boxes, shares - 1e-9), true_boxes)[shares > 0].any()


def test_batches_that_differ_only_in_their_true_boxes_both_count_and_a_refuted_gate_gives_no_box():
    engine = Engine()
    engine.calibrate(body(*wider_by(np.linspace(0, 10, 99))))
    for number, extra in enumerate((1, 40)):
        images, labels = wider_by([extra] * 60)
        reply = engine.feedback("gate", {"id": number, "inputs": {"images": images}, "labels": labels})
        assert (reply["counted"], reply["n"]) == (True, 60 * (number + 1))
    assert reply["state"] == "violated"
    served = engine.score({"images": [image(SQUARE)], "calibration": "gate"})
    assert served["details"]["objects"][0]["outer_box"] is None
    assert (
        served["decisions"][0]["reason"]
        == served["details"]["images"][0]["decision"]["reason"]
        == "suspended"
    )


def test_an_unknown_segment_and_a_novel_image_get_no_box():
    engine, (inputs, truth) = Engine(), POPULATIONS["detections"].sample(200)
    features = np.random.default_rng(0).normal([9, 0, 0], 1, (200, 3))
    more = {"features": features, "segments": "day"}
    made = engine.calibrate(body(inputs["images"], truth["labels"], more, novelty=0.1))
    assert made["observed_error"] < 0.1
    new = {"features": [[9, 0, 0], [-9, 0, 0], [9, 0, 0]], "segments": ["day", "day", "fog"]}
    found = outer_boxes(engine, *inputs["images"][:3], **new)
    assert [each is not None for each in found] == [True] * 2 + [False] * 4


@pytest.mark.parametrize("option", [{"per_class": True}, {"max_width": 9}, {"score": "learned"}])
def test_options_that_it_would_ignore_are_refused(option):
    with pytest.raises(DemurError, match=next(iter(option))):
        Engine().calibrate(body(*wider_by(range(19)), **option))


def test_its_page_shows_it(api):
    inputs, truth = POPULATIONS["detections"].sample(40)
    api.call("/calibrate", body(inputs["images"], truth["labels"]), 201)
    assert "decides by an outer box" in api.get("/ui/gate").text
