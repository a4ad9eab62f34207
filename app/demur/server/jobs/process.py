"""How the service's processes are set up: for low and even request times, and to end together."""

import ctypes
import gc
import multiprocessing
import os
import platform
import sys
import threading

# How long a small call waits for a busy thread, each time that it needs the GIL back. Python's is 5 ms.
_GIL_TURN_SECONDS = 0.0005
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


def tune_process() -> None:
    """Call it once everything is loaded."""
    _keep_libraries_from_the_collector()
    sys.setswitchinterval(_GIL_TURN_SECONDS)
    if _IS_GLIBC:
        # Keep a body's worth of buffers between requests, in place of faulting fresh pages in for each.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**24)
        mallopt(_M_TRIM_THRESHOLD, 2**26)
        mallopt(_M_ARENA_MAX, 1)  # only the first arena can be trimmed


def _keep_libraries_from_the_collector() -> None:
    """Else a full collection would walk all their objects in the middle of some request."""
    loaded = 0

    def freeze_after_imports(*_: object) -> None:
        nonlocal loaded
        if loaded != len(sys.modules):
            loaded = len(sys.modules)
            gc.freeze()

    freeze_after_imports()
    gc.callbacks[:] = [each for each in gc.callbacks if getattr(each, "__module__", "") != __name__]
    gc.callbacks.append(lambda phase, _: freeze_after_imports() if phase == "stop" else None)


def give_memory_back() -> None:
    """What `tune_process` lets the allocator keep between requests, once they have stopped."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def configure_torch(threads: int) -> None:
    """These are read when torch and transformers are imported, if they ever are."""
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # the log is JSON lines
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)


def end_with_the_parent() -> None:
    """End this helper as soon as its worker has ended, even in the middle of a job."""
    parent = multiprocessing.parent_process()

    def wait() -> None:
        assert parent is not None
        parent.join()
        os._exit(1)

    if parent is not None:
        threading.Thread(target=wait, name="parent", daemon=True).start()


def yield_to_small_calls() -> None:
    """For a helper, when cores are short."""
    if hasattr(os, "nice"):
        os.nice(5)
