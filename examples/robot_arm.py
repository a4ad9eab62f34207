"""A control loop with a failure alarm: a two-link arm reaches for targets, and sometimes loses sight of one.

Start Demur with `make run`, then: python examples/robot_arm.py [URL]
"""

import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from demur_client import Client

Array = NDArray[np.float64]
HORIZON = 8  # the steps in a chunk
MAX_STEPS = 120
ALPHA = 0.05  # the share of successes that may be stopped
BLINDED_SHARE = 0.2  # of the episodes
REACHED_WITHIN = 0.04


def hand(joints: Array) -> Array:
    """Return where the hand is, for the angles of two links of length 1."""
    angles = joints.cumsum()
    return np.array([np.cos(angles).sum(), np.sin(angles).sum()])


class Reach:
    """Simulates one episode. A policy plans a chunk of joint positions, and the arm takes the first."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.joints, self.goal = rng.uniform(-1.5, 1.5, (2, 2))
        self.blinded_from = MAX_STEPS
        if rng.random() < BLINDED_SHARE:
            self.blinded_from = rng.integers(3, 12)
        self.succeeded = False

    def chunks(self) -> Iterator[Array]:
        """Yield each step's chunk and then move the arm, until it reaches the goal or time runs out."""
        seen_goal = self.goal
        for step in range(MAX_STEPS):
            blinded = step >= self.blinded_from
            if blinded:  # the policy's idea of the goal wanders
                seen_goal = seen_goal + self.rng.normal(0, 0.15, 2)
            else:
                seen_goal = self.goal + self.rng.normal(0, 0.04, 2)
            share_left = 0.9 ** np.arange(1, HORIZON + 1)  # each planned step closes a tenth of the gap
            chunk = seen_goal + (self.joints - seen_goal) * share_left[:, None]
            yield chunk
            self.joints = chunk[0]
            if not blinded and np.linalg.norm(hand(self.joints) - hand(self.goal)) < REACHED_WITHIN:
                self.succeeded = True
                return


def main(client: Client) -> None:
    rng = np.random.default_rng(0)
    recorded = [Reach(rng) for _ in range(600)]
    episodes = [{"chunks": np.array(list(reach.chunks()))} for reach in recorded]
    calibration = client.calibrate(
        "example-arm",
        {"episodes": episodes, "stride": 1},
        correct=[reach.succeeded for reach in recorded],
        alpha=ALPHA,
        score="auto",
    )
    print(f"It watches {calibration.score}. {calibration.statement}")

    stopped_at: dict[bool, list[int | None]] = {True: [], False: []}
    for _ in range(200):
        reach = Reach(rng)
        monitor = client.monitor("example-arm", deadline=0.5)
        stop = None
        chunks = reach.chunks()
        for step, chunk in enumerate(chunks):
            if not monitor.step(action=chunk[0], chunk=chunk):
                stop = step
                break
        list(chunks)  # only a simulator can tell how a stopped episode would have ended
        stopped_at[reach.succeeded].append(stop)

    for succeeded, title in ((True, "would have succeeded"), (False, "would have failed")):
        stops = [step for step in stopped_at[succeeded] if step is not None]
        when = f", at a median step of {np.median(stops):.0f} of {MAX_STEPS}" if stops else ""
        print(f"Of {len(stopped_at[succeeded])} episodes that {title}, {len(stops)} were stopped{when}.")
    print("The promise is an average over runs: by chance, one run may stop more of its successes.")


if __name__ == "__main__":
    with Client(*sys.argv[1:]) as demur:
        main(demur)
