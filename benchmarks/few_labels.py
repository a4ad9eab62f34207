"""How much the `error` guarantee answers when it is calibrated on few labels.

Every calibration set is drawn with replacement, so the whole file is the population, and its error is true.
The file of responses is so small that such a set holds many copies, which a calibration counts once. So
responses are also drawn without replacement.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from language import read

from demur import Engine
from demur.errors import InvalidRequestError
from demur_core.arrays import Floats

ENGINE = Engine()
CLASSIFIERS = (
    ("CIFAR-10", "cifar10.npz", 0.05),
    ("CIFAR-10", "cifar10.npz", 0.02),
    ("IMDB", "imdb.npz", 0.1),
)
N_ROWS, N_RESPONSES, CLAIMS_ALPHA, DRAWS = (100, 300, 1000), 100, 0.2, 1000


def threshold_of(body: dict[str, Any]) -> float:
    """Calibrate with the default score. A set that certifies nothing answers nothing."""
    try:
        return float(ENGINE.calibrate(body | {"name": "few", "dry_run": True})["threshold"])
    except InvalidRequestError as refusal:
        if "fresh data" not in str(refusal):
            raise
        return -np.inf


def cell(answered: list[float], true_errors: list[float], alpha: float) -> str:
    return f"{np.mean(answered):.3f} ({np.mean(np.array(true_errors) > alpha):.1%})"


def default_score(inputs: dict[str, Any]) -> Floats:
    return np.array(ENGINE.score(inputs)["uncertainty"], dtype=np.float64)


def gate_classifier(path: Path, alpha: float, n_rows: int) -> str:
    with np.load(path) as file:
        probs, labels = file["probs"].astype(float), file["labels"].astype(int)
    probs /= probs.sum(1, keepdims=True)
    doubt, wrong = default_score({"probs": probs}), probs.argmax(1) != labels

    answered, true_errors = [], []
    for rows in np.random.default_rng(0).integers(len(labels), size=(DRAWS, n_rows)):
        given = doubt <= threshold_of(
            {"inputs": {"probs": probs[rows]}, "labels": labels[rows], "alpha": alpha}
        )
        answered.append(given.mean())
        true_errors.append(wrong[given].sum() / max(given.sum(), 1))
    return cell(answered, true_errors, alpha)


def gate_claims(path: Path, with_replacement: bool) -> str:
    articles = read(path)
    responses = [{"claims": each["claims"], "passages": [each["passage"]]} for each in articles]
    supported = [np.array(each["supported"], dtype=bool) for each in articles]
    doubt, wrong = default_score({"responses": responses}), ~np.concatenate(supported)
    response_of = np.repeat(np.arange(len(articles)), [len(each) for each in supported])

    answered, true_errors = [], []
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        chosen = rng.choice(len(articles), N_RESPONSES, replace=with_replacement)
        inputs = {"responses": [responses[number] for number in chosen]}
        correct = np.concatenate([supported[number] for number in chosen])
        given = doubt <= threshold_of({"inputs": inputs, "correct": correct, "alpha": CLAIMS_ALPHA})
        n_given = np.bincount(response_of[given])
        n_wrong = np.bincount(response_of[given], wrong[given])
        shares = n_wrong[n_given > 0] / n_given[n_given > 0]
        answered.append(given.mean())
        true_errors.append(shares.sum() / max(len(shares), 1))
    return cell(answered, true_errors, CLAIMS_ALPHA)


def main(data: Path) -> None:
    print("| Data | alpha |", " | ".join(f"{n:,} rows" for n in N_ROWS), "|\n|---|---|---|---|---|")
    for name, file, alpha in CLASSIFIERS:
        cells = [gate_classifier(data / file, alpha, n_rows) for n_rows in N_ROWS]
        print(f"| {name} | {alpha} |", " | ".join(cells), "|", flush=True)
    print(f"\nQAGS's claims, {N_RESPONSES} responses, alpha {CLAIMS_ALPHA}")
    for title, with_replacement in (("All different", False), ("With replacement", True)):
        print(f"{title}: {gate_claims(data / 'summaries_qags.jsonl.gz', with_replacement)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
