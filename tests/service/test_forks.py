"""A host that forks while other threads use its engine, as a DataLoader does."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from numba.core.compiler_lock import global_compiler_lock
from sqlalchemy import event

from demur import Engine, UnavailableError
from demur.scoring import text_models
from demur.store import calibrations as calibrations_module
from demur.store import forks

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

ALARM = {"name": "gate", "inputs": {"values": list(range(9))}, "guarantee": "false_alarm"}
REFUTING = {"id": "bad", "inputs": {"values": [9] * 99}, "correct": [True] * 99, "random": True}


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def url(request, database_url):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return database_url if request.param == "sqlite" else None


def reason(engine):
    return engine.score({"values": [0], "calibration": "gate"})["decisions"][0]["reason"]


def holds_in_a_child(claim):
    """Fork, and say whether the claim is true there. A child that hangs is ended."""
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            os._exit(0 if claim() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


class Stall:
    """Stops the first thread that calls it, with whatever locks that holds, for a while."""

    def __init__(self, seconds=0.2):
        self.seconds, self.reached, self.over = seconds, threading.Event(), threading.Event()

    def __call__(self, *_):
        if not self.reached.is_set():
            self.reached.set()
            self.over.wait(self.seconds)

    @contextmanager
    def during(self, work, *arguments):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work, *arguments)
            assert self.reached.wait(30)
            try:
                yield
            finally:
                self.over.set()


@pytest.mark.parametrize("is_writing", [False, True])
def test_a_child_that_is_forked_in_mid_query_sees_a_suspension(url, is_writing):
    engine, stall = Engine(url), Stall()
    engine.calibrate(ALARM)
    event.listen(engine.resources.calibrations.database.engine, "after_cursor_execute", stall)

    def is_suspended():
        return engine.feedback("gate", REFUTING) and reason(engine) == "suspended"

    work = (engine.calibrate, ALARM) if is_writing else (engine.calibrations,)
    with stall.during(*work):
        assert holds_in_a_child(is_suspended)
    assert engine.calibrate(ALARM)["state"] == "holding"


def test_children_that_are_forked_among_busy_threads_all_follow_the_store(database_url, monkeypatch):
    monkeypatch.setattr(calibrations_module, "POLL_SECONDS", 0)
    engine, done = Engine(database_url), threading.Event()
    engine.calibrate(ALARM)

    def score():
        while not done.is_set():
            reason(engine)

    def follows():
        other = Engine(database_url)
        other.calibrate(ALARM), other.feedback("gate", REFUTING)
        return reason(engine) == "suspended"

    with ThreadPoolExecutor(3) as pool:
        scorers = [pool.submit(score) for _ in range(3)]
        try:
            assert all(holds_in_a_child(follows) for _ in range(4))
        finally:
            done.set()
    assert [each.exception() for each in scorers] == [None] * 3


def test_a_child_of_a_server_follows_the_store_without_the_servers_thread(database_url, monkeypatch):
    monkeypatch.setattr(calibrations_module, "POLL_SECONDS", 0)
    engine = Engine(database_url)
    engine.calibrate(ALARM)
    engine.resources.calibrations.is_followed = True
    Engine(database_url).feedback("gate", REFUTING)
    assert holds_in_a_child(lambda: reason(engine) == "suspended")


def test_a_child_that_is_forked_while_a_model_loads_does_not_hang(monkeypatch):
    engine, stall = Engine(nli_model="absent"), Stall()
    body = {"prompts": [{"samples": ["a", "b"]}], "equivalence": "nli"}
    monkeypatch.setattr(text_models, "EntailmentModel", lambda *_: stall() or 1 / 0)

    def is_refused():
        with pytest.raises(UnavailableError, match="could not be loaded"):
            engine.score(body)
        return True

    with stall.during(engine.score, body):
        assert holds_in_a_child(is_refused)


def test_a_child_can_compile_although_the_host_was_compiling():
    stall = Stall()
    with stall.during(global_compiler_lock(stall)):
        assert holds_in_a_child(global_compiler_lock(lambda: True))


def slow_body(stall):
    class Slow(dict):
        def items(self):
            stall()
            return super().items()

    return Slow(values=[0])


def test_scoring_goes_on_while_a_fork_waits_for_a_long_call():
    engine, stall = Engine(), Stall(30)
    engine.calibrate(ALARM)
    with ThreadPoolExecutor(1) as pool, stall.during(engine.score, slow_body(stall)):
        forked = pool.submit(holds_in_a_child, lambda: reason(engine) is None)
        time.sleep(0.2)
        assert (reason(engine), forked.done()) == (None, False)
    assert forked.result()


def test_a_child_whose_fork_could_not_wait_refuses_to_answer(monkeypatch):
    monkeypatch.setattr(forks, "LONGEST_WAIT_SECONDS", 0.1)
    engine, stall = Engine(), Stall(30)
    engine.calibrate(ALARM)

    def is_refused():
        with pytest.raises(UnavailableError, match="forked"):
            reason(engine)
        return True

    with stall.during(engine.score, slow_body(stall)):
        assert holds_in_a_child(is_refused)
    assert reason(engine) is None
