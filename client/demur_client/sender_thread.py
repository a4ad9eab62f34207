"""Sending an episode's steps from a background thread, so that the control loop never waits past a deadline.

`EpisodeMonitor` needs a thread because httpx's timeouts bound each read, and not the whole call or a name
look-up. The loop waits for the thread until its deadline, and the request goes on after that.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from demur_client.step_queue import StepQueue

_IDLE_SECONDS = 5.0

# An order to send all that is unsent. It holds where to report the error, or None for success, and the
# function that reads a late reply first. It is a plain tuple because a control step makes one.
_Order = tuple[SimpleQueue[Exception | None], Callable[[], None] | None]


class SenderThread:
    """Empties one episode's queue, by calling `send_batch` in a thread.

    The thread starts when it is needed, and ends when it has been idle for a while.
    """

    def __init__(self, queue: StepQueue, send_batch: Callable[[], None]) -> None:
        self.queue = queue
        self._send_batch = send_batch
        self._orders: SimpleQueue[_Order] = SimpleQueue()
        self._lock = threading.Lock()  # keeps an order from coming just as the thread ends
        self._is_running = False
        self._n_ordered = 0
        self._n_served = 0

    @property
    def is_idle(self) -> bool:
        """Whether every order has been served, so that no request is under way."""
        return self._n_ordered == self._n_served

    def send_all(
        self, deadline_at: float, read_late_reply: Callable[[], None] | None = None
    ) -> Exception | None:
        """Have the unsent steps sent, and wait until that is done, has failed, or the time is up.

        Return the error if it failed in time, and otherwise None. If the caller has already sent a batch
        whose reply is late, the thread first calls `read_late_reply`.
        """
        outcome: SimpleQueue[Exception | None] = SimpleQueue()
        with self._lock:
            if not self._is_running:
                try:
                    threading.Thread(target=self._serve_orders, name="demur-monitor", daemon=True).start()
                except RuntimeError as error:
                    return error
                self._is_running = True
            self._n_ordered += 1
            self._orders.put((outcome, read_late_reply))
        with suppress(Empty):
            return outcome.get(timeout=max(0, deadline_at - time.monotonic()))
        return None

    def _serve_orders(self) -> None:
        """Serve orders as they come, and return once none has come for a while."""
        while True:
            try:
                orders = [self._orders.get(timeout=_IDLE_SECONDS)]
            except Empty:
                with self._lock:
                    if self._orders.empty():
                        self._is_running = False
                        return
                continue
            while not self._orders.empty():  # the steps that came during the last try share the next
                orders.append(self._orders.get())

            # The caller sends a batch itself only while no order waits, so only the first can have one.
            _, read_late_reply = orders[0]
            failure = None
            try:
                if read_late_reply is not None:
                    read_late_reply()
                while self.queue.unsent and self.queue.fault is None:
                    self._send_batch()
            except Exception as error:
                self.queue.note_failure(error)
                failure = error
            self._n_served += len(orders)
            for outcome, _ in orders:
                outcome.put(failure)
