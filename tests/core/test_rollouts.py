import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from demur_core.calibration.conformal import conformal_rank, conformal_threshold
from demur_core.rollouts import disagreement, grippers, signals
from demur_core.rollouts.chunks import _advance_any
from demur_core.rollouts.chunks import advance as advance_chunks
from demur_core.rollouts.episode import Progress, Steps, StreamOptions, advance
from demur_core.rollouts.motion import MotionOptions
from demur_core.rollouts.rotations import Rotations
from demur_core.rollouts.squares import mean_squares


def whole(options=None, **streams):
    return advance(Progress(), Steps(streams, {}), options or StreamOptions())


@pytest.mark.parametrize("length", [1, 2, 3, 4, 50])
def test_instability_agrees_with_numpy(length):
    actions = np.random.default_rng(length).uniform(-3, 3, (length, 4))
    result = whole(StreamOptions(Rotations(angles=[1, 3])), actions=actions)
    actions = actions.copy()
    actions[:, [1, 3]] = np.unwrap(actions[:, [1, 3]], axis=0)
    for order, got in enumerate(result.progress.motions["actions"].instabilities(), 1):
        if length <= order:
            assert got is None
        else:
            assert_allclose(got, np.abs(np.diff(actions, order, axis=0)).mean(0) / 2 ** (order - 1))
    want = [np.nan] * min(3, length) + list(np.linalg.norm(np.diff(actions, 3, axis=0), axis=1) / 4)
    assert_allclose(result.values["action_acceleration"], want)


def test_how_a_rotation_is_written_changes_nothing():
    rng = np.random.default_rng(0)
    options = StreamOptions(Rotations(angles=[0], quaternions=[1]), stride=2)
    shapes = {"actions": (9, 5), "ensemble": (9, 3, 5), "chunks": (9, 4, 6, 5)}
    smooth = {name: 0.5 + 0.05 * rng.normal(size=shape) for name, shape in shapes.items()}
    rewritten = {name: rows.copy() for name, rows in smooth.items()}
    for rows in rewritten.values():
        rows[..., 0] += 2 * np.pi * rng.integers(-2, 3, rows.shape[:-1])
        rows[..., 1:] *= rng.choice([-1, 1], (*rows.shape[:-1], 1))
    got = whole(options, **rewritten).values
    for name, want in whole(StreamOptions(stride=2), **smooth).values.items():
        assert_allclose(got[name], want)


def test_stall_counts_repeats_in_a_row():
    actions = np.array([[0.0], [0], [0], [1], [1], [2]])
    assert whole(actions=actions).values["stall"].tolist() == [0, 1, 2, 0, 1, 0]


def test_sampled_chunks_give_the_biased_squared_mmd():
    chunks = np.random.default_rng(0).normal(size=(2, 6, 5, 3))
    both = np.concatenate([chunks[0, :, 2:], chunks[1, :, :3]]).reshape(12, -1)
    squared = cdist(both, both) ** 2
    weights = np.repeat([1 / 6, -1 / 6], 6)
    want = weights @ np.exp(-squared / (2 * np.median(squared[squared > 0]))) @ weights
    assert_allclose(
        whole(StreamOptions(stride=2), chunks=chunks).values["chunk_disagreement"], [np.nan, want]
    )
    assert disagreement.squared_mmd(np.ones((3, 2)), np.ones((3, 2))) == 0


@pytest.mark.parametrize(("n_samples", "stride"), [(1, 2), (1, 5), (3, 5)])
def test_the_chunk_signals_agree_with_their_definitions(n_samples, stride):
    chunks = np.random.default_rng(0).normal(size=(4, n_samples, 5, 3))
    got, means = whole(StreamOptions(stride=stride), chunks=chunks).values, chunks.mean(1)
    jumps = np.linalg.norm(means[1:, 0] - means[:-1, stride - 1], axis=1)
    assert_allclose(got["chunk_jump"], [np.nan, *jumps])
    assert_allclose(got["chunk_magnitude"], np.sqrt((chunks**2).mean((1, 2, 3))))
    assert ("chunk_disagreement" in got, "chunk_spread" in got) == (stride < 5, n_samples > 1)
    assert_allclose(got.get("chunk_spread", 0), chunks.std(1).mean((1, 2)))


def test_a_move_within_the_tolerance_is_a_stall():
    actions = np.array([[0.3, 0], [0.4, 0], [0.48, 0.08], [0.5, 0.1]])
    options = StreamOptions(watched=MotionOptions(stall_tolerance=0.1))
    assert whole(options, actions=actions).values["stall"].tolist() == [0, 1, 0, 1]


