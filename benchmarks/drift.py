"""Fixed and adaptive gates on real series that drift, and on one that does not, through the engine.

Usage: drift.py FOLDER, which holds drift_elec.npz, drift_prices.npz and cifar10.npz.
"""

import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur import Engine
from demur.errors import DemurError

Array = NDArray[Any]
N_CALIBRATION = 2000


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


def answered_and_wrong(served: Served) -> tuple[float, float]:
    wrong = served.predictions != served.labels
    return float(served.answered.mean()), float(wrong[served.answered].mean())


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


def settings_for(series: Series) -> Iterator[Setting]:
    yield Setting("Fixed", adaptive=False)
    yield Setting("Adaptive")
    yield Setting("A tenth labelled", share=0.1)
    yield Setting("From 100 labels", n_start=100)
    for rows in (96, 336, 1000):
        yield Setting(f"Labels after every {rows:,} rows", batch=rows)
    for rows in (96, 336, 1000):
        yield Setting(f"Each label {rows:,} rows late", delay=rows)


def standing(served: Served) -> str:
    allowance = (served.status["adaptive"] or {}).get("allowance")
    return f"{'' if allowance is None else round(allowance)} | {served.status['state']}"


def main(folder: Path) -> None:
    for name, series in (("Electricity", electricity(folder)), ("CIFAR-10", cifar(folder))):
        print(f"\n| {name} | Answered | Wrong | Allowance | State |\n|---|---|---|---|---|")
        for setting in settings_for(series):
            try:
                served = serve(series, setting)
            except DemurError as refusal:
                print(f"| {setting.title} | {refusal} |")
                continue
            answered, wrong = answered_and_wrong(served)
            print(f"| {setting.title} | {answered:.3f} | {wrong:.2%} | {standing(served)} |", flush=True)

    series = prices(folder)
    print("\n| Prices | Missed | Worst part | No interval | Interval score | Allowance | State |")
    print("|---|---|---|---|---|---|---|")
    for setting in settings_for(series):
        served = serve(series, setting)
        assert served.intervals is not None
        missed, worst, without, score = interval_figures(served.intervals, served.labels, 0.1)
        figures = f"{missed:.1%} | {worst:.0%} | {without:.1%} | {score:.1f}"
        print(f"| {setting.title} | {figures} | {standing(served)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
