"""How well `doubt` finds false detections on real images, and what a gate on it answers."""

import gzip
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from demur.scoring.kinds.table import parse_request
from demur.scoring.runtime import Runtime
from demur_core.arrays import Flags, Floats, Integers
from demur_core.calibration import selective
from demur_core.calibration.cuts import cuts_by_draw
from demur_core.errors import NotEnoughEvidenceError

ALPHA, DELTA = 0.3, 0.1


class DecisionsWithTruth(NamedTuple):
    doubt: Floats
    correct: Flags
    image_of: Integers
    n_true: Integers  # per image


class Figures(NamedTuple):
    certified: float
    missed: float
    held_out_error: float
    answered: float
    recall: float


def read_images(path: Path) -> list[dict[str, Any]]:
    return json.loads(gzip.decompress(path.read_bytes()))


def judge(images: list[dict[str, Any]], grouping: str) -> DecisionsWithTruth:
    runtime, request = (
        Runtime(),
        parse_request({"images": images, "grouping": grouping}),
    )
    scored, truth = request.measure(runtime), [image["truth"] for image in images]
    correct = request.judge(scored, truth, None, runtime).correct
    return DecisionsWithTruth(
        scored.items.scores["doubt"], correct, scored.items.bundles.of_item, np.array(list(map(len, truth)))
    )


def auroc(judged: DecisionsWithTruth) -> float:
    return roc_auc_score(~judged.correct, judged.doubt)


def gate(judged: DecisionsWithTruth, draws: int) -> Figures:
    """Calibrate on random halves. A draw that certifies nothing answers nothing."""
    doubt, correct, image_of, n_true = judged
    rng, errors, answered, recall = np.random.default_rng(0), [], np.zeros(draws), np.zeros(draws)

    def mean_share_wrong(given: Flags) -> float:
        counts = np.bincount(image_of[given])
        return float((np.bincount(image_of[given], ~correct[given])[counts > 0] / counts[counts > 0]).mean())

    for draw in range(draws):
        held_out = rng.permutation(len(n_true)) % 2 == 0
        new = held_out[image_of]
        try:
            cuts = cuts_by_draw(doubt[~new], correct[~new], image_of[~new])
            given = doubt <= selective.certify([cuts], ALPHA, DELTA).threshold
        except NotEnoughEvidenceError:
            continue
        errors.append(mean_share_wrong(given & new))
        answered[draw], recall[draw] = (
            given[new].mean(),
            (given & correct)[new].sum() / n_true[held_out].sum(),
        )
    missed = np.count_nonzero(np.array(errors) > ALPHA) / draws
    return Figures(len(errors) / draws, missed, float(np.mean(errors)), answered.mean(), recall.mean())


def main(data: Path) -> None:
    images = read_images(data / "mc_detections.json.gz")
    print("| Grouping | AUROC | Certified | Over alpha | Mean error | Objects answered | Recall |")
    print("|---|---|---|---|---|---|---|")
    for grouping in ("match", "wbf", "dbscan", "hdbscan"):
        judged = judge(images, grouping)
        print(
            f"| `{grouping}` | {auroc(judged):.3f} |", " | ".join(f"{x:.1%}" for x in gate(judged, 500)), "|"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
