"""The adaptive rule, beside a plain restatement of it, and against sequences that try to break its bound."""

import math

import numpy as np
import pytest

from demur_core.calibration.adaptive import LabelledItems, Tracker


def plain_threshold(rule, window, level, alpha):
    scores = sorted(score for score, _ in window)
    if rule == "coverage":
        rank = math.ceil((len(scores) + 1) * (1 - level) - 1e-9)
        return scores[max(rank, 1) - 1] if rank <= len(scores) else None
    if len(window) == 133 and sum(wrong for _, wrong in window) < 40 - 2 * math.sqrt(
        133.3 * alpha * (1 - alpha)
    ):
        return scores[-1]
    for cut in reversed(scores):
        under = [wrong for score, wrong in window if score <= cut]
        if (sum(under) + 1) / (len(under) + 2) <= level:
            return cut
    return None


def most_at_once(waits):
    """Of waits that last from after one count of labels until another."""
    return max((sum(since <= start < until for since, until in waits) for start, _ in waits), default=0)


def worst_excess(losses, alpha):
    """The most by which the losses of any run exceed alpha of it."""
    sums = np.concatenate([[0], np.cumsum(np.array(losses, float) - alpha)])
    return (sums - np.minimum.accumulate(sums)).max()


def honest(rng, step, threshold):
    score = rng.random()
    return score, rng.random() < score**3


def bursts(rng, step, threshold):
    return rng.random() + (step // 150 % 2) * step, step // 150 % 2 == 1


def ties(rng, step, threshold):
    return float(rng.integers(2)), rng.random() < 0.3


def adversary(rng, step, threshold):
    """Fill the window with what opens the gate widest, and then cause every loss that it allows."""
    return (-step, False) if threshold is None else (threshold, True)


def patient_adversary(rng, step, threshold):
    return honest(rng, step, threshold) if step % 600 < 300 else adversary(rng, step, threshold)


def run(rule, alpha, source, lateness, rng, n_steps=1200):
    """Serve from a threshold that may be stale, and let each label come at a time of its own."""
    window = [honest(rng, 0, None) for _ in range(math.ceil(1 / alpha) + 20)]
    tracker = Tracker.starting(rule, alpha, *map(np.array, zip(*window, strict=True)))
    published, pending, losses, waits = [tracker.position], [], [], []
    for step in range(n_steps):
        seen = published[-1 - rng.integers(min(len(published), 3 if lateness else 1))]
        score, wrong = source(rng, step, seen.threshold)
        is_open = seen.threshold is not None
        if rule == "coverage":
            score += wrong  # a loss there is a score over the threshold
            exposed, lost = is_open, is_open and score > seen.threshold
        else:
            exposed = is_open and score <= seen.threshold
            lost = exposed and wrong
        # Losses are held back longest, and then come together.
        due = (
            (step // lateness + 1) * lateness if lost and lateness else step + rng.integers(lateness + 1) // 4
        )
        pending.append((due, score, wrong, exposed, exposed, lost, seen.n_labelled))
        arrived = [each[1:] for each in pending if each[0] <= step]
        pending = [each for each in pending if each[0] > step]
        if arrived:
            arrived = [arrived[place] for place in rng.permutation(len(arrived))]
            for count, (_, _, _, exposed, lost, n_seen) in enumerate(
                arrived, tracker.position.n_labelled + 1
            ):
                losses += [lost] * (exposed or rule == "coverage")
                waits += [(n_seen, count)] * exposed
            window += [each[:2] for each in arrived]
            tracker = tracker.after(rule, alpha, LabelledItems(*map(np.array, zip(*arrived, strict=True))))
            published.append(tracker.position)
            yield tracker, losses, waits, window


@pytest.mark.parametrize("rule", ["error", "coverage"])
@pytest.mark.parametrize("source", [honest, bursts, ties, adversary, patient_adversary])
@pytest.mark.parametrize(("alpha", "lateness"), [(0.1, 0), (0.3, 10), (0.2, 200), (0.8, 50)])
def test_no_sequence_breaks_the_bound(rule, source, alpha, lateness):
    for tracker, losses, *_ in run(rule, alpha, source, lateness, np.random.default_rng(0)):
        assert worst_excess(losses, alpha) <= tracker.position.allowance(alpha)
    assert (tracker.position.n_counted, tracker.position.n_lost) == (len(losses), sum(losses))


def test_an_adversary_comes_near_the_bound():
    *_, (tracker, losses, *_) = run("coverage", 0.1, patient_adversary, 0, np.random.default_rng(0))
    assert worst_excess(losses, 0.1) > 0.85 * tracker.position.allowance(0.1)


@pytest.mark.parametrize("rule", ["error", "coverage"])
@pytest.mark.parametrize("source", [honest, ties, bursts])
def test_it_is_the_rule_as_plainly_written(rule, source):
    alpha, states = 0.3, run(rule, 0.3, source, 120, np.random.default_rng(1), 400)
    for turn, (tracker, losses, waits, window) in enumerate(states):
        if turn % 15:
            continue
        balance = 0
        for lost in losses:
            balance = min(balance + alpha - lost, 20 / 3)
        level = alpha * math.exp(balance / max(20, most_at_once(waits) / 2))
        expected = balance, most_at_once(waits), plain_threshold(rule, window[-133:], level, alpha)
        position = tracker.position
        assert (position.balance, position.most_awaited, position.threshold) == expected


def test_one_very_late_label_does_not_widen_the_allowance():
    tracker = Tracker.starting("error", 0.1, np.zeros(50), np.zeros(50, bool))
    right, answered = np.zeros(1001, bool), np.ones(1001, bool)
    labels = LabelledItems(np.zeros(1001), right, answered, answered, right, [*range(1000), 0])
    assert tracker.after("error", 0.1, labels).position.most_awaited == 2


def test_a_sound_model_is_answered_again_after_one_bad_batch():
    """All its scores tie and it errs 6% of the time, so it never reaches the level of a low balance."""
    rng, scores = np.random.default_rng(0), np.zeros(100)
    tracker = Tracker.starting("error", 0.1, np.zeros(400), rng.random(400) < 0.06)
    balances = []
    for error in [0.06, 0.95] + [0.06] * 60:
        wrong, answered = rng.random(100) < error, np.full(100, tracker.position.threshold is not None)
        n_seen = [tracker.position.n_labelled] * 100
        labels = LabelledItems(scores, wrong, answered, answered, wrong & answered, n_seen)
        tracker = tracker.after("error", 0.1, labels)
        balances.append(tracker.position.balance)
    assert balances[1] < -70
    assert balances[-1] > 0


@pytest.mark.parametrize("step", [1, -1])
def test_sorted_rows_begin_a_gate_as_shuffled_ones_do(step):
    scores = np.linspace(0, 1, 6000)[::step]
    tracker = Tracker.starting("coverage", 0.1, scores, np.zeros(6000, bool))
    assert tracker.position.threshold == pytest.approx(0.9, abs=0.04)
