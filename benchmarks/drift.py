"""Fixed and adaptive gates on real series that drift, and on one that does not, through the engine.

Usage: drift.py FOLDER, which holds drift_elec.npz, drift_prices.npz and cifar10.npz.
"""

import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur import Engine

Array = NDArray[Any]
N_CALIBRATION = 2000
N_DRAWS = 10  # of a run in which the audit picks at random
INTERVAL_COLUMNS = {
    "Missed": ".1%",
    "Worst part": ".0%",
    "No finite interval": ".1%",
    "Interval score": ".1f",
}


class Series(NamedTuple):
    field: str
    outputs: Array
    labels: Array
    options: dict[str, Any]  # of the inputs
    promise: dict[str, Any]
    batch: int  # labels come after so many rows


class Setting(NamedTuple):
    title: str
    adaptive: bool = True
    share: float = 1.0  # that is labelled
    n_start: int = N_CALIBRATION
    batch: int | None = None
    delay: int = 0  # rows by which each batch's labels are further held back


SETTINGS = [
    Setting("Fixed", adaptive=False),
    Setting("Adaptive"),
    Setting("A tenth labelled", share=0.1),
    Setting("From 100 labels", n_start=100),
    *(Setting(f"Labels after every {rows:,} rows", batch=rows) for rows in (96, 336, 1000)),
    *(Setting(f"Each label {rows:,} rows late", delay=rows) for rows in (96, 336, 1000)),
]


class Served(NamedTuple):
    answered: Array
    predictions: Array
    intervals: Array | None
    labels: Array
    status: dict[str, Any]


def electricity(folder: Path) -> Series:
    data = np.load(folder / "drift_elec.npz")
    return Series("logits", data["logits"], data["labels"], {"activation": "sigmoid"}, {"alpha": 0.1}, 48)


def prices(folder: Path) -> Series:
    data = np.load(folder / "drift_prices.npz")
    return Series("predictions", data["predictions"], data["targets"], {}, {"alpha": 0.1}, 24)


def cifar(folder: Path) -> Series:
    data = np.load(folder / "cifar10.npz")
    rows = np.random.default_rng(0).integers(len(data["labels"]), size=N_CALIBRATION + 40_000)
    return Series("probs", data["probs"][rows], data["labels"][rows], {}, {"alpha": 0.02}, 48)


def serve(series: Series, setting: Setting) -> Served:
    """Calibrate on the rows just before the 2,000th, serve the rest, and label what the audit picks."""
    engine, batch = Engine(), setting.batch or series.batch
    first = slice(N_CALIBRATION - setting.n_start, N_CALIBRATION)
    if setting.adaptive:
        engine.start_audit("gate", {"share": setting.share})
    inputs = {series.field: series.outputs[first], **series.options}
    body = {"name": "gate", "inputs": inputs, "labels": series.labels[first], "adaptive": setting.adaptive}
    engine.calibrate(body | series.promise)

    results, awaited = [], deque[tuple[int, list[dict[str, Any]]]]()
    for start in range(N_CALIBRATION, len(series.labels), batch):
        rows = slice(start, start + batch)
        result = engine.score_arrays({series.field: series.outputs[rows], "calibration": "gate"})
        results.append(result)
        pairs = zip(result.decisions or (), series.labels[rows].tolist(), strict=True)
        items = [{"id": each["audit_id"], "label": label} for each, label in pairs if each["audit_id"]]
        awaited.append((start + setting.delay, items))
        while awaited and awaited[0][0] <= start:
            if due := awaited.popleft()[1]:
                engine.label("gate", {"items": due})

    intervals = None
    if series.field == "predictions":
        none = [np.full((len(each.answered), 2), np.nan) for each in results]
        given = (each.intervals for each in results)
        intervals = np.concatenate([b if a is None else a for a, b in zip(given, none, strict=True)])
    answered = np.concatenate([each.answered for each in results])
    predictions = np.concatenate([each.prediction for each in results])
    return Served(answered, predictions, intervals, series.labels[N_CALIBRATION:], engine.status("gate"))


class IntervalFigures(NamedTuple):
    missed: float
    worst_part: float  # the share missed in the worst of 27 equal parts
    without: float  # the share that got no finite interval
    interval_score: float  # the width, plus 2 / alpha times the distance by which it misses


def interval_figures(intervals: Array, targets: Array, alpha: float) -> IntervalFigures:
    low, high = intervals.T
    is_finite = np.isfinite(intervals).all(axis=1)
    missed = (targets < low) | (targets > high)
    beyond = np.maximum(low - targets, 0) + np.maximum(targets - high, 0)
    scores = (high - low + 2 / alpha * beyond)[is_finite]
    worst = max(part.mean() for part in np.array_split(missed, 27))
    return IntervalFigures(
        float(missed.mean()), float(worst), float(1 - is_finite.mean()), float(scores.mean())
    )


def answered_and_wrong(served: Served) -> tuple[float, float]:
    wrong = served.predictions != served.labels
    return float(served.answered.mean()), float(wrong[served.answered].mean())


def price_figures(served: Served) -> IntervalFigures:
    assert served.intervals is not None
    return interval_figures(served.intervals, served.labels, 0.1)


def cell(values: Sequence[float], form: str) -> str:
    """Give the mean of the runs' values, and their range if there are several."""
    mean = format(np.mean(values), form)
    return mean if len(values) == 1 else f"{mean} ({min(values):{form}} to {max(values):{form}})"


def table(
    title: str, series: Series, columns: dict[str, str], figures_of: Callable[[Served], Sequence[float]]
) -> None:
    """Print a row for each setting. The columns map each heading to the format of its figures."""
    print(f"\n| {title} | {' | '.join(columns)} | Allowance | State |\n|{'---|' * (len(columns) + 3)}")
    for setting in SETTINGS:
        runs = [serve(series, setting) for _ in range(1 if setting.share == 1 else N_DRAWS)]
        by_column = zip(*map(figures_of, runs), strict=True)
        cells = [cell(values, form) for values, form in zip(by_column, columns.values(), strict=True)]
        allowance = ""
        if setting.adaptive:
            allowance = math.ceil(max(run.status["adaptive"]["allowance"] for run in runs))
        states = ", ".join(sorted({run.status["state"] for run in runs}))
        print(f"| {setting.title} | {' | '.join(cells)} | {allowance} | {states} |", flush=True)


def main(folder: Path) -> None:
    columns = {"Answered": ".3f", "Wrong": ".2%"}
    table("Electricity", electricity(folder), columns, answered_and_wrong)
    table("CIFAR-10", cifar(folder), columns, answered_and_wrong)
    table("Prices", prices(folder), INTERVAL_COLUMNS, price_figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
