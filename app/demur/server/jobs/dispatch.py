"""Taking a job through its two stages, reading and running, each in the place that its cost calls for."""

import asyncio
from functools import partial

from demur.deciding.calibration.version import Version
from demur.engine.operations.base import NotLoadedError, Resources, Task, refusing
from demur.errors import LimitError, NoModelError
from demur.reading.cost import Cost
from demur.reading.wire.body import Body, Document, parse_body
from demur.reading.wire.reading_cost import glance
from demur.server.jobs.helpers import Helpers
from demur.server.jobs.job import Job, Reply, finish, naming, read
from demur.server.jobs.lanes import Lane
from demur.server.jobs.placement import Place, place
from demur.server.jobs.process import give_memory_back
from demur.server.settings import Settings

# Few threads: they share the GIL, and each one more delays the calls served on the spot.
_THREADS: dict[Place, int] = {"steps": 2, "brief": 1, "batch": 1, "store": 4, "models": 2, "helper": 1}
_IDLE_SECONDS = 1.0


class Dispatcher:
    def __init__(self, resources: Resources, settings: Settings) -> None:
        self._resources, self._settings = resources, settings
        self._helpers = Helpers(resources, settings) if settings.job_processes else None
        self._lanes = {where: Lane(settings.max_jobs, threads) for where, threads in _THREADS.items()}
        self._trimming: asyncio.TimerHandle | None = None

    def close(self) -> None:
        for each in (*self._lanes.values(), self._helpers):
            if each is not None:
                each.close()

    def start(self, job: Job, body: Body | None) -> Reply | asyncio.Task[Reply]:
        """The reply, if all the work is so quick that it was done on the spot.

        Else cancel it to drop the job.
        """
        reading, document = (
            (Cost(0), {}) if body is None else glance(body, job.content_type, job.operation == "score")
        )
        body, where = body or b"", place(reading)
        outcome = self._advance(job, body, document, where) if where == "spot" else None
        if isinstance(outcome, Reply):
            return outcome
        return asyncio.create_task(self._within_the_limit(job, body, document, where, outcome))

    def _advance(self, job: Job, body: Body, document: Document | None, where: Place) -> Reply | Task:
        """Read the job, and run it too if this is a place for that."""
        task = self._read(job, body, document)
        try:
            cost = task.cost()
        except NotLoadedError:
            return task
        return finish(job, task) if place(cost) in ("spot", where) else task._replace(cost=lambda: cost)

    def _read(self, job: Job, body: Body, document: Document | None = None) -> Task:
        return read(
            self._resources,
            job,
            refusing(parse_body, body, job.content_type) if document is None else document,
        )

    async def _within_the_limit(
        self, job: Job, body: Body, document: Document | None, where: Place, task: Task | Reply | None
    ) -> Reply:
        self._trim_once_idle()
        if task is None and where != "helper":
            task = await self._lanes[where].run(partial(self._advance, job, body, document, where))
        if isinstance(task, Reply):
            return task
        where = where if task is None else place(await self._cost(task))
        if where == "helper" and self._helpers is not None:
            task = None  # the helper reads the body for itself, and the queue should hold no more than that
        limit = self._settings.job_timeout_s
        try:
            async with asyncio.timeout(limit):
                return await self._run(job, body, where, task)
        except TimeoutError:
            raise LimitError(
                f"The job did not end within {limit:g} s. Send fewer items, or raise DEMUR_JOB_TIMEOUT_S."
            ) from None

    def _trim_once_idle(self) -> None:
        if self._trimming is not None:
            self._trimming.cancel()
        loop = asyncio.get_running_loop()
        self._trimming = loop.call_later(_IDLE_SECONDS, loop.run_in_executor, None, give_memory_back)

    async def _cost(self, task: Task) -> Cost:
        while True:
            try:
                return task.cost()
            except NotLoadedError as missing:
                await self.load(*missing.args)

    async def load(self, reference: str) -> Version:
        """Fetch a version that is not in memory, without holding up the event loop."""
        serving = partial(self._resources.calibrations.serving, reference)
        version, _ = await self._lanes["store"].run(partial(naming, reference, serving))
        return version

    async def _run(self, job: Job, body: Body, where: Place, task: Task | None) -> Reply:
        if where == "helper" and self._helpers is not None:
            try:
                with self._lanes[where].place():
                    return await self._helpers.perform(job, body)
            except NoModelError:
                if not self._settings.has_text_models:
                    raise
                where = "models"
        if task is not None and where == "spot":
            return finish(job, task)
        return await self._lanes[where].run(lambda: finish(job, task or self._read(job, body)))
