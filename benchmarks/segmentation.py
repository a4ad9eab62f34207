"""The gates on pixels, on street scenes, beside MAPIE's controller. Without MAPIE, its rows are left out.

Usage: segmentation.py FOLDER, which holds masks_camvid.npz. Its images are the population of all the draws.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from demur import Engine
from demur_core.arrays import Flags, Floats, Integers

N_IMAGES, N_DRAWS, N_PEER_DRAWS = 100, 200, 20
ALPHA, PEDESTRIAN, VOID = 0.1, 9, 255
# MAPIE's own thresholds are 0.01 apart, which is coarse for a rare class. These are even in logit.
FINE_GRID = np.append(0, special.expit(np.linspace(-10, 0, 99)))


class Scenes(NamedTuple):
    logits: NDArray[Any]
    labels: Integers

    def take(self, rows: Integers) -> "Scenes":
        return Scenes(self.logits[rows], self.labels[rows])


Flagger = Callable[[NDArray[Any]], Flags]  # from logits to masks


def by_demur(engine: Engine, known: Scenes, **options: Any) -> Flagger:
    inputs = {"pixel_logits": known.logits}
    engine.calibrate({"name": "gate", "inputs": inputs, "labels": known.labels, "alpha": ALPHA, **options})
    return lambda logits: engine.score_arrays({"pixel_logits": logits, "calibration": "gate"}).mask


def pedestrian_probs(logits: NDArray[Any]) -> Floats:
    return special.softmax(logits, axis=1)[:, [PEDESTRIAN]]


def by_mapie(known: Scenes, **options: Any) -> Flagger:
    """It refuses an image with no positive pixel, so it is given the others."""
    from mapie.risk_control import SemanticSegmentationController

    is_pedestrian = known.labels == PEDESTRIAN
    has_any = is_pedestrian.any(axis=(1, 2))
    peer = SemanticSegmentationController(pedestrian_probs, method="crc", target_level=1 - ALPHA, **options)
    peer.calibrate(known.logits[has_any], is_pedestrian[has_any].reshape(has_any.sum(), -1))
    return lambda logits: peer.predict(logits)[:, 0]


def mean_share(lost: Flags, at_stake: Flags) -> float:
    """Give the share of its pixels at stake that an image loses, as the mean over those that have any."""
    n_lost, n_at_stake = (lost & at_stake).sum(axis=(1, 2)), at_stake.sum(axis=(1, 2))
    return float(np.mean(n_lost[n_at_stake > 0] / n_at_stake[n_at_stake > 0]))


def recall_figures(mask: Flags, labels: Integers) -> list[float]:
    """Give the share missed, and the shares flagged of the labelled pixels and of all."""
    return [mean_share(~mask, labels == PEDESTRIAN), mask[labels != VOID].mean(), mask.mean()]


def print_recall(methods: dict[str, Callable[[Scenes], Flagger]], scenes: Scenes, draws: Integers) -> None:
    """The methods take turns, so that a busy host slows them alike."""
    rows: dict[str, list[list[float]]] = {name: [] for name in methods}
    for known in map(scenes.take, draws):
        for name, calibrate in methods.items():
            start = time.process_time()
            flag = calibrate(known)
            seconds = time.process_time() - start
            rows[name].append([*recall_figures(flag(scenes.logits), scenes.labels), seconds])
    for name, figures in rows.items():
        missed, of_labelled, of_all, seconds = np.transpose(figures)
        print(
            f"| {name} | {len(draws)} | {missed.mean():.1%} ± {stats.sem(missed):.1%} | "
            f"{of_labelled.mean():.1%} | {of_all.mean():.1%} | {1000 * np.median(seconds):.0f} |"
        )


def print_error(engine: Engine, scenes: Scenes, draws: Integers) -> None:
    is_labelled, is_wrong = scenes.labels != VOID, scenes.logits.argmax(axis=1) != scenes.labels
    rows = []
    for known in map(scenes.take, draws):
        mask = by_demur(engine, known)(scenes.logits)
        rows.append([mean_share(is_wrong, mask & is_labelled), mask[is_labelled].mean(), mask.mean()])
    errors, of_labelled, of_all = np.transpose(rows)
    print(
        f"\nUngated, {mean_share(is_wrong, is_labelled):.1%} of the average image's pixels are wrong.\n"
        f"`error` answers {of_labelled.mean():.1%} of the labelled pixels and {of_all.mean():.1%} of all, "
        f"with {errors.mean():.1%} wrong. It is false in {(errors > ALPHA).sum()} of {len(draws)} draws."
    )


def main(folder: Path) -> None:
    file, engine = np.load(folder / "masks_camvid.npz"), Engine()
    scenes = Scenes(file["logits"].astype(np.float32), file["labels"])
    draws = np.random.default_rng(0).integers(len(scenes.labels), size=(N_DRAWS, N_IMAGES))
    ours = {"Demur": partial(by_demur, engine, guarantee="recall", positive=PEDESTRIAN)}

    print("| Method | Draws | Missed | Flagged, of labelled pixels | Flagged, of all | Calibrating, ms |")
    print("|---|---|---|---|---|---|")
    plain = recall_figures(scenes.logits.argmax(axis=1) == PEDESTRIAN, scenes.labels)
    print("| The most probable class | | {:.1%} | {:.1%} | {:.1%} | |".format(*plain))
    print_recall(ours, scenes, draws)
    if find_spec("mapie") is not None:
        peers = {"MAPIE": by_mapie, "MAPIE, finer thresholds": partial(by_mapie, predict_params=FINE_GRID)}
        print_recall(ours | peers, scenes, draws[:N_PEER_DRAWS])
    print_error(engine, scenes, draws)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
