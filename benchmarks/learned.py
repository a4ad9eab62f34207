"""What novelty stops, what a learned score costs where there is nothing to learn, and its time.

python benchmarks/learned.py REAL_DATA
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from timing import interleaved

from demur import Engine


def unseen_digits(draws: int = 20) -> None:
    images, digits = load_digits(return_X_y=True)
    print("| Unseen digits | Of them stopped as novel | Of the others |\n|---|---|---|")
    rows = []
    for pair in ((0, 1), (2, 3), (4, 5), (6, 7), (8, 9)):
        is_unseen = np.isin(digits, pair)
        usual = np.random.default_rng(0).permutation(np.flatnonzero(~is_unseen))
        training, held_out = np.split(usual, [500])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            net = MLPClassifier((64,), max_iter=300, random_state=0).fit(
                images[training] / 16, digits[training]
            )
        hidden = np.maximum(images / 16 @ net.coefs_[0] + net.intercepts_[0], 0)
        inputs = {"logits": hidden @ net.coefs_[1] + net.intercepts_[1], "features": hidden}
        engine, shares = Engine(), []
        for draw in range(draws):
            calibrating, others = np.split(np.random.default_rng(draw).permutation(held_out), [600])
            seen = {name: values[calibrating] for name, values in inputs.items()}
            labels = net.classes_.searchsorted(digits[calibrating])
            engine.calibrate({"name": "digits", "inputs": seen, "labels": labels, "novelty": 0.05})
            decisions = engine.score(inputs | {"calibration": "digits"})["decisions"]
            is_novel = np.array([each["reason"] == "novel" for each in decisions])
            shares.append((is_novel[is_unseen].mean(), is_novel[others].mean()))
        rows.append(np.mean(shares, axis=0))
        print("| {} and {} | {:.1%} | {:.1%} |".format(*pair, *rows[-1]))
    print("| Mean | {:.1%} | {:.1%} |".format(*np.mean(rows, axis=0)))


def nothing_to_learn(path: Path, draws: int = 200) -> None:
    data = np.load(path)
    probs, labels = data["probs"], data["labels"].astype(int)
    wrong = probs.argmax(1) != labels
    print("\n| CIFAR-10, alpha 0.02 | Answered | Draws over alpha |\n|---|---|---|")
    for score in ("max_prob_inv", "learned"):
        rates = []
        for rows in np.random.default_rng(0).integers(len(labels), size=(draws, 2000)):
            engine, body = (
                Engine(),
                {"name": "gate", "inputs": {"probs": probs[rows]}, "labels": labels[rows]},
            )
            engine.calibrate(body | {"alpha": 0.02, "score": score})
            decisions = engine.score({"probs": probs, "calibration": "gate"})["decisions"]
            answered = np.array([each["action"] == "answer" for each in decisions])
            rates.append((answered.mean(), wrong[answered].mean() > 0.02))
        print("| `{}` | {:.3f} | {:.1%} |".format(score, *np.mean(rates, axis=0)))


def speed() -> None:
    rng, engine, fails = np.random.default_rng(0), Engine(), np.arange(1000) % 5 == 0

    def episode(steps: int, failing: bool = False) -> dict[str, Any]:
        features = rng.normal(failing / 4, 1, (steps, 256)).astype(np.float32)
        return {"actions": rng.random((steps, 7)), "chunks": rng.random((steps, 16, 7)), "features": features}

    body = {"inputs": {"episodes": [episode(60, each) for each in fails], "stride": 1}, "correct": ~fails}
    jobs, seconds = {}, {}
    for score in ("sum_chunk_disagreement", "learned"):
        start = time.perf_counter()
        engine.calibrate(body | {"name": score, "score": score})
        seconds[score], asked = time.perf_counter() - start, {"calibration": score, "stream": True}
        first, step = episode(10), episode(1)
        if score != "learned":
            del first["features"], step["features"]
        state = engine.score(asked | {"episodes": [first]})["details"]["episodes"][0]["state"]
        jobs[score] = partial(engine.score, asked | {"episodes": [step | {"state": state}]})
    steps = {name: np.median(times) for name, times in interleaved(jobs, rounds=40, burst=50).items()}
    print("\n| Score | Calibrating 1,000 episodes, s | A streamed step, times the first |\n|---|---|---|")
    for score, median in steps.items():
        print(f"| `{score}` | {seconds[score]:.1f} | {median / steps['sum_chunk_disagreement']:.2f} |")


if __name__ == "__main__":
    unseen_digits()
    nothing_to_learn(Path(sys.argv[1]) / "cifar10.npz")
    speed()
