"""Makes a fork wait until no other thread is inside Demur.

A child has only the thread that forked. Whatever another thread held stays held in it for ever: a lock of
Demur's, SQLite's, SQLAlchemy's or numba's, or a module that was half imported. No list of those could be
complete, so the fork takes place between calls, when none is held.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, Protocol, TypeVar
from weakref import WeakSet

from numba.core.compiler_lock import global_compiler_lock

from demur.errors import UnavailableError

LONGEST_WAIT_SECONDS = 60.0
_FIRST_PAUSE_SECONDS = 0.05
_FORKED_IN_A_CALL = (
    "This process was forked while another thread was in a call to Demur, so Demur cannot be used in it. "
    "Fork once that call has ended, or start the process with spawn."
)

# Importing logging first makes a fork take its lock only after the calls, which may log, have ended.
_log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class Closable(Protocol):
    """A database, or anything else whose connections can be closed."""

    def close(self) -> None: ...


class _Calls:
    """Tracks the calls under way in this process, and holds a fork back until they have ended.

    `_lock` protects the sets of calls and threads. A forking thread holds it from `before_fork` until after
    the fork, except while it waits, so that no call begins in between.
    """

    def __init__(self) -> None:
        self.to_close: WeakSet[Closable] = WeakSet()
        self._under_way: dict[int, object] = {}  # a token for each thread's outermost call
        self._forking: set[int] = set()  # the threads that are about to fork
        self._pausing: set[int] = set()  # the forking threads for which new calls wait
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._is_unusable = False
        self._releases: list[Callable[[], None]] = []  # of the locks to let go of after the fork

    def guard(self, function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        """Mark a function whose calls no fork will cut through. Calls may be nested."""

        @wraps(function)
        def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
            if self._is_unusable:
                raise UnavailableError(_FORKED_IN_A_CALL)
            thread = threading.get_ident()
            if thread in self._under_way:
                return function(*arguments, **options)
            try:
                with self._lock:
                    while self._pausing:
                        self._changed.wait()
                    self._under_way[thread] = object()
                return function(*arguments, **options)
            finally:
                with self._lock:
                    self._under_way.pop(thread, None)
                    if self._forking:
                        self._changed.notify_all()

        return call

    def before_fork(self) -> None:
        """Wait for other threads' calls, close the databases' connections, and take numba's lock."""
        self._lock.acquire()
        self._forking.add(threading.get_ident())
        if not self._wait_for_calls():
            _log.error("A fork has stopped waiting for a call to Demur. The child cannot use Demur.")
            return
        for database in list(self.to_close):
            database.close()
        global_compiler_lock.acquire()  # the host may be compiling code of its own
        self._releases.append(global_compiler_lock.release)

    def _wait_for_calls(self) -> bool:
        """Wait until no other thread is in a call, and say whether that came in time.

        New calls are paused only briefly, so that a fork that waits for a calibration holds up no scoring.
        The pause doubles with each try, so that calls which overlap cannot put the fork off for ever.
        """
        thread = threading.get_ident()
        pause = _FIRST_PAUSE_SECONDS
        due = time.monotonic() + LONGEST_WAIT_SECONDS
        while time.monotonic() < due:
            self._pausing.add(thread)
            if self._wait_for(self._of_other_threads(), pause):
                return not self._of_other_threads()
            self._pausing.discard(thread)
            self._changed.notify_all()
            self._wait_for(self._of_other_threads(), due - time.monotonic())
            pause *= 2
        return False

    def _wait_for(self, calls: set[object], seconds: float) -> bool:
        """Wait up to `seconds` for these calls to end, and return whether they did."""
        return self._changed.wait_for(lambda: calls.isdisjoint(self._of_other_threads()), seconds)

    def _of_other_threads(self) -> set[object]:
        """Return the tokens of the calls that other threads are in."""
        this_thread = threading.get_ident()
        return {call for thread, call in self._under_way.items() if thread != this_thread}

    def after_fork_in_parent(self) -> None:
        """Release what `before_fork` took, and let the paused calls begin."""
        while self._releases:
            self._releases.pop()()
        self._forking.discard(threading.get_ident())
        self._pausing.discard(threading.get_ident())
        self._changed.notify_all()
        self._lock.release()

    def after_fork_in_child(self) -> None:
        """Start the child with new locks, and mark Demur unusable if a call was cut through."""
        while self._releases:
            self._releases.pop()()
        if self._of_other_threads():  # the wait ran out, or was interrupted
            self._is_unusable = True
        self._forking, self._pausing = set(), set()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)


_calls = _Calls()
between_forks = _calls.guard

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_calls.before_fork,
        after_in_parent=_calls.after_fork_in_parent,
        after_in_child=_calls.after_fork_in_child,
    )


def close_before_each_fork(database: Closable) -> None:
    """Have a database's connections closed before each fork. A child that used one could lose its writes."""
    _calls.to_close.add(database)
