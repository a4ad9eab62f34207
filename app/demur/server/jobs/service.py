"""An engine as a server runs it: warmed up, and with a thread that follows the store."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from demur.engine.in_process import Engine
from demur.server.jobs.process import configure_torch
from demur.server.settings import Settings
from demur.store.calibrations import POLL_SECONDS


@contextmanager
def serving_engine(settings: Settings) -> Iterator[Engine]:
    configure_torch(settings.threads)
    with settings.engine() as engine:
        calibrations, closed = engine.resources.calibrations, threading.Event()

        def follow() -> None:
            while not closed.wait(POLL_SECONDS):
                calibrations.keep_up()

        engine.warm_up()
        calibrations.is_followed = True
        follower = threading.Thread(target=follow, name="store-follower", daemon=True)
        follower.start()
        try:
            yield engine
        finally:
            closed.set()
            follower.join(2)
