"""The queue in which an episode's steps wait, from when a monitor gets them until the server has scored them.

The server keeps nothing of an episode. Each reply holds a *state*, which the next request sends back with
the new steps. So steps leave the queue only when their reply has come, and a batch whose reply is lost can
simply be sent again. The control loop adds steps while another thread may be sending earlier ones.

A *call* here is one call of the monitor's `step` or `extend`. A *stretch* is a fixed number of control steps
that is scored as an episode of its own, and the *stride* is the control steps that a row of `chunks` covers.
"""

import math
import threading
from collections import deque
from dataclasses import replace
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from demur_client.errors import DemurError, InvalidRequestError, MisfitError
from demur_client.results import Decision, Json, UQResult
from demur_client.steps import Steps
from demur_client.stretches import Stretch

MAX_UNSENT_CALLS = 10_000
_MOST_CALLS_IN_BATCH = 128
_BATCH_BYTES = 2**20  # a batch takes no more calls once it is past this
_BYTES_PER_RECORD = 256  # a guess, for a row that is a dict
_MOST_EPISODE_PER_STRETCH = 1.25  # how many times as long as a stretch the calibration's episodes may be


class BacklogError(DemurError):
    """Too many steps wait to be sent."""

    reason = "backlog"


class UnwatchedError(DemurError):
    """The stretches are so short that no alarm could be raised in one."""

    reason = "unscorable"


class Batch(NamedTuple):
    """Holds the steps of the oldest unsent calls, joined for one request."""

    episode: Json  # the request's one episode
    n_calls: int
    n_bytes: int
    stretch: Stretch | None  # as it will stand once these steps are scored


