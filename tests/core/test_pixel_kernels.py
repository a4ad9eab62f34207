"""The compiled loops for a segmentation, against plain NumPy."""

import math
import tracemalloc

import numpy as np
import pytest
from plain_pixels import assert_as_plain, assert_identical, made_up, scored

from demur_core.arrays import BFLOAT16
from demur_core.errors import InputError
from demur_core.pixels import kernels

FLOAT_TYPES = [np.float16, BFLOAT16, np.float32, np.float64]
SHAPES = [(1, 2, 19, 37, 41), (3, 2, 5, 33, 35), (1, 3, 1, 9, 7), (2, 1, 1, 40, 30), (1, 2, 2, 1, 1)]


def channels_last(values):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(values, 2, -1)), -1, 2)


def other_layouts(values):
    yield channels_last(values)
    yield np.asfortranarray(values)
    yield np.flip(np.flip(values).copy())
    yield np.repeat(values, 2, axis=4)[..., ::2]
    yield np.concatenate([values, values], axis=4)[..., : values.shape[4]]
    yield np.frombuffer(b"." + values.tobytes(), values.dtype, offset=1).reshape(values.shape)
    records = np.zeros(values.shape, [("flag", np.uint8), ("value", values.dtype)])
    records["value"] = values
    yield records["value"]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("are_probs", [False, True])
@pytest.mark.parametrize("shape", [*SHAPES, (1, 1, 3000, 3, 6), (2, 1, 150, 20, 11)])
def test_scores_agree_with_plain_numpy(shape, are_probs, dtype):
    values = made_up(shape, are_probs).astype(dtype)
    for positive in ([1], range(max(shape[2], 2))[:20]):
        assert_as_plain(scored(values, are_probs, positive), values, are_probs, positive)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_neither_layout_nor_batch_moves_a_bit(shape, dtype):
    values = made_up(shape).astype(dtype)
    whole = scored(values)
    for view in other_layouts(values):
        assert_identical(scored(view), whole)
    assert_identical(scored(values[:, -1:]), whole, slice(-1, None))
    assert len(kernels.score_images.signatures) <= 3


@pytest.mark.parametrize("dtype", [np.int8, np.int64, ">f4"])
def test_other_number_types_are_read(dtype):
    values = made_up(SHAPES[1]).astype(dtype)
    assert_as_plain(scored(values), values)


def test_a_broadcast_pass_has_no_mutual_information():
    values = np.broadcast_to(made_up((1, 4, 7, 9, 9)).astype(np.float32), (3, 4, 7, 9, 9))
    assert scored(values).scores["mean_mutual_information"].tolist() == [0] * 4


def test_bits_and_ties():
    got = scored(np.array([[[[0.9, 0.5, 0.2]], [[0.1, 0.5, 0.8]]]]), True, [], "bits")
    assert (got.prediction.tolist(), got.positive_prob) == ([[[0, 0, 1]]], None)
    assert got.scores["mean_entropy"] == pytest.approx([0.7303078961588811], abs=1e-11)


@pytest.mark.parametrize("n_passes", [1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_doubt_keeps_its_precision(dtype, n_passes):
    got = scored(np.tile(np.array([0, 60, 0], dtype).reshape(3, 1, 1), (n_passes, 1, 1, 2, 3)))
    doubt = 2 * math.exp(-60)
    np.testing.assert_allclose(got.doubt, doubt, rtol=1e-6)
    found = [got.scores[name][0] for name in ("mean_max_prob_inv", "dice_doubt", "mean_entropy")]
    np.testing.assert_allclose(found, [doubt, doubt / 2, 61 * doubt], rtol=1e-6)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_masked_classes_and_certain_pixels(dtype):
    logits, sigmoid = made_up((2, 1, 4, 5, 5)).astype(dtype), made_up((1, 1, 1, 5, 5)).astype(dtype)
    logits[:, :, 0], logits[:, :, 2:, 3], logits[0, 0, 1, 0, 0] = -np.inf, -np.inf, 60_000
    sigmoid[..., 0, :3] = np.inf, -np.inf, 0
    for values in (logits, logits[:1], sigmoid):
        assert_as_plain(scored(values), values)
    one_hot = np.eye(3, dtype=dtype).reshape(1, 1, 3, 1, 3)
    assert_as_plain(scored(one_hot, True), one_hot, True)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(
    ("pixel", "are_probs"),
    [
        *(([0, fault, 1], False) for fault in (np.nan, np.inf)),
        *(([fault, 0, 1], are_probs) for fault in (np.nan, np.inf) for are_probs in (False, True)),
        ([-np.inf] * 3, False),
        ([np.nan], False),
        *(([fault], True) for fault in (np.nan, -0.01, 1.01)),
        *((probs, True) for probs in ([0, 0, 0], [0.5, 0.5, 0.03], [-0.01, 0.5, 0.51], [1, 0, np.nan])),
    ],
)
def test_a_fault_is_refused_and_placed(pixel, are_probs, dtype, monkeypatch):
    monkeypatch.setattr("demur_core.pixels.scores._CHECKED_AT_ONCE", 40)
    values = made_up((2, 2, len(pixel), 5, 7), are_probs).astype(dtype)
    values[1, 1, :, 4, 6] = pixel
    for faulty in (values, values[1]):
        with pytest.raises(InputError, match="image 1, row 4, column 6"):
            scored(faulty, are_probs)


def test_probabilities_at_the_edge_of_the_tolerance_are_scored():
    values = np.full((1, 1, 2, 2, 2), 0.49)
    assert_as_plain(scored(values, True), values, True)


def test_a_positive_class_must_exist():
    with pytest.raises(InputError, match="from 0 to 2"):
        scored(np.zeros((1, 3, 2, 2)), positive=[3])


@pytest.mark.parametrize("lay_out", [np.asarray, channels_last])
def test_a_frame_takes_under_a_quarter_of_its_size(lay_out):
    values = lay_out(np.zeros((1, 1, 19, 256, 512), np.float32))
    scored(values[..., :1])
    tracemalloc.start()
    scored(values)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 4
