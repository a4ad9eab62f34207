"""Go from no labels to a gate on scikit-learn's digits, over HTTP, as docs/guides/no-labels.md does.

The digits' own labels stand in for the person who labels what the audit picks. A second gate gets images
from a scanner that has slipped, until its labels suspend it.
"""

import argparse
import http.client
import json
import signal
import sys
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from local_server import local_server
from sklearn.datasets import load_digits

ALPHA = 0.03
MEMBERS = 5
N_TRAIN = 150  # few, so that there are errors to catch
N_FIRST = 900  # the images that are served before there is a gate
BATCHES = 8
GOOD_BATCHES = 3  # those before the scanner slips
LATER_SHARE = 0.5  # of the images, which are labelled once there is a gate


class Served(NamedTuple):
    """Holds what became of some images, and the state in which their labels left the gate."""

    is_wrong: np.ndarray
    is_answered: np.ndarray
    state: str


def train_member(images: torch.Tensor, labels: torch.Tensor) -> torch.nn.Module:
    """Train one small network of the ensemble."""
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-3)
    for _ in range(150):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model


def send(port: int, method: str, path: str, body: dict[str, Any]) -> Any:
    """Send a request to the server, and return its reply. Exit with the server's message if it refuses."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, json.dumps(body))
        response = connection.getresponse()
        reply = json.load(response)
    if response.status >= 400:
        raise SystemExit(reply["detail"])
    return reply


def serve_and_label(port: int, name: str, logits: torch.Tensor, labels: torch.Tensor) -> tuple[Any, Any]:
    """Score some images, and label those that the audit picks. Return both replies."""
    result = send(port, "POST", "/score/logits", {"logits": logits.tolist(), "calibration": name})
    items = [
        {"id": decision["audit_id"], "label": label}
        for decision, label in zip(result["decisions"], labels.tolist(), strict=True)
        if decision["audit_id"] is not None
    ]
    return result, send(port, "POST", f"/calibrations/{name}/labels", {"items": items})


def make_first_gate(port: int, name: str, logits: torch.Tensor, labels: torch.Tensor) -> Any:
    """Have every image labelled until there is a gate, and only a share of them from then on."""
    send(port, "PUT", f"/calibrations/{name}/audit", {"share": 1})
    serve_and_label(port, name, logits, labels)
    calibration = send(port, "POST", "/calibrate", {"name": name, "from_audit": True, "alpha": ALPHA})
    send(port, "PUT", f"/calibrations/{name}/audit", {"share": LATER_SHARE})
    return calibration


def serve_in_batches(port: int, name: str, logits: torch.Tensor, labels: torch.Tensor) -> Served:
    """Serve the images a batch at a time, so that each batch's labels count before the next."""
    is_wrong = []
    is_answered = []
    for rows in torch.arange(len(labels)).tensor_split(BATCHES):
        result, audit = serve_and_label(port, name, logits[:, rows], labels[rows])
        is_wrong += (np.array(result["prediction"]) != labels[rows].numpy()).tolist()
        is_answered += [decision["action"] == "answer" for decision in result["decisions"]]
    return Served(np.array(is_wrong), np.array(is_answered), audit["state"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--ui",
        action=argparse.BooleanOptionalAction,
        default=sys.stdin.isatty() and sys.stdout.isatty(),
        help="go on serving, to show the two gates on a page (the default in a terminal)",
    )
    keeps_serving = parser.parse_args().ui

    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    images = torch.tensor(pixels / 16, dtype=torch.float32)
    labels = torch.tensor(digits)
    train, first, held_out = torch.randperm(len(labels)).tensor_split([N_TRAIN, N_TRAIN + N_FIRST])
    print(f"Training {MEMBERS} small networks on {N_TRAIN} images...")
    members = [train_member(images[train], labels[train]) for _ in range(MEMBERS)]

    @torch.no_grad()
    def logits_of(batch: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(batch) for member in members])

    scanned = images[held_out]
    slip = len(held_out) * GOOD_BATCHES // BATCHES
    scanned[slip:] = scanned[slip:].roll(2, dims=1)  # two pixels to the right

    with local_server() as server:
        print(f"With no gate yet, Demur abstains on the first {N_FIRST} images, and has them labelled.")
        calibration = make_first_gate(server.port, "digits", logits_of(images[first]), labels[first])
        print(f"Calibrated from the audit. {calibration['statement']}\n")

        wrong, answered, state = serve_in_batches(
            server.port, "digits", logits_of(images[held_out]), labels[held_out]
        )
        heading = f"{len(wrong)} held-out images"
        print(f"{heading:<22}{'answered':>9}{'wrong':>7}{'error':>8}")
        for title, errors in (("without the gate", wrong), ("with the gate", wrong[answered])):
            print(f"{title:<22}{len(errors):>9}{errors.sum():>7}{errors.mean():>8.1%}")
        verdict = "have refuted" if state == "violated" else "have not refuted"
        print(f"Labels on a random {LATER_SHARE:.0%} of them {verdict} the promise.")

        make_first_gate(server.port, "slipped-scanner", logits_of(images[first]), labels[first])
        slipped = serve_in_batches(server.port, "slipped-scanner", logits_of(scanned), labels[held_out])
        outcome = "suspended it" if slipped.state == "violated" else "have not suspended it yet"
        print(f"\nA second gate's scanner slipped by two pixels, and its labels {outcome}.")

        if keeps_serving:
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server ends too
            with suppress(KeyboardInterrupt):
                print(f"See both at {server.url}/ui and end with Ctrl-C.", flush=True)
                server.process.wait()


if __name__ == "__main__":
    main()
