"""Running the server in one process, or in several under a supervisor that replaces any that dies."""

import logging
import sys
import time
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors.multiprocess import Multiprocess, Process

_APP = "demur.http.app:create_app"
_HUNG_AFTER_SECONDS = 120  # a worker that is importing or parsing answers late
_RETRY_SECONDS = 10  # each start takes a core for a few seconds

_log = logging.getLogger(__name__)


class _Supervisor(Multiprocess):
    has_given_up = False
    _retry_at = 0.0

    def keep_subprocess_alive(self) -> None:
        # uvicorn keeps both ends of a worker's pipe, so it would take one that dies during a check for
        # a slow one, and heed no signal while it waited.
        for worker in self.processes:
            worker.child_conn.close()
        for place, worker in enumerate(self.processes):
            if self.should_exit.is_set() or worker.is_alive(_HUNG_AFTER_SECONDS):
                continue
            worker.kill()
            worker.process.join()
            if worker.exitcode != STARTUP_FAILURE or self._may_retry():
                _log.warning("Replacing worker %s, which ended with status %s", worker.pid, worker.exitcode)
                self.processes[place] = Process(self.config, self.sockets)
                self.processes[place].start()

    def _may_retry(self) -> bool:
        """While the store is down no worker can start, but one that has started goes on scoring."""
        if not any(worker.is_ready(_HUNG_AFTER_SECONDS) for worker in self.processes):
            _log.error("A worker could not start, and no other is serving. Stopping.")
            self.has_given_up = True
            self.should_exit.set()
            return False
        if time.monotonic() < self._retry_at:
            return False
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        return True


def run_workers(workers: int, **options: Any) -> None:
    """`options` are uvicorn's."""
    if workers == 1:
        uvicorn.run(_APP, factory=True, workers=1, **options)
        return
    config = uvicorn.Config(
        _APP, factory=True, workers=workers, timeout_worker_healthcheck=_HUNG_AFTER_SECONDS, **options
    )
    with config.bind_socket() as listener:
        supervisor = _Supervisor(config, sockets=[listener])
        supervisor.run()
    if supervisor.has_given_up:
        sys.exit(STARTUP_FAILURE)
