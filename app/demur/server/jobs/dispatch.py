"""Takes a job through its two stages, reading and running, each in the place that its cost calls for.

The routes hand every job to their worker's `Dispatcher`. Reading turns the body into a task, which can state
what it will cost to run. To state that, it may need a *version* of a calibration loaded from the database.
Every request passes through `start`, so that makes as few calls as it can.

`placement.py` maps a cost to a place: "spot" is the event loop itself, "helper" is another process, and each
of the rest is a *lane*, a queue with threads of its own.
"""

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
_THREADS: dict[Place, int] = {
    "steps": 2,  # a robot's steps, which are urgent
    "brief": 1,  # short computing
    "batch": 1,  # longer computing
    "store": 4,  # work that waits for the database
    "models": 2,  # text models
    "helper": 1,  # stands in where there are no helper processes
}
_IDLE_SECONDS = 1.0


class Dispatcher:
    """Holds a worker's lanes of threads and its helper processes, and sends each job to one of them."""

    def __init__(self, resources: Resources, settings: Settings) -> None:
        self._resources = resources
        self._settings = settings
        self._helpers = Helpers(resources, settings) if settings.job_processes else None
        self._lanes = {where: Lane(settings.max_jobs, threads) for where, threads in _THREADS.items()}
        self._trimming: asyncio.TimerHandle | None = None

    def close(self) -> None:
        """Drop the jobs that are waiting, and end the helpers."""
        for lane in self._lanes.values():
            lane.close()
        if self._helpers is not None:
            self._helpers.close()

    def start(self, job: Job, body: Body | None) -> Reply | asyncio.Task[Reply]:
        """Start a job, and return its reply if all the work was quick enough to do on the spot.

        Otherwise return an asyncio task that gives the reply. Cancelling that drops the job.
        """
        document: Document | None
        if body is None:
            reading_cost = Cost(0)
            document = {}
        else:  # the document is None unless judging the cost took parsing the body
            reading_cost, document = glance(body, job.content_type, job.operation == "score")
        body = body or b""
        where = place(reading_cost)
        outcome = self._advance(job, body, document, where) if where == "spot" else None
        if isinstance(outcome, Reply):
            return outcome
        return asyncio.create_task(self._finish_elsewhere(job, body, document, where, outcome))

    def _advance(self, job: Job, body: Body, document: Document | None, where: Place) -> Reply | Task:
        """Read a job, and run it too if its cost allows that in `where`.

        Return the reply, or else the task: it must run elsewhere, or needs a version loaded to tell its cost.
        """
        task = self._read(job, body, document)
        try:
            cost = task.cost()
        except NotLoadedError:
            return task
        if place(cost) in ("spot", where):
            return finish(job, task)
        return task._replace(cost=lambda: cost)  # so that the cost is not worked out twice

    def _read(self, job: Job, body: Body, document: Document | None = None) -> Task:
        """Make a job's task from its document, parsing the body first if there is no document yet."""
        if document is None:
            document = refusing(parse_body, body, job.content_type)
        return read(self._resources, job, document)

    async def _finish_elsewhere(
        self, job: Job, body: Body, document: Document | None, where: Place, task: Task | Reply | None
    ) -> Reply:
        """Read a job in `where` unless `task` has been read, and then run it within the time limit."""
        self._trim_once_idle()
        if task is None and where != "helper":
            task = await self._lanes[where].run(partial(self._advance, job, body, document, where))
        if isinstance(task, Reply):
            return task
        if task is not None:
            where = place(await self._cost(task))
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
        """Give freed memory back to the system once no job has been sent off the event loop for a second."""
        if self._trimming is not None:
            self._trimming.cancel()
        loop = asyncio.get_running_loop()
        self._trimming = loop.call_later(_IDLE_SECONDS, loop.run_in_executor, None, give_memory_back)

    async def _cost(self, task: Task) -> Cost:
        """Return a task's cost, first loading any version that it needs to tell."""
        while True:
            try:
                return task.cost()
            except NotLoadedError as missing:
                await self.load(*missing.args)

    async def load(self, reference: str) -> Version:
        """Fetch a version that is not in memory, without holding up the event loop.

        `reference` is `name` or `name@3`. `naming` notes it on any refusal, for the metrics.
        """
        serving = partial(self._resources.calibrations.serving, reference)
        version, _ = await self._lanes["store"].run(partial(naming, reference, serving))
        return version

    async def _run(self, job: Job, body: Body, where: Place, task: Task | None) -> Reply:
        """Run a job in its place. A helper has no text models, so a job that needs them comes back."""
        if where == "helper" and self._helpers is not None:
            try:
                with self._lanes[where].slot():
                    return await self._helpers.perform(job, body)
            except NoModelError:
                if not self._settings.has_text_models:
                    raise
                where = "models"
        if task is not None and where == "spot":
            return finish(job, task)
        return await self._lanes[where].run(lambda: finish(job, task or self._read(job, body)))
