import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial import ConvexHull

from demur_core.detections import grouping, mutation, objects, overlap
from demur_core.detections.image import Detections

GROUPINGS = {
    "match": grouping.by_matching,
    "wbf": grouping.by_weighted_fusion,
    "dbscan": lambda found: grouping.by_dbscan(found)[0],
    "hdbscan": grouping.by_hdbscan,
}


@pytest.fixture(params=GROUPINGS)
def group(request):
    if request.param != "match":
        pytest.importorskip("ensemble_boxes" if request.param == "wbf" else "sklearn")
    return GROUPINGS[request.param]


def detections(*passes):
    """Each pass lists (x1, y1, x2, y2, label)."""
    rows = np.array(
        [(number, place, *row) for number, each in enumerate(passes) for place, row in enumerate(each)]
    ).reshape(-1, 7)
    whole = rows.astype(np.int64)
    return Detections(
        len(passes), whole[:, 0], whole[:, 1], rows[:, 2:6] / 1.0, whole[:, 6], np.full(len(rows), 0.9), None
    ).ordered()


def random_image(rng, on_a_grid=False):
    """Crowded objects that are sometimes missed or doubled. On a grid, IoUs and scores often tie."""
    corners = rng.uniform(-20, 60, (rng.integers(1, 9), 2))
    things = np.hstack([corners, corners + rng.uniform(10, 40, corners.shape)])
    n_passes = rng.integers(1, 9)
    passes = np.sort(rng.integers(n_passes, size=rng.integers(0, 50)))
    boxes, scores = (
        things[rng.integers(len(things), size=len(passes))] + rng.normal(0, 1.5, (len(passes), 4)),
        rng.random(len(passes)),
    )
    if on_a_grid:
        boxes, scores = (boxes / 10).round(), scores.round(1)
    labels, probs = rng.integers(2, size=len(passes)), rng.dirichlet(np.ones(3), len(passes))
    return Detections(n_passes, passes, np.arange(len(passes)), boxes, labels, scores, probs)


def partition(found, group):
    """By content, since detections that are alike in every way can trade places."""
    found = found.ordered()
    object_of = group(found)
    assert len(object_of) == len(found.boxes)
    assert set(object_of) == set(range(len(set(object_of))))
    return sorted(sorted(found.places[object_of == number].tolist()) for number in set(object_of))


@pytest.mark.parametrize("on_a_grid", [False, True])
def test_each_detection_is_in_one_object_whatever_the_scale_or_order(group, on_a_grid):
    rng = np.random.default_rng(0)
    for _ in range(40):
        found = random_image(rng, on_a_grid)
        alike = np.column_stack([found.passes, found.boxes, found.labels, found.scores])
        found = found.take(np.unique(alike, axis=0, return_index=True)[1])
        want = partition(found, group)
        assert sorted(place for members in want for place in members) == sorted(found.places)
        assert partition(found.take(rng.permutation(len(found.boxes))), group) == want
        for scale in (1e-3, 1 / 640, 7.3, 1e5):
            assert partition(found._replace(boxes=found.boxes * scale), group) == want


def test_an_only_object_stays_whole_and_a_stray_box_stays_alone(group):
    rng = np.random.default_rng(0)
    passes = [[(*(np.array([10, 10, 60, 60]) + rng.normal(size=4)), 0)] for _ in range(10)]
    assert len(set(group(detections(*passes)))) == 1
    passes[3].append((400, 400, 450, 450, 0))
    assert sorted(np.bincount(group(detections(*passes)))) == [1, 10]


def test_matching_takes_one_detection_a_pass_and_is_not_greedy():
    found = detections([(0, 0, 10, 1, 0), (3, 0, 13, 1, 0)], [(1, 0, 11, 1, 0), (-2, 0, 8, 1, 1)])
    assert partition(found._replace(places=np.arange(4)), grouping.by_matching) == [[0, 2], [1, 3]]
    assert found.boxes[:, 0].tolist() == [0, 3, -2, 1]


def test_wbf_gives_the_librarys_boxes():
    library = pytest.importorskip("ensemble_boxes")
    rng = np.random.default_rng(1)
    for _ in range(30):
        found = random_image(rng).ordered()
        per_pass = (
            [column[rows] for rows in found.pass_rows()]
            for column in ((found.boxes + 50) / 200, found.scores, found.labels)
        )
        want = library.weighted_boxes_fusion(*per_pass, iou_thr=0.5)[0] * 200 - 50
        got = objects.summarize(found, grouping.by_weighted_fusion(found)).boxes
        assert_allclose(np.sort(got, axis=0), np.sort(want, axis=0), atol=1e-3)


def test_overlapping_finds_what_comparing_every_pair_does():
    a, b = (random_image(np.random.default_rng(seed)).boxes for seed in (0, 3))
    both = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(-1)
    ious = both / ((a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1) - both)
    for least in (0.01, 0.1, 0.3):
        got = np.zeros_like(ious)
        rows, columns, values = overlap.overlapping(a, b, least)
        got[rows, columns] = values
        assert_allclose(got, np.where(ious >= least, ious, 0), atol=1e-9)
    assert (ious > 0.1).any()


