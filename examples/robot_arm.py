"""A control loop with a failure alarm: a two-link arm reaches for targets, and sometimes loses sight of one.

Start Demur with `make run`, then: python examples/robot_arm.py [URL]
"""

import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from demur_client import Client

Array = NDArray[np.float64]
HORIZON, MAX_STEPS, ALPHA = 8, 120, 0.05


def hand(joints: Array) -> Array:
    angles = joints.cumsum()
    return np.array([np.cos(angles).sum(), np.sin(angles).sum()])


class Reach:
    """One episode. A policy plans a chunk of joint positions each step, and the arm follows the first."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.joints, self.goal = rng.uniform(-1.5, 1.5, (2, 2))
        self.blinded_from = rng.integers(3, 12) if rng.random() < 0.2 else MAX_STEPS
        self.succeeded = False

    def chunks(self) -> Iterator[Array]:
        seen = self.goal
        for step in range(MAX_STEPS):
            blinded = step >= self.blinded_from
            seen = seen + self.rng.normal(0, 0.15, 2) if blinded else self.goal + self.rng.normal(0, 0.04, 2)
            chunk = seen + (self.joints - seen) * 0.9 ** np.arange(1, HORIZON + 1)[:, None]
            yield chunk
            self.joints = chunk[0]
            if not blinded and np.linalg.norm(hand(self.joints) - hand(self.goal)) < 0.04:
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
        reach, monitor, stop = Reach(rng), client.monitor("example-arm", deadline=0.5), None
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
