"""Outer boxes beside puncc's, on random halves of real images. Without puncc, its rows are left out.

Usage: outer_boxes.py FOLDER, which holds mc_detections.json.gz.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from detection_gate import read_images

from demur.deciding.guarantees.base import CalibrationSet
from demur.deciding.guarantees.coverage import Coverage
from demur.scoring.items.draws import mean_of_each
from demur.scoring.kinds.table import parse_request
from demur.scoring.runtime import Runtime
from demur_core.arrays import Floats
from demur_core.detections.outer_boxes import hold

N_DRAWS = 200
ALPHAS = (0.1, 0.2, 0.3)
# The levels through which Demur is swept, to find its size at the coverage that a peer reached.
SWEEP = np.arange(4, 33) / 100

Method = Callable[[CalibrationSet, CalibrationSet, float], Floats]


def labelled_objects(folder: Path) -> CalibrationSet:
    images, runtime = read_images(folder / "mc_detections.json.gz"), Runtime()
    request = parse_request({"images": images})
    measured = request.measure(runtime)
    truth = request.judge(measured, [image["truth"] for image in images], None, runtime)
    return CalibrationSet(measured.items, truth, ["doubt"])


def by_demur(known: CalibrationSet, new: CalibrationSet, alpha: float) -> Floats:
    return Coverage(alpha=alpha).fit(known).decide(new.items).outer_boxes


def by_puncc(method: str, known: CalibrationSet, new: CalibrationSet, alpha: float) -> Floats:
    """It is given the same fused boxes, and the same matches."""
    from deel.puncc.api.prediction import IdPredictor
    from deel.puncc.object_detection import SplitBoxWise

    peer, matched = SplitBoxWise(IdPredictor(), method=method), known.truth.correct
    peer.fit(X_calib=known.items.boxes[matched], y_calib=known.truth.true_boxes[matched])
    return peer.predict(new.items.boxes, alpha=alpha)[2]


def figures(method: Method, halves: list[list[CalibrationSet]], alpha: float) -> Floats:
    """Give the share held in the average image, the share of all objects, and the mean stretch of area."""
    rows = []
    for known, new in halves:
        matched = new.truth.correct
        outer, boxes = method(known, new, alpha)[matched], new.items.boxes[matched]
        held = hold(outer, new.truth.true_boxes[matched])
        stretch = np.prod((outer[:, 2:] - outer[:, :2]) / (boxes[:, 2:] - boxes[:, :2]), axis=1)
        rows.append(
            [mean_of_each(new.items.bundle_of_item[matched], held).mean(), held.mean(), stretch.mean()]
        )
    return np.mean(rows, axis=0)


def main(folder: Path) -> None:
    whole, rng = labelled_objects(folder), np.random.default_rng(0)
    with_a_match = np.unique(whole.items.bundle_of_item[whole.truth.correct])
    orders = (rng.permutation(with_a_match) for _ in range(N_DRAWS))
    halves = [[whole.take(np.sort(part)) for part in np.split(order, [25])] for order in orders]
    swept = np.array([figures(by_demur, halves, alpha) for alpha in SWEEP[::-1].tolist()])

    methods: dict[str, Method] = {"Demur": by_demur}
    if find_spec("deel") is not None:
        methods |= {f"puncc, {name}": partial(by_puncc, name) for name in ("multiplicative", "additive")}
    print("| `alpha` | Method | Held, average image | Held, all objects | Area | Demur's, as many held |")
    print("|---|---|---|---|---|---|")
    for alpha in ALPHAS:
        for name, method in methods.items():
            by_image, pooled, area = figures(method, halves, alpha)
            as_many = np.interp(by_image, swept[:, 0], swept[:, 2], left=np.nan, right=np.nan)
            print(f"| {alpha} | {name} | {by_image:.1%} | {pooled:.1%} | {area:.2f} | {as_many:.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
