"""Watching and signalling the servers that a test has started."""

import os
import time
from contextlib import suppress
from glob import glob
from pathlib import Path


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return True


def _listed(path):
    """Empty for a process or thread that has just ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(path).read_text()
    return ""


def _children(pid):
    lists = glob(f"/proc/{pid}/task/*/children")  # noqa: PTH207  Path's raises if the folder vanishes
    return [int(child) for path in lists for child in _listed(path).split()]


def process_family(pid):
    return [pid, *(each for child in _children(pid) for each in process_family(child))]


def is_worker(pid):
    return "spawn_main" in _listed(f"/proc/{pid}/cmdline")


def workers_of(supervisor):
    return [pid for pid in _children(supervisor) if is_worker(pid)]


def signal_all(processes, number):
    for pid in processes:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
