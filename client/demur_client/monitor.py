"""Episode monitors: a decision for every step, in time, whatever goes wrong."""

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
from demur_client.courier import Courier
from demur_client.direct import DirectLine
from demur_client.errors import DeadlineError, DemurError
from demur_client.ledger import Ledger, copy_rows
from demur_client.recording import Recorder, Run, read_outcome
from demur_client.results import Decision, Json, UQResult

# A request outlives a missed deadline, so that its work is not lost.
_PATIENCE_SECONDS, _PATIENCE_PER_BYTE = 2.0, 1e-6

_GO_ON = Decision("answer")

Decided = TypeVar("Decided")


class Plan(NamedTuple):
    """What `Client.monitor` was asked for."""

    calibration: str | None
    deadline: float
    options: Json
    stretch: int | None
    record: str | os.PathLike[str] | None
    free_runs: float

    def check(self) -> None:
        """Refuse a plan that cannot work, before the robot moves."""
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
    def __init__(self, plan: Plan) -> None:
        plan.check()
        self.deadline, self._stretch = plan.deadline, plan.stretch and int(plan.stretch)
        self._options: Json = plan.options | {"calibration": plan.calibration, "stream": True}
        self._free_runs, self._recorder = plan.free_runs, None
        if plan.record is not None:
            self._recorder = Recorder(plan.record, self._options, self._stretch)
            weakref.finalize(self, self._recorder.close)
        self._begin_run(None)
        self._ledger = Ledger(self._options, self._stretch)

    def reset(self, *, segments: str | int | None = None, free_run: bool | None = None) -> None:
        """Begin a new episode. Its task is `segments`, or else the one before's.

        `free_run` says whether it goes on past any alarm, in place of the draw by `free_runs`. An episode
        that was not finished is recorded only if it was stopped, with an unknown outcome.
        """
        if segments is not None:
            self._options = self._options | {"segments": segments}
        unfinished = self._run
        self._begin_run(free_run)
        self._ledger = Ledger(self._options, self._stretch)
        if self._recorder is not None:
            self._recorder.abandon(unfinished)

    def _begin_run(self, is_free: bool | None) -> None:
        if is_free is None:  # a seed of the caller's may also set the scene, so the draw takes none
            is_free = secrets.SystemRandom().random() < self._free_runs
        if (is_free or self._free_runs) and self._recorder is None:
            raise DemurError("A free run is only of use if it is recorded. Give the monitor `record`.")
        self._run = Run(self._options, bool(is_free) or self._options["calibration"] is None)
        if self._recorder is not None:
            self._recorder.run = self._run

    def _end_run(self) -> tuple[Run, Call[None] | None]:
        """Give the run that ends, and the call that reads its calibration's options if those are needed."""
        run, recorder = self._run, self._recorder
        if not run.has_begun:  # a second `finish` must leave the next run as it was chosen
            return Run(run.options, run.is_free), None
        self._begin_run(None)
        if recorder is None or (reference := recorder.calibration_to_read(run)) is None:
            return run, None
        keep = partial(recorder.keep_options_of, reference)
        return run, Call("read_calibration", keep, subject=reference, timeout=_PATIENCE_SECONDS)

    @property
    def is_free_run(self) -> bool:
        """Whether this episode, or the one about to begin, is only recorded. No alarm stops it."""
        return self._run.is_free

    @property
    def result(self) -> UQResult | None:
        """The newest reply, with the scores of the episode, or of its newest stretch."""
        return self._ledger.result

    @property
    def unsent(self) -> int:
        """How many calls' steps will go out with the next one."""
        return self._ledger.unsent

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
        """Add one step of each stream that is given. Go on only if the decision is true."""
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
        """Like `step`, with any number of steps in each stream."""
        due, run = time.monotonic() + self.deadline, self._run
        if not run.has_begun:  # and no sooner, so that `result` can be read after `finish`
            run.has_begun, self._ledger = True, Ledger(self._options, self._stretch)
        ledger, rows = self._ledger, None
        streams = {"actions": actions, "chunks": chunks, "tcp": tcp, "ensemble": ensemble}
        try:
            rows = copy_rows(streams | {"features": features}, signals)
            if self._recorder is not None:
                run.add(rows)
            if ledger.stopped is None and not run.is_free:
                ledger.add(rows)
        except Exception as error:  # a step that cannot be kept leaves a hole in the episode
            run.has_a_hole |= rows is None
            if ledger.stopped is None:
                ledger.stopped = Decision.after(error)
        return self._decide(due, run)

    @abstractmethod
    def _decide(self, due: float, run: Run) -> Decided: ...

    def _call(self, ledger: Ledger) -> Call[None]:
        if ledger.needs_calibration:
            return Call(
                "read_calibration",
                ledger.count_with,
                subject=ledger.options["calibration"],
                timeout=self.deadline + _PATIENCE_SECONDS,
            )
        piece = ledger.next_piece()

        def settle(reply: Json) -> None:
            result = UQResult.parse(reply)
            if len(result.decisions or ()) != 1:
                raise DemurError("The reply holds no decision on the episode.")
            ledger.settle(piece, result)

        patience = self.deadline + _PATIENCE_SECONDS + _PATIENCE_PER_BYTE * piece.size
        return Call("score", settle, ledger.options | {"episodes": [piece.episode]}, "rollouts", patience)

    def _decision(self, ledger: Ledger, failure: Exception | None) -> Decision:
        """Going on takes a reply that covers every step given."""
        is_whole = ledger.unsent == 0  # read first: the result is never older than that
        newest = ledger.decision
        if newest is not None and not newest:
            return newest  # an alarm says more than the fault that followed it
        if ledger.stopped is not None:
            return ledger.stopped
        if newest is not None and is_whole:
            return newest
        return Decision.after(failure or DeadlineError(f"No decision came within {self.deadline} s."))


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _one_step(signals: Mapping[str, Any] | None, **streams: Any) -> Json:
    rows = {name: [row] for name, row in streams.items() if row is not None}
    if isinstance(signals, Mapping):
        signals = {name: [value] for name, value in signals.items()}
    return rows | {"signals": signals}