def test_scores_agree_with_numpy_and_scipy():
    rng = np.random.default_rng(2)
    for _ in range(20):
        found = random_image(rng).ordered()
        object_of = np.unique(rng.integers(4, size=len(found.boxes)), return_inverse=True)[1]
        fused = objects.summarize(found, object_of)
        for number in np.flatnonzero(np.bincount(object_of) >= 3):
            own = found.take(np.flatnonzero(object_of == number))
            label, box = np.bincount(own.labels, own.scores).argmax(), np.average(own.boxes, 0, own.scores)
            best = [
                own.scores[(own.passes == p) & (own.labels == label)].max(initial=0)
                for p in range(found.n_passes)
            ]
            hulls = [ConvexHull(own.boxes[:, corner]) for corner in ([0, 1], [2, 1], [0, 3], [2, 3])]
            want = {
                "doubt": 1 - np.mean(best),
                "detection_rate": len(set(own.passes)) / found.n_passes,
                "mean_score": own.scores.mean(),
                "variation_ratio": 1 - stats.mode(own.labels).count / len(own.labels),
                "entropy": stats.entropy(own.probs.mean(0)),
                "mutual_information": stats.entropy(own.probs.mean(0))
                - stats.entropy(own.probs, axis=1).mean(),
                "box_variance": np.cov(own.boxes.T).trace(),
                "center_variance": np.cov((own.boxes[:, :2] + own.boxes[:, 2:]).T / 2).trace(),
                "relative_variance": np.cov(own.boxes.T).trace() / np.prod(box[2:] - box[:2]),
                "surface": sum(hull.volume for hull in hulls),
                "surface_perimeter": sum(hull.area for hull in hulls),
            }
            assert {name: values[number] for name, values in fused.scores.items()} == pytest.approx(want)
            assert (fused.labels[number], fused.boxes[number]) == (label, pytest.approx(box))


def test_corners_on_a_line_have_no_surface():
    found = detections(*([(100 + 0.1 * k, 50 + 0.3 * k, 200 + 0.1 * k, 90 + 0.3 * k, 0)] for k in range(7)))
    scores = objects.summarize(found, grouping.by_matching(found)).scores
    assert (scores["surface"].tolist(), scores["surface_perimeter"].tolist()) == ([0], [0])


def test_a_true_box_is_used_once_by_the_surest_object_of_its_label():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 20], [0, 0, 10, 10.0]])
    matched, partners = overlap.match_truth(boxes, np.array([1, 0, 0]), boxes[:1], np.array([0]))
    assert_allclose(matched, [np.nan, 0.5, np.nan])
    assert_allclose(partners, [[np.nan] * 4, boxes[0], [np.nan] * 4])


def test_the_kill_test_agrees_with_scipy():
    for count, repetitions in ((0, 10), (3, 10), (1, 1), (5, 200)):
        got = mutation.kill_test(count, repetitions)
        critical = next(c for c in range(repetitions + 1) if stats.binom.sf(c - 1, repetitions, 0.01) <= 0.05)
        assert got["p_value"] == pytest.approx(stats.binomtest(count, repetitions, 0.01, "greater").pvalue)
        assert got["power"] == pytest.approx(stats.binom.sf(critical - 1, repetitions, count / repetitions))


def test_more_images_do_not_kill_a_harmless_mutant():
    image = {"kill": dict.fromkeys(mutation.FAULTS, mutation.kill_test(2, 10))}  # p = 0.004
    assert (mutation.killed([image] * 10)["miss"], mutation.killed([image] * 20)["miss"]) == (True, False)


def test_labels_are_masked_before_assigning():
    original = detections([(0, 0, 10, 10, 0)])
    got = mutation.compare(original, detections([(0, 0, 10, 10, 1), (0, 0, 10, 8, 0)], []))
    assert [got["kill"][fault]["count"] for fault in mutation.FAULTS] == [1, 1, 2]
    assert got["object_score"]["either"] == {"mean": 0.75, "std": 0.25}
    assert (got["match"]["iou"], got["match"]["var"], got["miss"]["vr"]) == pytest.approx((0.2, 0.5, 0.5))
    assert np.isnan(got["ghost"]["ie"])


@pytest.mark.parametrize("batch_numbers", [500, 2**16])
def test_images_summarized_together_get_the_very_numbers_that_each_gets_alone(monkeypatch, batch_numbers):
    monkeypatch.setattr(objects, "_BATCH_NUMBERS", batch_numbers)
    rng = np.random.default_rng(0)
    images = [random_image(rng).ordered(min_score=rng.choice([0, 0, 0, 2])) for _ in range(60)]
    images = [found._replace(probs=None) if rng.random() < 0.2 else found for found in images]
    images.sort(key=lambda found: found.n_passes)
    objects_of = list(map(grouping.by_matching, images))
    summaries = objects.summarize_each(images, objects_of)
    for found, object_of, together in zip(images, objects_of, summaries, strict=True):
        np.testing.assert_equal(tuple(together), tuple(objects.summarize(found, object_of)))