class StepQueue:
    """Holds one episode's unsent steps, and what the server has said of the earlier ones.

    With a `stretch_length`, the scores begin afresh after that many control steps. Stretches are cut as
    batches are sent, so a new one begins only when all of the last has been answered.
    """

    def __init__(self, options: Json, stretch_length: int | None = None) -> None:
        self.options = options
        self._stretch_length = stretch_length
        self._lock = threading.Lock()
        self._state: str | None = None
        self._n_answered = 0  # the requests that went into that state
        self._stretch: Stretch | None = None
        self._unsent: deque[Steps] = deque()
        self._signals_seen: set[str] = set()
        self.result: UQResult | None = None
        self.decision: Decision | None = None  # the server's; no answer takes an abstention's place
        self.fault: Decision | None = None  # set by a fault that no later step can mend

    @property
    def unsent(self) -> int:
        """The number of calls whose steps have not been scored yet."""
        return len(self._unsent)

    @property
    def needs_calibration(self) -> bool:
        """Whether the calibration must be read first, since stretches are counted with its stride."""
        return self._stretch_length is not None and self._stretch is None

    def start_counting(self, calibration: Json) -> None:
        """Begin the first stretch, with the calibration's stride. Refuse one that is too short."""
        assert self._stretch_length is not None
        stride = self.options.get("stride") or calibration["options"].get("stride")
        longest = calibration.get("longest_episode") or 0
        if longest > _MOST_EPISODE_PER_STRETCH * self._stretch_length + (stride or 1):
            raise UnwatchedError(
                f"The calibration's episodes have up to {longest} steps, so a stretch of "
                f"{self._stretch_length} would end before a score could rise. Calibrate on such stretches."
            )
        self._stretch = Stretch(self._stretch_length, stride)
        # A later stretch may get a newer version. One with another stride is then refused.
        self.options = self.options | {"stride": stride}

    def add(self, steps: Steps) -> None:
        """Put one call's steps at the end of the queue."""
        with self._lock:
            if len(self._unsent) >= MAX_UNSENT_CALLS:
                raise BacklogError(f"{MAX_UNSENT_CALLS} steps could not be sent.")
            # Once calls are joined, a signal that one of them left out would otherwise leave no trace.
            self._signals_seen.update(steps.signals)
            missing = [name for name in self._signals_seen if not steps.signals.get(name)]
            self._unsent.append(steps._replace(missing_signals=missing))

    def next_batch(self) -> Batch:
        """Return the oldest steps as a batch, and leave them in the queue until `accept_reply`.

        A batch is small enough to be scored at once, however long the backlog, and lies within one stretch.
        """
        state = self._state
        stretch = self._stretch
        if stretch is not None:
            first = self._unsent[0]
            if self.decision and stretch.is_full_for(first.counts):
                if self.decision.warming_up:  # later stretches would score nothing either
                    raise UnwatchedError(
                        f"A whole stretch of {stretch.length} steps went by with nothing scored."
                    )
                state = None
                stretch = stretch.following(first.counts)
            self._split_first_call(stretch)

        with self._lock:
            oldest = list(islice(self._unsent, _MOST_CALLS_IN_BATCH))
        # Only calls with the same streams are joined, so that one which lacks a stream is refused for that.
        _, joinable = next(groupby(oldest, _stream_names))

        episode: Json = {"state": state, "call": 0 if state is None else self._n_answered, "signals": {}}
        n_calls = 0
        n_bytes = 0
        for steps in joinable:
            if stretch is not None:
                counts = steps.counts
                if n_calls and self._may_go_on and (stretch.is_full_for(counts) or stretch.cuts(counts)):
                    break  # these steps reach into the next stretch
                stretch = stretch.plus(counts)
            for name, rows in steps.streams.items():
                episode.setdefault(name, []).extend(rows)
                for row in rows:
                    n_bytes += getattr(row, "nbytes", _BYTES_PER_RECORD)
            signals = steps.signals | {name: [math.nan] for name in steps.missing_signals}
            for name, values in signals.items():
                episode["signals"].setdefault(name, []).extend(values)
            n_calls += 1
            if n_bytes > _BATCH_BYTES:
                break
        return Batch(episode, n_calls, n_bytes, stretch)

    @property
    def _may_go_on(self) -> bool:
        """Whether no alarm has been raised. A stopped stretch never ends, so that its stop stands."""
        return self.decision is None or bool(self.decision)

    def _split_first_call(self, stretch: Stretch) -> None:
        """Split the oldest call's steps wherever a stretch ends among them."""
        if not self._may_go_on:
            return
        first = self._unsent[0]
        cuts = stretch.cuts(first.counts)
        if not cuts:
            return
        boundaries = [{}, *cuts, first.counts]
        *earlier, last = (first.between(starts, ends) for starts, ends in pairwise(boundaries))
        with self._lock:  # `unsent` is read without it, and must never dip to 0
            self._unsent[0] = last
            self._unsent.extendleft(reversed(earlier))

    def note_failure(self, error: Exception) -> None:
        """Stop the episode for good, if the error shows that sending the same steps again cannot help."""
        if isinstance(error, InvalidRequestError | MisfitError | UnwatchedError) and self.fault is None:
            self.fault = Decision.after(error)

    def accept_reply(self, batch: Batch, result: UQResult) -> None:
        """Keep the state and the decision of a batch's reply, and take the batch's steps off the queue."""
        state = (result.details or {})["episodes"][0]["state"]
        decision = result.decision
        if not isinstance(state, str):
            raise DemurError("The reply holds no state to go on from.")
        is_plain_answer = decision.action == "answer" and decision.reason is None
        if decision.action != "abstain" and not is_plain_answer:
            unknown = f"{decision.action!r} with the reason {decision.reason!r}"
            decision = Decision.after(DemurError(f"This client does not know the decision {unknown}."))
        if decision.reason in ("unscorable", "uncalibrated"):
            cause = [f"An input of {decision.by} is null or missing."] if decision.by else []
            decision = replace(decision, detail=" ".join(cause + result.metadata["warnings"]) or None)
        if batch.stretch is not None and decision.step is not None:
            # The server counts steps from the stretch's start, and the user from the episode's.
            decision = replace(decision, step=batch.stretch.start + decision.step)
        with self._lock:
            self._state = state
            self._stretch = batch.stretch
            self.result = result
            self._n_answered = batch.episode["call"] + 1
            if self._may_go_on or not decision:
                self.decision = decision
            for _ in range(batch.n_calls):
                self._unsent.popleft()


def _stream_names(steps: Steps) -> set[str]:
    """Return the names of the streams and signals that a call's steps would put into a request."""
    streams = {name for name, rows in steps.streams.items() if rows}
    signals = {f"signals/{name}" for name in (*steps.signals, *steps.missing_signals)}
    return streams | signals
