"""The rate that each promise bounds, worked out from replies and labels alone, with none of Demur's code."""

import numpy as np


def _true_box_near(box, labels):
    return next((true["box"] for true in labels if np.allclose(box, true["box"], atol=2)), None)


def _holds(outer, true):
    if outer is None or true is None:
        return False
    return outer[0] <= true[0] and outer[1] <= true[1] and true[2] <= outer[2] and true[3] <= outer[3]


def dice(predicted, true):
    """Average it over the classes that either has."""
    predicted, true = np.array(predicted), np.array(true)
    pairs = [(predicted == each, true == each) for each in np.union1d(predicted, true)]
    return np.mean([2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) for ours, theirs in pairs])


class Oracle:
    """It knows the truth about one sample of `populations.py`, from its labels and its ungated reply."""

    def __init__(self, kind, reply, truth, tolerance):
        self.labels = labels = truth.get("labels") or truth["correct"]
        predictions = reply["prediction"]
        self.input_of = np.arange(len(labels))  # for each item: its row, image or response
        if kind == "detections":
            objects = reply["details"]["objects"]
            self.input_of = np.array([each["image"] for each in objects])
            self.true_boxes = [_true_box_near(each["box"], labels[each["image"]]) for each in objects]
            right = [true is not None for true in self.true_boxes]
        elif kind == "claims":
            self.input_of = np.arange(len(predictions)) // 2
            right = [claim in labels[number // 2] for number, claim in enumerate(predictions)]
        elif kind == "regression":
            right = np.abs(np.subtract(predictions, labels)) <= (tolerance or 0)
        elif kind == "pixels":
            right = [
                1 - dice(*pair) <= (tolerance or 0) + 1e-9 for pair in zip(predictions, labels, strict=True)
            ]
        elif "correct" in truth:
            right = labels
        else:
            right = [predicted == label for predicted, label in zip(predictions, labels, strict=True)]
        self.kind, self.right = kind, np.array(right)

    def rate(self, guarantee, decisions, subjects):
        """The mean, over the subjects that bear on the promise, of each one's share of losses.

        `subjects` is `[subjects, inputs]`: how often each holds each input. A detected object's decision also
        has its `outer_box`.
        """
        lost, counted = self._of_each_input(guarantee, decisions)
        lost, counted = subjects @ lost, subjects @ counted
        return np.mean(lost[counted > 0] / counted[counted > 0])

    def _of_each_input(self, guarantee, decisions):
        answered = np.array([each["action"] == "answer" for each in decisions])
        if guarantee in ("error", "empirical"):
            return self._count(answered & ~self.right), self._count(answered)
        if guarantee == "false_alarm":
            return np.sign(self._count(self.right & ~answered)), np.sign(self._count(self.right))
        if self.kind == "detections" and guarantee == "coverage":
            held = [
                _holds(each["outer_box"], true) for each, true in zip(decisions, self.true_boxes, strict=True)
            ]
            return self._count(self.right & ~np.array(held)), self._count(self.right)
        if self.kind == "detections":
            n_true = np.array([len(boxes) for boxes in self.labels])
            return n_true - self._count(self.right & answered), n_true
        pairs = zip(decisions, self.labels, strict=True)
        if self.kind == "regression":
            held = [each["interval"][0] <= label <= each["interval"][1] for each, label in pairs]
        else:
            held = [label in each["set"] for each, label in pairs]
        counted = np.equal(self.labels, 0) if guarantee == "recall" else np.ones(len(held), bool)
        return 1.0 * (counted & ~np.array(held)), 1.0 * counted

    def _count(self, flags):
        return np.bincount(self.input_of, flags, len(self.labels))
