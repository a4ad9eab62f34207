"""Running the server in one process, or in several under a supervisor that replaces any that dies."""

import sys
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

_APP = "demur.http.app:create_app"
_HUNG_AFTER_SECONDS = 120  # a worker that is importing or parsing answers late


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # uvicorn keeps both ends of a worker's pipe, so it would take one that dies during a check for
        # a slow one, and heed no signal while it waited.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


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
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        sys.exit(STARTUP_FAILURE)
