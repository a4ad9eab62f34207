"""MAPIE's adaptive conformal inference on the prices of drift.py, with the same rows and labels as late.

Usage: drift_peer.py FOLDER, which holds drift_prices.npz.
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from drift import INTERVAL_COLUMNS, N_CALIBRATION, Array, Series, interval_figures, prices
from mapie.conformity_scores import AbsoluteConformityScore
from mapie.regression import TimeSeriesRegressor
from sklearn.linear_model import LinearRegression

ALPHA = 0.1
STEPS = (0, 0.0001, 0.0003, 0.001, 0.003, 0.01)
# How many of the latest residuals MAPIE keeps. Demur keeps 400 at this alpha.
WINDOWS = (400, N_CALIBRATION)


def intervals_of(series: Series, step: float, window: int, is_symmetric: bool) -> Array:
    """Serve each batch, then give MAPIE its labels, to move its level and renew its residuals."""
    outputs, targets = series.outputs.astype(np.float64)[:, None], series.labels
    identity = LinearRegression().fit([[0], [1]], [0, 1])  # the predictions are already made
    score = AbsoluteConformityScore(sym=is_symmetric)
    peer = TimeSeriesRegressor(identity, method="aci", cv="prefit", conformity_score=score)
    first = slice(N_CALIBRATION - window, N_CALIBRATION)
    peer.fit(outputs[first], targets[first])

    served = []
    for start in range(N_CALIBRATION, len(targets), series.batch):
        rows = slice(start, start + series.batch)
        _, ends = peer.predict(outputs[rows], confidence_level=1 - ALPHA, allow_infinite_bounds=True)
        served.append(ends[:, :, 0])
        if step:
            peer.adapt_conformal_inference(outputs[rows], targets[rows], gamma=step)
        peer.update(outputs[rows], targets[rows])
    return np.concatenate(served)


def main(folder: Path) -> None:
    warnings.filterwarnings("ignore", module="mapie")  # `update` warns at every call
    series = prices(folder)
    print(f"| Window | Symmetric | Step | {' | '.join(INTERVAL_COLUMNS)} |\n|{'---|' * 7}")
    for window, is_symmetric, step in product(WINDOWS, (True, False), STEPS):
        setting = f"{window} | {is_symmetric} | {step:g}"
        try:
            intervals = intervals_of(series, step, window, is_symmetric)
        except ValueError as error:  # a large step can take the level past what the window supports
            print(f"| {setting} | {error} |")
            continue
        figures = interval_figures(intervals, series.labels[N_CALIBRATION:], ALPHA)
        cells = map(format, figures, INTERVAL_COLUMNS.values())
        print(f"| {setting} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
