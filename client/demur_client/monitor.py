"""Episode monitors, which give a robot's control loop a decision for every step, in time, whatever fails.

A monitor copies each step (`steps.py`), and keeps it in a `StepQueue` until the server has scored it. If it
records, the step also goes into the `EpisodeLog` that `finish` writes (`recording.py`). `_Monitor` holds
all of that, and its two subclasses differ only in how they wait for the server. A *free run* is an episode
that is recorded but not watched, so that no alarm stops it.

`step` runs in control loops, so every function call and object on its way counts.
"""

from __future__ import annotations

import asyncio
import math
import os
import secrets
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any, Generic, NamedTuple, TypeVar

from demur_client.calls import AsyncSender, Call, Sender
from demur_client.errors import DeadlineError, DemurError
from demur_client.local_socket import SocketPool
from demur_client.recording import EpisodeLog, Recorder, read_outcome
from demur_client.results import Decision, Json, UQResult
from demur_client.sender_thread import SenderThread
from demur_client.step_queue import StepQueue
from demur_client.steps import copy_steps

# A request outlives a missed deadline, so that its work is not lost.
_GRACE_SECONDS = 2.0
_GRACE_SECONDS_PER_BYTE = 1e-6

_GO_ON = Decision("answer")

Decided = TypeVar("Decided")


class MonitorSettings(NamedTuple):
    """Holds the arguments of `Client.monitor`, which explains them."""

    calibration: str | None
    deadline: float
    options: Json
    stretch: int | None
    record: str | os.PathLike[str] | None
    free_runs: float

    def check(self) -> None:
        """Refuse settings that cannot work, before the robot moves."""
        if self.calibration == "" or (self.calibration is None and self.record is None):
            raise DemurError("A monitor needs a calibration's name or, only to record, a file in `record`.")
        if not 0 < self.deadline < math.inf:
            raise DemurError("A monitor needs a deadline in seconds.")
        if self.stretch is not None and not _is_count(self.stretch):
            raise DemurError("A stretch is a whole number of control steps, 1 or more.")
        stride = self.options.get("stride")
        if (self.stretch or self.record) and stride is not None and not _is_count(stride):
            raise DemurError("A stride is a whole number of control steps, 1 or more.")
        if not 0 <= self.free_runs <= 1:
            raise DemurError("free_runs is a share of the episodes, from 0 to 1.")