class EpisodeMonitor(_Monitor[Decision]):
    """Made by `Client.monitor`. No step raises, and none takes longer than the deadline."""

    def __init__(self, client: Sender, plan: Plan, line: DirectLine | None = None) -> None:
        super().__init__(plan)
        self._client, self._line = client, line
        self._courier: Courier | None = None

    def finish(self, success: bool | None) -> None:
        """End the episode, and append it to the `record` file. The next step begins a new one.

        If the monitor stopped it and it did not succeed, its outcome is recorded as unknown. With no step
        since the last `finish`, nothing is added. This waits for the disk, and raises if it cannot write.
        """
        outcome = read_outcome(success)
        run, reading = self._end_run()
        try:
            if reading is not None:
                with suppress(DemurError):  # the file's other lines, or a flag, can give the options
                    self._client.send(reading)
        finally:
            if self._recorder is not None:
                self._recorder.write(run, outcome)

    def _decide(self, due: float, run: Run) -> Decision:
        if run.is_free and self._ledger.stopped is None:
            return run.note(_GO_ON)
        return run.note(self._ask(due))

    def _ask(self, due: float) -> Decision:
        ledger, line, rest = self._ledger, self._line, None
        if ledger.stopped is not None:
            return self._decision(ledger, None)
        if self._courier is None or self._courier.ledger is not ledger:
            self._courier = Courier(ledger, lambda: self._client.send(self._call(ledger)))
        if (
            line
            and line.is_usable
            and self._courier.is_idle
            and ledger.unsent == 1
            and not ledger.needs_calibration
        ):
            try:
                rest = line.attempt(self._call(ledger), due)
            except Exception as error:
                return self._decision(ledger, ledger.note(error))
        return self._decision(ledger, self._courier.deliver(due, rest) if ledger.unsent else None)


class AsyncEpisodeMonitor(_Monitor[Coroutine[Any, Any, Decision]]):
    """Made by `AsyncClient.monitor`. EpisodeMonitor's methods, to be awaited."""

    def __init__(self, client: AsyncSender, plan: Plan) -> None:
        super().__init__(plan)
        self._client = client
        self._sending: dict[Ledger, asyncio.Task[Exception | None]] = {}

    async def finish(self, success: bool | None) -> None:
        """As `EpisodeMonitor.finish`. The file is written in a thread, also if this is cancelled."""
        outcome = read_outcome(success)
        run, reading = self._end_run()
        try:
            if reading is not None:
                with suppress(DemurError):
                    await self._client.send(reading)
        finally:
            if self._recorder is not None:
                loop = asyncio.get_running_loop()
                await asyncio.shield(loop.run_in_executor(None, self._recorder.write, run, outcome))

    async def _decide(self, due: float, run: Run) -> Decision:
        if run.is_free and self._ledger.stopped is None:
            return run.note(_GO_ON)
        return run.note(await self._ask(due))

    async def _ask(self, due: float) -> Decision:
        ledger, failure = self._ledger, None
        self._sending = {key: task for key, task in self._sending.items() if not task.done()}
        if ledger.stopped is None:
            if ledger not in self._sending:
                self._sending[ledger] = asyncio.create_task(self._send_all(ledger))
            done, _ = await asyncio.wait([self._sending[ledger]], timeout=due - time.monotonic())
            failure = next((task.result() for task in done), None)
        return self._decision(ledger, failure)

    async def _send_all(self, ledger: Ledger) -> Exception | None:
        try:
            while ledger.unsent and ledger.stopped is None:
                await self._client.send(self._call(ledger))
        except Exception as error:
            return ledger.note(error)
        return None
