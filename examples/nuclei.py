"""Train a small network to find cell nuclei, and draw what the two gates on pixels make of its outputs.

Usage: python examples/nuclei.py [PICTURE]. By default it writes segmentation.png.

nuclei.npz holds one micrograph from the 2018 Data Science Bowl (Caicedo et al., 2019; BBBC038, CC0), with
that set's mask, as the stardist package ships them.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import Tensor, nn

from demur import Engine

TILE = 32  # pixels along a side
N_TRAINING = 16
N_CALIBRATION = 140
N_SHOWN = 8
MASK_COLOUR = torch.tensor([0.1, 0.6, 1, 0.6])  # RGBA


def shuffled_tiles(name: str) -> Tensor:
    """Cut the micrograph or its mask into `[256,32,32]` tiles, in the same random order."""
    whole = torch.from_numpy(np.load(Path(__file__).with_suffix(".npz"))[name])
    tiles = whole.unfold(0, TILE, TILE).unfold(1, TILE, TILE).flatten(0, 1)
    return tiles[np.random.default_rng(0).permutation(len(tiles))]


def train() -> tuple[nn.Module, Tensor, Tensor]:
    """Return a network, and the images and true masks that it was not trained on. Class 1 is a nucleus."""
    images = shuffled_tiles("image")[:, None] / 64
    labels = shuffled_tiles("mask").long()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 2, 3, padding=1))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[:N_TRAINING]), labels[:N_TRAINING]).backward()
        optimizer.step()
    return network.requires_grad_(False), images[N_TRAINING:], labels[N_TRAINING:]


def draw(images: Tensor, labels: Tensor, masks: dict[str, Tensor], path: str) -> None:
    """Draw a row of images for each kind of mask, with the true nuclei in outline."""
    figure, rows = plt.subplots(len(masks), N_SHOWN, figsize=(9, 3.2), layout="constrained")
    for row, (title, shown) in zip(rows, masks.items(), strict=True):
        row[0].set_ylabel(title, rotation=0, ha="right", va="center")
        for axes, image, true, mask in zip(row, images, labels, shown, strict=False):
            axes.imshow(image[0], cmap="gray", vmin=0, vmax=2.5, interpolation="nearest")
            axes.imshow(mask[..., None] * MASK_COLOUR, interpolation="nearest")
            axes.contour(true, levels=[0.5], colors="orange", linewidths=1)
            axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


def main(path: str) -> None:
    network, images, labels = train()
    logits = network(images)
    engine = Engine()
    labelled = {"inputs": {"pixel_logits": logits[:N_CALIBRATION]}, "labels": labels[:N_CALIBRATION]}
    engine.calibrate(labelled | {"name": "nuclei", "guarantee": "recall", "positive": 1, "alpha": 0.05})
    engine.calibrate(labelled | {"name": "sure", "alpha": 0.05})

    # Show the first tiles after the calibration's that hold a nucleus.
    has_nucleus = labels[N_CALIBRATION:].flatten(1).any(1)
    new = N_CALIBRATION + has_nucleus.nonzero()[:N_SHOWN, 0]
    flagged = engine.score_arrays({"pixel_logits": logits[new], "calibration": "nuclei"})
    answered = engine.score_arrays({"pixel_logits": logits[new], "calibration": "sure"})
    masks = {
        "Predicted\nas nucleus": flagged.prediction == 1,
        "Flagged\nunder recall": flagged.mask,
        "Not answered\nunder error": ~answered.mask,
    }
    draw(images[new], labels[new], masks, path)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "segmentation.png")
