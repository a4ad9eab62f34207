"""`chance_wrong` beside scikit-learn's isotonic fit, by the Brier score on rows that neither has seen.

Usage: chance_wrong.py FOLDER, which holds cifar10.npz.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.isotonic import IsotonicRegression

from demur import Engine
from demur_core.arrays import Floats, Integers

N_DRAWS = 50


def brier_scores(probs: Floats, labels: Integers, known: Integers, new: Integers) -> list[float]:
    """Give Demur's, scikit-learn's, and that of 1 less the top probability."""
    engine, wrong = Engine(), probs.argmax(axis=1) != labels
    body = {"name": "gate", "inputs": {"probs": probs[known]}, "labels": labels[known], "alpha": 0.2}
    engine.calibrate(body)
    fields = ["uncertainty", "chance_wrong"]
    result = engine.score_arrays({"probs": probs, "calibration": "gate", "fields": fields})
    peer = IsotonicRegression(out_of_bounds="clip").fit(result.uncertainty[known], wrong[known])
    estimates = result.chance_wrong, peer.predict(result.uncertainty), 1 - probs.max(axis=1)
    return [float(np.mean((each[new] - wrong[new]) ** 2)) for each in estimates]


def main(folder: Path) -> None:
    data, rng = np.load(folder / "cifar10.npz"), np.random.default_rng(0)
    probs, labels = data["probs"], data["labels"]
    print("| Rows | Demur | Isotonic | 1 - top probability | Demur / isotonic | In the worst draw |")
    print("|---|---|---|---|---|---|")
    for n_rows in (200, 2000):
        splits = (np.split(rng.permutation(len(labels)), [n_rows]) for _ in range(N_DRAWS))
        ours, peers, raw = np.transpose([brier_scores(probs, labels, *split) for split in splits])
        means = " | ".join(f"{each.mean():.4f}" for each in (ours, peers, raw))
        print(f"| {n_rows:,} | {means} | {ours.mean() / peers.mean():.3f} | {(ours / peers).max():.3f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