def test_a_sum_never_falls():
    values = np.array([np.nan, 2, -3, 1, 5])
    after_each = [signals.advance(signals.Signal(), values[:end]) for end in range(1, 6)]
    peaks, sums = [each.peak for each in after_each], [each.peak_total for each in after_each]
    assert (peaks, sums) == ([-np.inf, 2, 2, 2, 5], [-np.inf, 2, 2, 2, 5])


@pytest.mark.parametrize("score", ["max_own", "sum_own"])
def test_the_first_step_over_a_threshold_is_found_among_the_new_steps(score):
    rng = np.random.default_rng(0)
    for _ in range(200):
        values, cut = rng.integers(-3, 5, 12).astype(float), rng.integers(1, 12)
        values[rng.random(12) < 0.2] = np.nan
        running = values if score == "max_own" else np.where(np.isnan(values), np.nan, np.nancumsum(values))
        threshold = float(rng.integers(-2, 8))
        over = np.flatnonzero(running > threshold)
        earlier = advance(Progress(), Steps({}, {"own": values[:cut]}), StreamOptions())
        update = advance(earlier.progress, Steps({}, {"own": values[cut:]}), StreamOptions())
        assert update.first_step_over(score, "own", threshold) == (max(over[0], cut) if len(over) else None)


@pytest.mark.parametrize(("n", "alpha"), [(19, 0.2), (20, 0.2), (29, 0.2), (99, 0.1)])
def test_false_alarms_hold_when_warm_ups_vary(n, alpha):
    rng, stopped = np.random.default_rng(0), []
    for _ in range(3000):
        starts = rng.choice(10_000, n, replace=False)
        warm_up, late = signals.allowed_warm_up([signals.Signal(first_value=s) for s in starts], alpha / 2)
        assert warm_up == np.sort(starts)[conformal_rank(n, alpha / 2) - 1]
        threshold = conformal_threshold(np.where(late, np.inf, rng.random(n)), alpha)
        stopped.append(1 - threshold * (warm_up + 1) / 10_000)
    assert np.mean(stopped) == pytest.approx(1 - conformal_rank(n, alpha) / (n + 1), abs=0.005)


def test_degrees_wrap_at_360():
    actions = np.random.default_rng(0).uniform(-180, 180, (20, 1))
    got = whole(StreamOptions(Rotations([0], turn=360)), actions=actions).values["action_acceleration"][3:]
    assert_allclose(got, np.abs(np.diff(np.unwrap(actions[:, 0], period=360), 3)) / 4)


def test_bounds_scale_and_do_not_clip():
    ensemble = np.random.default_rng(0).normal(0, 9, (5, 3, 2))
    got = whole(StreamOptions(bounds=(np.array([-1, 0]), np.array([1, 4]))), ensemble=ensemble)
    assert_allclose(got.execution_variability, ensemble.std(1) / [2, 4])


def test_two_valued_columns_agree_with_leaving_each_episode_out():
    def by_counting(episodes):
        return [column for column in range(1, 4) if len(np.unique(np.concatenate(episodes)[:, column])) == 2]

    rng, n_decisive = np.random.default_rng(0), 0
    for _ in range(300):
        episodes = list(rng.choice(9, (5, 6, 4), p=[0.9, 0.086, *[0.002] * 7]) / 1)
        for rows in episodes:
            rows[:, 0] = rng.random(6)
        episodes[0][:, 3] += rng.random(6) * (rng.random() < 0.2)
        found, decisive = grippers.find_two_valued(episodes)
        assert [each.column for each in found] == by_counting(episodes)
        others = (episodes[:i] + episodes[i + 1 :] for i in range(5))
        assert decisive.tolist() == [by_counting(each) != by_counting(episodes) for each in others]
        n_decisive += decisive.sum()
    assert n_decisive > 50


@pytest.mark.parametrize(("horizon", "width", "stride"), [(16, 7, 8), (50, 14, 1), (4, 3, 4), (1, 1, 1)])
@pytest.mark.parametrize("order", "CF")
def test_the_loop_for_lone_chunks_gives_the_bits_of_the_general_code(horizon, width, stride, order):
    given = np.asarray(np.random.default_rng(0).normal(size=(9, 1, horizon, width)), order=order)
    plans = [None, None]
    for part in np.split(given, [1, 4, 5]):
        plans, (got, want) = zip(
            advance_chunks(plans[0], part, stride, Rotations()),
            _advance_any(plans[1], part, stride, Rotations()),
            strict=True,
        )
        assert list(got) == list(want)
        np.testing.assert_equal((plans[0], got), (plans[1], want))


def test_squares_are_added_as_numpy_adds_them():
    rng = np.random.default_rng(0)
    for width in [*range(1, 300), 700, 1400, 5001]:
        rows = rng.normal(size=(3, width))
        assert mean_squares(rows, width).tolist() == (np.square(rows).sum(-1) / width).tolist()
