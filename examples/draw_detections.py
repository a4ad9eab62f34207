"""Gate a simulated detector, and draw each fused box, its members' spread and the decision on a picture.

Start Demur with `make run`, then: python examples/draw_detections.py [URL]. It writes detections.png.
"""

import sys
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Ellipse, Rectangle

from demur_client import Client, UQResult

SIZE = 400  # of the picture, in pixels
N_PASSES = 10
N_REAL = 4  # the fruit in a scene
N_IMAGINED = 2  # those that only the detector sees
COLOURS = {"apple": "#c0392b", "lime": "#7fb800", "plum": "#6c3483"}


def scene(rng: np.random.Generator) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return a scene's true boxes, and the passes of a detector that is unsteady on faint fruit."""
    truth = []
    passes = [[] for _ in range(N_PASSES)]
    cells = rng.choice(9, N_REAL + N_IMAGINED, replace=False)  # of a 3 by 3 grid
    for number, cell in enumerate(cells):
        corner = np.array(divmod(cell, 3)) * 130 + rng.uniform(20, 35, 2)
        box = np.append(corner, corner + rng.uniform(55, 85))
        label = str(rng.choice(list(COLOURS)))
        is_real = number < N_REAL
        clarity = rng.uniform(0.55, 1) if is_real else rng.uniform(0.2, 0.65)
        if is_real:
            truth.append({"box": box, "label": label})
        for detections in passes:
            if rng.random() < clarity + 0.1:
                seen = box + rng.normal(0, 1 + 6 * (1 - clarity), 4)
                detections.append({"box": seen, "label": label, "score": clarity * rng.uniform(0.9, 1)})
    return truth, {"passes": passes}


def outline(box: Any, **style: Any) -> Rectangle:
    """Return the outline of an `[x1, y1, x2, y2]` box."""
    return Rectangle(box[:2], box[2] - box[0], box[3] - box[1], fill=False, **style)


def draw(truth: list[dict[str, Any]], image: dict[str, Any], result: UQResult, path: str) -> None:
    """Draw the fruit, each pass's boxes and the fused ones, and save the picture at `path`."""
    figure, axes = plt.subplots(figsize=(7, 7), layout="constrained")
    axes.set(xlim=(0, SIZE), ylim=(SIZE, 0), xticks=[], yticks=[], facecolor="#f6f1e7", aspect="equal")
    axes.set_title("Thin: each pass. Thick: the fused box, dashed where Demur abstains")
    for fruit in truth:
        box = fruit["box"]
        centre = (box[:2] + box[2:]) / 2
        width, height = box[2:] - box[:2]
        axes.add_patch(Ellipse(centre, width, height, color=COLOURS[fruit["label"]]))
    for fused, uncertainty, decision in zip(
        result.details["objects"], result.uncertainty, result.decisions, strict=True
    ):
        colour = "#0b6e4f" if decision else "#d35400"
        for in_pass, index in fused["members"]:
            member = image["passes"][in_pass][index]
            axes.add_patch(outline(member["box"], color=colour, alpha=0.3, linewidth=0.7))
        linestyle = "-" if decision else "--"
        axes.add_patch(outline(fused["box"], color=colour, linewidth=2.5, linestyle=linestyle))
        caption = f"{fused['label']}, doubt {uncertainty:.2f}: {decision.action}"
        axes.text(fused["box"][0], fused["box"][1] - 8, caption, color=colour, fontsize=8, weight="bold")
    figure.savefig(path, dpi=110)


def main(demur: Client) -> None:
    rng = np.random.default_rng(0)
    truths, images = zip(*(scene(rng) for _ in range(300)), strict=True)
    calibration = demur.calibrate("example-fruit", {"images": images}, labels=truths, alpha=0.05)
    print(f"{calibration.statement}\nRecall {calibration.recall:.0%}, mean IoU {calibration.mean_iou:.2f}.")
    truth, image = scene(rng)
    result = demur.score_detections([image], calibration="example-fruit")
    draw(truth, image, result, "detections.png")
    print("Wrote detections.png.")


if __name__ == "__main__":
    with Client(*sys.argv[1:]) as client:
        main(client)
