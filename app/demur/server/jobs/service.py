"""An engine as a server runs it: warmed up, and with threads that follow the store and erase what expires."""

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

        def sweep() -> None:  # apart, since erasing much must not hold up the news of a suspension
            while not closed.wait(1):
                engine.resources.audits.sweep_if_due()

        engine.warm_up()
        calibrations.is_followed = True
        follower = threading.Thread(target=follow, name="store-follower", daemon=True)
        follower.start()
        threading.Thread(target=sweep, name="audit-sweeper", daemon=True).start()
        try:
            yield engine
        finally:
            closed.set()
            follower.join(2)