class _Monitor(ABC, Generic[Decided]):
    """Holds all of a monitor but its waiting. `Decided` is a `Decision`, or a coroutine that gives one."""

    def __init__(self, settings: MonitorSettings) -> None:
        settings.check()
        self.deadline = settings.deadline
        """The seconds within which each step gets its decision."""
        self._stretch = None if settings.stretch is None else int(settings.stretch)
        self._options: Json = settings.options | {"calibration": settings.calibration, "stream": True}
        self._free_runs = settings.free_runs
        self._recorder: Recorder | None = None
        if settings.record is not None:
            self._recorder = Recorder(settings.record, self._options, self._stretch)
            weakref.finalize(self, self._recorder.close)
        self._begin_episode(None)
        self._queue = StepQueue(self._options, self._stretch)

    def reset(self, *, segments: str | int | None = None, free_run: bool | None = None) -> None:
        """Begin a new episode, and clear any alarm.

        An episode that was not finished is recorded only if it was stopped, and then with an unknown outcome.

        Args:
            segments: The new episode's task. By default it is that of the episode before.
            free_run: Whether the episode goes on past any alarm, in place of the draw by `free_runs`.
        """
        if segments is not None:
            self._options = self._options | {"segments": segments}
        unfinished = self._episode
        self._begin_episode(free_run)
        self._queue = StepQueue(self._options, self._stretch)
        if self._recorder is not None:
            self._recorder.abandon(unfinished)

    def _begin_episode(self, is_free: bool | None) -> None:
        """Start the log of a new episode. With None, draw whether it is a free run."""
        if is_free is None:  # unseeded, or a seed that also sets the scene would tie the choice to it
            is_free = secrets.SystemRandom().random() < self._free_runs
        if (is_free or self._free_runs) and self._recorder is None:
            raise DemurError("A free run is only of use if it is recorded. Give the monitor `record`.")
        only_records = self._options["calibration"] is None
        self._episode = EpisodeLog(self._options, is_free=bool(is_free) or only_records)
        if self._recorder is not None:
            self._recorder.episode = self._episode

    def _end_episode(self) -> tuple[EpisodeLog, Call[None] | None]:
        """Return the episode that ends, and a call for its calibration's options if the record needs them."""
        episode = self._episode
        if not episode.has_begun:  # a second `finish` must leave the next episode as it was chosen
            return EpisodeLog(episode.options, episode.is_free), None
        self._begin_episode(None)
        if self._recorder is None:
            return episode, None
        reference = self._recorder.calibration_to_read(episode)
        if reference is None:
            return episode, None
        remember = partial(self._recorder.remember_options, reference)
        return episode, Call("read_calibration", remember, subject=reference, timeout=_GRACE_SECONDS)

    @property
    def is_free_run(self) -> bool:
        """Whether this episode, or the one about to begin, is only recorded. No alarm stops it."""
        return self._episode.is_free

    @property
    def result(self) -> UQResult | None:
        """The newest reply, with the scores of the episode, or of its newest stretch."""
        return self._queue.result

    @property
    def unsent(self) -> int:
        """The number of `step` or `extend` calls that are not scored yet. The next call sends them too."""
        return self._queue.unsent

    def step(
        self,
        action: Any = None,
        *,
        chunk: Any = None,
        tcp: Any = None,
        ensemble: Any = None,
        features: Any = None,
        signals: Mapping[str, Any] | None = None,
    ) -> Decided:
        """Add one step of the episode, and return whether to go on. Go on only if the decision is true.

        Give the streams that the calibration was made on. They are copied, so buffers may be reused.
        This never raises: a bad step, a late reply or a server that is down gives an abstention.

        Args:
            action: The action of this control step.
            chunk: The actions that the policy has just planned, with a row for each.
            tcp: The tool's position. Its first three numbers count.
            ensemble: The actions that M models propose for this observation, `[M,D]`.
            features: A row of the policy's own numbers, such as an embedding.
            signals: Numbers of your own, one for each name. Higher is worse.
        """
        return self.extend(
            **_one_step(signals, actions=action, chunks=chunk, tcp=tcp, ensemble=ensemble, features=features)
        )

    def extend(
        self,
        actions: Any = None,
        *,
        chunks: Any = None,
        tcp: Any = None,
        ensemble: Any = None,
        features: Any = None,
        signals: Mapping[str, Any] | None = None,
    ) -> Decided:
        """Add any number of steps at once, and return whether to go on.

        This is `step` with one more axis: each stream, and each of the `signals`, has an entry for each step.
        """
        deadline_at = time.monotonic() + self.deadline
        episode = self._episode
        if not episode.has_begun:
            episode.has_begun = True
            # The old queue stays until now, so that `result` can be read after `finish`.
            self._queue = StepQueue(self._options, self._stretch)
        queue = self._queue
        streams = {
            "actions": actions,
            "chunks": chunks,
            "tcp": tcp,
            "ensemble": ensemble,
            "features": features,
        }
        steps = None
        try:
            steps = copy_steps(streams, signals)
            if self._recorder is not None:
                episode.add(steps)
            if queue.fault is None and not episode.is_free:
                queue.add(steps)
        except Exception as error:  # a step that cannot be kept leaves a hole in the episode
            if steps is None:
                episode.lost_a_step = True
            if queue.fault is None:
                queue.fault = Decision.after(error)
        return self._decide(deadline_at, episode)

    @abstractmethod
    def _decide(self, deadline_at: float, episode: EpisodeLog) -> Decided:
        """Return the decision on the steps so far, by the `time.monotonic()` of `deadline_at`."""

    def _next_call(self, queue: StepQueue) -> Call[None]:
        """Build the queue's next request. Parsing its reply updates the queue."""
        if queue.needs_calibration:
            return Call(
                "read_calibration",
                queue.start_counting,
                subject=queue.options["calibration"],
                timeout=self.deadline + _GRACE_SECONDS,
            )
        batch = queue.next_batch()

        def accept_reply(reply: Json) -> None:
            result = UQResult.parse(reply)
            if len(result.decisions or ()) != 1:
                raise DemurError("The reply holds no decision on the episode.")
            queue.accept_reply(batch, result)

        body = queue.options | {"episodes": [batch.episode]}
        timeout = self.deadline + _GRACE_SECONDS + _GRACE_SECONDS_PER_BYTE * batch.n_bytes
        return Call("score", accept_reply, body, "rollouts", timeout)

    def _current_decision(self, queue: StepQueue, failure: Exception | None) -> Decision:
        """Return the decision as the queue now stands. Going on takes a reply that covers every step."""
        is_all_scored = queue.unsent == 0  # read first: the result is never older than that
        newest = queue.decision
        if newest is not None and not newest:
            return newest  # an alarm says more than the fault that followed it
        if queue.fault is not None:
            return queue.fault
        if newest is not None and is_all_scored:
            return newest
        return Decision.after(failure or DeadlineError(f"No decision came within {self.deadline} s."))


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _one_step(signals: Mapping[str, Any] | None, **streams: Any) -> Json:
    """Return the arguments of `extend` for a single step, with each value in a list of one."""
    arguments: Json = {name: [row] for name, row in streams.items() if row is not None}
    if isinstance(signals, Mapping):
        signals = {name: [value] for name, value in signals.items()}
    arguments["signals"] = signals
    return arguments


