"""Counting labelled pixels on the grid of thresholds, against masks made one by one."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from demur_core.errors import InputError
from demur_core.pixels.counts import GRID, compare
from demur_core.pixels.outputs import PixelScores


def awkward_images():
    """Give two images, whose chances lie on each threshold, next to each, and between them."""
    rng, on = np.random.default_rng(0), GRID.astype(np.float32)
    near = [np.nextafter(on, np.float32(end)) for end in (0, 1)]
    chances = np.concatenate([on, *near, rng.random(len(on) - 1), [-0.0]]).astype(np.float32)
    chances = np.stack([chances, rng.permutation(chances)]).reshape(2, 4, -1)
    return chances, rng.integers(0, 4, chances.shape), rng.choice([0, 1, 2, 4, 100], chances.shape)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.uint64, np.float16, np.float64])
@pytest.mark.parametrize("positive", [[], [1, 4]])
def test_counts_are_those_of_each_thresholds_mask(positive, dtype):
    chances, prediction, labels = awkward_images()
    labels[0][labels[0] == 100] = 0
    scored = PixelScores(prediction, chances, chances if positive else None, {})
    counts, dice = compare(scored, np.asfortranarray(labels, dtype), 6, 100, positive)
    for image, is_labelled in enumerate(labels != 100):
        chance, predicted, true = (each[image][is_labelled] for each in (chances, prediction, labels))
        thresholds = counts.thresholds[:, None]
        masks = chance >= thresholds if positive else chance <= thresholds
        is_marked = np.isin(true, positive) if positive else predicted != true
        np.testing.assert_array_equal(counts.pixels[image].cumsum(), masks.sum(1))
        np.testing.assert_array_equal(counts.marked[image].cumsum(), (masks & is_marked).sum(1))
        assert dice[image] == pytest.approx(f1_score(true, predicted, average="macro"))


def blank(*shape):
    return PixelScores(np.zeros(shape, np.int64), np.zeros(shape, np.float32), None, {})


def test_an_image_without_labels_has_no_dice():
    counts, dice = compare(blank(2, 1, 2), np.array([[[-1, -1]], [[-1, 0]]]), 2, -1, [])
    np.testing.assert_array_equal(dice, [np.nan, 1])
    assert counts.pixels.sum(1).tolist() == [0, 1]


@pytest.mark.parametrize("label", [-1, 3, 0.5, 255.5, np.nan, np.inf, 1e30])
def test_a_label_that_is_no_class_is_named(label):
    with pytest.raises(InputError) as refusal:
        compare(blank(2, 1, 2), np.array([[[0, 255]], [[2, label]]]), 3, 255, [])
    assert f"has {label:g}, which is no class from 0 to 2" in str(refusal.value)


def test_labels_of_another_shape_are_refused():
    with pytest.raises(InputError, match=r"must have shape \[1, 2, 3\]"):
        compare(blank(1, 2, 3), np.zeros((1, 3, 2)), 2, 255, [])
