"""A segmentation's scores in plain NumPy and float64, as the kernels' reference."""

import numpy as np
from scipy import special

from demur_core.arrays import host
from demur_core.pixels.outputs import PixelOutputs
from demur_core.pixels.scores import score_pixels


def made_up(shape, are_probs=False, seed=0):
    """Give `[S,B,C,H,W]` outputs in float64. One channel is a sigmoid's."""
    logits = 3 * np.random.default_rng(seed).normal(size=shape)
    if not are_probs:
        return logits
    return special.expit(logits) if shape[2] == 1 else special.softmax(logits, axis=2)


def scored(values, are_probs=False, positive=(1,), unit="nats"):
    return score_pixels(PixelOutputs.of(values, are_probs, values.shape[-3] == 1), positive, unit)


def plain_probs(values, are_probs):
    values = host(values).astype(np.float64)
    if values.shape[2] == 1:
        pair = [1 - values, values] if are_probs else [special.expit(-values), special.expit(values)]
        return np.concatenate(pair, axis=2)
    return values / values.sum(2, keepdims=True) if are_probs else special.softmax(values, axis=2)


def plain_dice_doubt(probs, prediction):
    dice = [
        2 * probs[label][prediction == label].sum() / ((prediction == label).sum() + probs[label].sum())
        for label in np.unique(prediction)
    ]
    return 1 - np.mean(dice)


def assert_as_plain(got, values, are_probs=False, positive=(1,)):
    """Hold a result in nats to the reference. Of several passes, rounding may choose among near ties."""
    probs = plain_probs(values, are_probs)
    mean, prediction = probs.mean(0), host(got.prediction)
    error = 1e-10 if values.itemsize == 8 else 1e-6
    if len(probs) == 1:
        np.testing.assert_array_equal(prediction, mean.argmax(1))
    chosen = np.take_along_axis(mean, prediction[:, None], 1)[:, 0]
    np.testing.assert_allclose(chosen, mean.max(1), rtol=error)

    doubt = np.sort(mean, axis=1)[:, :-1].sum(1)
    for found, wanted in ((got.doubt, doubt), (got.positive_prob, mean[:, list(positive)].sum(1))):
        found = host(found)
        assert found.dtype == np.float32
        assert 0 <= found.min() <= found.max() <= 1
        np.testing.assert_allclose(found, wanted, rtol=5e-6, atol=1e-30)

    entropy = special.entr(mean).sum(1).mean((1, 2))
    scores = {
        "dice_doubt": list(map(plain_dice_doubt, mean, prediction)),
        "mean_entropy": entropy,
        "mean_max_prob_inv": doubt.mean((1, 2)),
    }
    if len(probs) > 1:
        scores["mean_mutual_information"] = entropy - special.entr(probs).sum(2).mean((0, 2, 3))
    assert list(got.scores) == list(scores)
    for name, wanted in scores.items():
        np.testing.assert_allclose(got.scores[name], wanted, rtol=error, atol=error, err_msg=name)


def assert_identical(got, wanted, images=slice(None)):
    for found, expected in zip(got[:3], wanted[:3], strict=True):
        np.testing.assert_array_equal(host(found), host(expected)[images])
    for name, expected in wanted.scores.items():
        np.testing.assert_array_equal(got.scores[name], expected[images])