class EpisodeMonitor(_Monitor[Decision]):
    """Watches a robot's episodes, and says at each step whether to go on. `Client.monitor` makes one.

    Call `step` in the control loop, and `finish` or `reset` between episodes. No step raises, and none takes
    longer than the deadline.
    """

    def __init__(self, client: Sender, settings: MonitorSettings, sockets: SocketPool | None = None) -> None:
        super().__init__(settings)
        self._client = client
        self._sockets = sockets
        self._sender: SenderThread | None = None

    def finish(self, success: bool | None) -> None:
        """End the episode, and append it to the `record` file, if any. The next step begins a new episode.

        This waits for the disk. With no step since the last `finish`, nothing is added.

        Args:
            success: Whether the episode succeeded, or None if that is not known. If the monitor stopped it
                and it did not succeed, its outcome is recorded as unknown.

        Raises:
            DemurError: The file cannot be written, or `success` is no flag.
        """
        outcome = read_outcome(success)
        episode, options_call = self._end_episode()
        try:
            if options_call is not None:
                with suppress(DemurError):  # the file's other lines, or a flag, can give the options
                    self._client.send(options_call)
        finally:
            if self._recorder is not None:
                self._recorder.write(episode, outcome)

    def _decide(self, deadline_at: float, episode: EpisodeLog) -> Decision:
        if episode.is_free and self._queue.fault is None:
            return episode.log_decision(_GO_ON)
        return episode.log_decision(self._ask_server(deadline_at))

    def _ask_server(self, deadline_at: float) -> Decision:
        """Send the unsent steps, wait for the reply until the deadline, and return the decision."""
        queue = self._queue
        if queue.fault is not None:
            return self._current_decision(queue, None)
        if self._sender is None or self._sender.queue is not queue:
            self._sender = SenderThread(queue, lambda: self._client.send(self._next_call(queue)))

        # A lone step for a server on this machine is sent from this thread, which saves waking another.
        sockets = self._sockets
        read_late_reply = None
        if (
            sockets
            and sockets.is_usable
            and self._sender.is_idle
            and queue.unsent == 1
            and not queue.needs_calibration
        ):
            try:
                read_late_reply = sockets.send_by_deadline(self._next_call(queue), deadline_at)
            except Exception as error:
                queue.note_failure(error)
                return self._current_decision(queue, error)

        failure = None
        if queue.unsent:
            failure = self._sender.send_all(deadline_at, read_late_reply)
        return self._current_decision(queue, failure)


class AsyncEpisodeMonitor(_Monitor[Coroutine[Any, Any, Decision]]):
    """Watches a robot's episodes from asyncio. `AsyncClient.monitor` makes one.

    It works as `EpisodeMonitor` does, but `step`, `extend` and `finish` are awaited.
    """

    def __init__(self, client: AsyncSender, settings: MonitorSettings) -> None:
        super().__init__(settings)
        self._client = client
        self._send_tasks: dict[StepQueue, asyncio.Task[Exception | None]] = {}

    async def finish(self, success: bool | None) -> None:
        """End the episode, and append it to the `record` file, as `EpisodeMonitor.finish` does.

        The file is written in a thread, even if this call is cancelled.
        """
        outcome = read_outcome(success)
        episode, options_call = self._end_episode()
        try:
            if options_call is not None:
                with suppress(DemurError):
                    await self._client.send(options_call)
        finally:
            if self._recorder is not None:
                loop = asyncio.get_running_loop()
                await asyncio.shield(loop.run_in_executor(None, self._recorder.write, episode, outcome))

    async def _decide(self, deadline_at: float, episode: EpisodeLog) -> Decision:
        if episode.is_free and self._queue.fault is None:
            return episode.log_decision(_GO_ON)
        return episode.log_decision(await self._ask_server(deadline_at))

    async def _ask_server(self, deadline_at: float) -> Decision:
        """Have a task send the unsent steps, wait for it until the deadline, and return the decision."""
        queue = self._queue
        failure = None
        self._send_tasks = {key: task for key, task in self._send_tasks.items() if not task.done()}
        if queue.fault is None:
            if queue not in self._send_tasks:
                self._send_tasks[queue] = asyncio.create_task(self._send_all(queue))
            done, _ = await asyncio.wait([self._send_tasks[queue]], timeout=deadline_at - time.monotonic())
            failure = next((task.result() for task in done), None)
        return self._current_decision(queue, failure)

    async def _send_all(self, queue: StepQueue) -> Exception | None:
        """Send batches until the queue is empty. Return the error that ended the sending early, if any."""
        try:
            while queue.unsent and queue.fault is None:
                await self._client.send(self._next_call(queue))
        except Exception as error:
            queue.note_failure(error)
            return error
        return None
