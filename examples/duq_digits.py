"""Train a small DUQ model on scikit-learn's digits, score it through /score/duq, and draw its doubts.

Start Demur with `make run`, then: python examples/duq_digits.py [URL]. It writes duq.png.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from demur_client import Client

CLASSES = 10
WIDTH = 16  # of an embedding
SIGMA = 0.1  # the kernel's length scale
PENALTY = 0.05  # the weight of the gradient penalty
MOMENTUM = 0.95  # of the centroids' moving average
N_TRAIN = 1200


class Duq(nn.Module):
    """A DUQ classifier, which makes one embedding per class and compares it with that class's centroid."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
        self.head = nn.Parameter(0.05 * torch.randn(CLASSES, WIDTH, 64))
        self.register_buffer("counts", torch.ones(CLASSES, 1))
        self.register_buffer("sums", 0.05 * torch.randn(CLASSES, WIDTH))

    @property
    def centroids(self) -> torch.Tensor:
        """The moving average of each class's embeddings, `[CLASSES, WIDTH]`."""
        return self.sums / self.counts

    def embed(self, images: torch.Tensor) -> torch.Tensor:
        """Return the images' embeddings, `[B, CLASSES, WIDTH]`."""
        return torch.einsum("bf,cnf->bcn", self.features(images), self.head)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the `[B, CLASSES]` kernels, which are 1 at a class's centroid and fall to 0 far from it."""
        squared_distances = (self.embed(images) - self.centroids).square().mean(-1)
        return (-squared_distances / (2 * SIGMA**2)).exp()

    @torch.no_grad()
    def update_centroids(self, images: torch.Tensor, one_hot: torch.Tensor) -> None:
        """Move each centroid towards the embeddings of its class in this batch."""
        self.counts.lerp_(one_hot.sum(0)[:, None], 1 - MOMENTUM)
        self.sums.lerp_(torch.einsum("bcn,bc->cn", self.embed(images), one_hot), 1 - MOMENTUM)


def train(images: torch.Tensor, labels: torch.Tensor) -> Duq:
    """Train a DUQ model, with its two-sided gradient penalty."""
    model = Duq()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(40):
        for rows in torch.randperm(len(images)).split(64):
            batch = images[rows].requires_grad_()
            one_hot = nn.functional.one_hot(labels[rows], CLASSES).float()
            kernels = model(batch)
            # Holding the gradient's norm near 1 keeps unfamiliar inputs from collapsing onto a centroid.
            (gradient,) = torch.autograd.grad(kernels.sum(), batch, create_graph=True)
            gradient_penalty = (gradient.norm(dim=1) - 1).square().mean()
            loss = nn.functional.binary_cross_entropy(kernels, one_hot) + PENALTY * gradient_penalty
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            model.update_centroids(batch, one_hot)
    return model


def main(demur: Client) -> None:
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    images = torch.tensor(pixels / 16, dtype=torch.float32)
    labels = torch.tensor(digits)
    model = train(images[:N_TRAIN], labels[:N_TRAIN])
    outputs = {"embeddings": model.embed(images[N_TRAIN:]), "centroids": model.centroids, "sigma": SIGMA}
    result = demur.score_duq(**outputs)
    metrics = demur.evaluate(outputs, labels=labels[N_TRAIN:]).metrics
    print(f"Accuracy {metrics['accuracy']:.1%}; AUROC for finding errors {metrics['auroc']:.2f}.")

    figure, panels = plt.subplots(1, 5, figsize=(10, 2.6), layout="constrained")
    least_sure_first = np.argsort(result.uncertainty)[::-1]
    for axes, item in zip(panels, least_sure_first, strict=False):
        axes.imshow(pixels[N_TRAIN + item].reshape(8, 8), cmap="gray_r")
        called = f"true {digits[N_TRAIN + item]}, called {result.prediction[item]}"
        title = f"{called}\nduq {result.uncertainty[item]:.2f}"
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig("duq.png")
    print("Wrote duq.png, with the five most uncertain images.")


if __name__ == "__main__":
    with Client(*sys.argv[1:]) as client:
        main(client)
